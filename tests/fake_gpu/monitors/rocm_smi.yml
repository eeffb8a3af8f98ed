# ROCm SMI's header, with which its stand-in is compiled.
name: peermap-rocm-smi
channels:
  - conda-forge
  - nodefaults
dependencies:
  - rocm-smi=7.0
