# The linters, apart from the toolchain: building does not need them, and a new one rebuilds nothing.
name: peermap-lint
channels:
  - conda-forge
  - nodefaults
dependencies:
  # Before 22, clang-tidy spends most of its time on system headers. It needs clang for stddef.h.
  - clang-tools=22.1
  - clang=22.1
  - buildifier=8.5
  - buf=1.66
  - python=3.12
  - ruff=0.16
  - mypy=1.20
  - shellcheck=0.11
