# The pinned toolchain and libraries. ./dev creates this environment by itself.
name: peermap
channels:
  - conda-forge
  - nodefaults
dependencies:
  # Build
  - bazel=7.7.1
  - gxx_linux-64=14.4
  - sysroot_linux-64=2.28
  - patchelf=0.19
  - python=3.12
  # Libraries
  - libgrpc=1.78.1
  - libprotobuf-static=6.33.5
  - libnghttp2=1.68.1
  - libnghttp2-static=1.68.1
  - spdlog=1.17
  - cli11=2.7
  - prometheus-cpp=1.3
  # Tests
  - cuda-cudart-dev_linux-64=13.0
  - gtest=1.17
  - gmock=1.17
  - grpcurl=1.9
