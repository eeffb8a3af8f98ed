"""Forwards the rules that Bazel's own files load to the native ones."""

def cc_library(**attributes):
    native.cc_library(**attributes)  # buildifier: disable=native-cc-library

def cc_toolchain(**attributes):
    native.cc_toolchain(**attributes)  # buildifier: disable=native-cc-toolchain

def cc_toolchain_suite(**attributes):
    native.cc_toolchain_suite(**attributes)  # buildifier: disable=native-cc-toolchain-suite
