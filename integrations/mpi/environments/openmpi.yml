# The headers that the MPI layer is built with, and the MPI that its tests run on.
name: peermap-openmpi
channels:
  - conda-forge
  - nodefaults
dependencies:
  - openmpi=5.0.11
