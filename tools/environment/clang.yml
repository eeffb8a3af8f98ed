# The compiler of the sanitizers' and the fuzzers' builds. It has libFuzzer, and compiles unoptimised
# code in about half of GCC's time. The libraries match environment.yml's.
name: peermap-clang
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
