# The headers that the MPI layer is built with, and the MPI that its tests run on.
name: peermap-mpich
channels:
  - conda-forge
  - nodefaults
dependencies:
  - mpich=5.0.2
