# The compiler for ./dev fuzz, since GCC has no libFuzzer. The libraries match environment.yml's.
name: peermap-fuzz
channels:
  - conda-forge
  - nodefaults
dependencies:
  - clang=22.1
  - compiler-rt=22.1
  - libgcc-devel_linux-64=14.4
  - libstdcxx-devel_linux-64=14.4
  - llvm-tools=22.1
  - sysroot_linux-64=2.28
