"""Builds the HIP shim for one release of ROCm."""

def hip_shim(name, major, minor):
    """A library that stands in for HIP's when its folder is on LD_LIBRARY_PATH.

    Args:
      name: The library's file name, and its soname.
      major: Of the release that it imitates.
      minor: Likewise.
    """
    exports = "//tests/hip/shim:exports.map"
    native.cc_binary(
        name = name,
        testonly = True,
        srcs = ["//tests/hip/shim:release.cc"],
        additional_linker_inputs = [exports],
        linkopts = [
            "-Wl,-soname," + name,
            "-Wl,--version-script=$(location %s)" % exports,
            # Its threads may outlive a dlclose.
            "-Wl,-z,nodelete",
        ],
        linkshared = True,
        # Real versions end in a build number.
        local_defines = ["PEERMAP_SHIM_VERSION=%d" % (major * 10000000 + minor * 100000 + 21153)],
        visibility = ["//visibility:public"],
        deps = ["//tests/hip/shim"],
    )
