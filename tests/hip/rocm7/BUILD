load("//tests/hip/shim:defs.bzl", "hip_shim")

# Imports a descriptor by value, and its events break after 32 records.
hip_shim(
    name = "libamdhip64.so.7",
    major = 7,
    minor = 2,
)
