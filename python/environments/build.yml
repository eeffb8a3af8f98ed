# What the extension is compiled against. With these headers it runs on Python 3.12 and later.
name: peermap-python-build
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - nanobind=2.12
  - dlpack=1.3
