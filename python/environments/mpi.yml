# The interpreter of the MPI layer's tests. mpi4py's own wheel runs on every MPI.
name: peermap-python-mpi
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pytest=9.1
  - pytest-timeout=2.4
  - numpy=2.5
  - pip
  - pip:
      - mpi4py==4.1.2
