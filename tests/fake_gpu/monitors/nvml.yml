# NVML's header, with which its stand-in is compiled.
name: peermap-nvml
channels:
  - conda-forge
  - nodefaults
dependencies:
  - cuda-nvml-dev=13.2
