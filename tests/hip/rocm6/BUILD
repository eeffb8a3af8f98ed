load("//tests/hip/shim:defs.bzl", "hip_shim")

# Imports a descriptor through a pointer, and never marks an interprocess event as pending.
hip_shim(
    name = "libamdhip64.so.6",
    major = 6,
    minor = 3,
)
