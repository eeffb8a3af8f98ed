# The compiler of the library's kernels. A driver runs the code of its own or an earlier release,
# so this is the oldest that the kernels can use.
name: peermap-kernels
channels:
  - conda-forge
  - nodefaults
dependencies:
  - cuda-nvrtc=12.0
