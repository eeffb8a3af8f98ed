load("//tests:defs.bzl", "platform_test")

platform_test(
    name = "conformance_test",
    size = "large",
    srcs = glob(
        [
            "*.c",
            "*.cc",
            "*.h",
        ],
        exclude = ["footprint_test.cc"],
    ) + select({
        "//tests:asan": [],
        "//tools/bazel:tsan": [],
        "//conditions:default": ["footprint_test.cc"],
    }),
    # Optimising the tests themselves only slows the build.
    copts = ["-O0"],
    linkopts = ["-ldl"],
    deps = [
        "//client:peermap",
        "//common:protocol",
        "//common:status",
        "//tests/gpu:raw_cuda",
        "//tests/hip:raw_hip",
        "//tests/support:daemon",
        "//tests/support:ranks",
        "//tests/support:raw_gpu",
        "@env//:gtest_main",
    ],
)
