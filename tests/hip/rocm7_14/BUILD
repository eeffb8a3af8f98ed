load("//tests/hip/shim:defs.bzl", "hip_shim")

# Counts the reference that hipMemRetainAllocationHandle gives, and needs an imported descriptor to
# stay open.
hip_shim(
    name = "libamdhip64.so.7",
    major = 7,
    minor = 14,
)
