"""Bazel's default WORKSPACE loads this. peermap has no Java."""

JDK_BUILD_TEMPLATE = ""
