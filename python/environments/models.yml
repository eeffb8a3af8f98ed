# The interpreter of the tests that load real models. PyTorch is built for the CPU.
name: peermap-python-models
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pytest=9.1
  - pytest-timeout=2.4
  - numpy
  - pytorch=2.13=cpu_generic*
  - pip
  - pip:
      - transformers==5.27.1
      - peft==0.22.0
      - sentence-transformers==6.3.0
