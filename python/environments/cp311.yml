# Headers for a Python whose stable ABI is too small for nanobind. Only the wheel needs them.
name: peermap-python-cp311
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
