"""Bazel's default WORKSPACE calls this. peermap has no Java."""

def local_java_repository(**_attributes):
    pass
