"""Bazel's default WORKSPACE calls these. peermap has no Java."""

def rules_java_dependencies():
    pass

def rules_java_toolchains():
    pass
