# The OSU benchmarks, built for CUDA, are in this package. The tests run them on MPICH.
name: peermap-osu
channels:
  - conda-forge
  - nodefaults
dependencies:
  - mvapich=4.1=shs_cuda_h2427944_3
  - patchelf
