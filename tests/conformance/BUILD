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
        exclude = [
            "footprint_test.cc",
            "two_copies_test.cc",
        ],
    ),
    apart = select({
        "//tests:asan": [],
        "//tools/bazel:tsan": [],
        "//conditions:default": [
            "footprint_test.cc",
            "two_copies_test.cc",
        ],
    }),
    data = ["//tests/fake_gpu/gdrcopy:libgdrapi.so.2"],
    linkopts = ["-ldl"],
    local_defines = select({
        "//tests:asan": ["PEERMAP_TEST_MESSAGES=10000"],
        "//tools/bazel:tsan": ["PEERMAP_TEST_MESSAGES=4000"],
        "//conditions:default": ["PEERMAP_TEST_MESSAGES=100000"],
    }),
    shard_count = 6,
    deps = [
        "//client:peermap",
        "//common:protocol",
        "//common:status",
        "//tests/gpu:cuda_api",
        "//tests/gpu:raw_cuda",
        "//tests/hip:raw_hip",
        "//tests/support:daemon",
        "//tests/support:ranks",
        "//tests/support:raw_gpu",
        "@env//:gtest_main",
    ],
)

sh_test(
    name = "open_mpi_page_test",
    size = "small",
    srcs = ["open_mpi_page_test.sh"],
    data = [
        "open_mpi.c",
        "//:docs/open-mpi.md",
    ],
    tags = ["no-sanitizer"],
)
