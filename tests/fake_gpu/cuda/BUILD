load("//tools/bazel:cc.bzl", "cc_binary")

# Stands in for NVIDIA's driver when its folder is on LD_LIBRARY_PATH.
cc_binary(
    name = "libcuda.so.1",
    testonly = True,
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    additional_linker_inputs = ["exports.map"],
    data = [":libnvidia-ml.so.1"],
    linkopts = [
        "-Wl,-soname,libcuda.so.1",
        "-Wl,--version-script=$(location exports.map)",
        # Its threads may outlive a dlclose.
        "-Wl,-z,nodelete",
    ],
    linkshared = True,
    visibility = ["//visibility:public"],
    deps = [
        "//tests/fake_gpu:core",
        "@env//:cuda_headers",
    ],
)

cc_binary(
    name = "libnvidia-ml.so.1",
    testonly = True,
    linkshared = True,
    deps = ["//tests/fake_gpu/monitors:nvml"],
)
