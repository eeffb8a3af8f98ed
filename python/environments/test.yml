# The interpreter of the Python tests and of ./dev python, with frameworks built for the CPU.
name: peermap-python-test
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pytest=9.1
  - pytest-timeout=2.4
  - numpy=2.5
  - ml_dtypes=0.5
  - pytorch=2.10=cpu_generic*
  - jax=0.10
  - jaxlib=0.10=cpu*
