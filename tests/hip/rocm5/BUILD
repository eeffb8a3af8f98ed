load("//tests/hip/shim:defs.bzl", "hip_shim")

# Cannot share VMM memory.
hip_shim(
    name = "libamdhip64.so.5",
    major = 5,
    minor = 2,
)
