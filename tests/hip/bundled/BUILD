load("//tests/hip/shim:defs.bzl", "hip_shim")

# Named as in PyTorch's wheels. 7.0 is the last release to import a descriptor through a pointer.
hip_shim(
    name = "libamdhip64.so",
    major = 7,
    minor = 0,
)
