EXAMPLES = [
    "gemm",
    "halo",
    "ring",
    "share",
]

[cc_binary(
    name = name,
    srcs = [name + ".cc"],
    linkopts = ["-ldl"],
    deps = ["//client:peermap"],
) for name in EXAMPLES]

[sh_test(
    name = "examples_test" + suffix,
    size = "small",
    srcs = ["examples_test.sh"],
    args = ["examples"],
    data = EXAMPLES + drivers + [
        "//tools/bazel:test_cli",
        "//tools/bazel:test_daemon",
    ],
    env = {
        "LD_LIBRARY_PATH": "tests/fake_gpu/cuda",
        "PEERMAP_TEST_BACKEND": suffix[1:],
        "PEERMAP_TEST_CLI": "$(rootpath //tools/bazel:test_cli)",
        "PEERMAP_TEST_DAEMON": "$(rootpath //tools/bazel:test_daemon)",
    },
) for suffix, drivers in [
    ("", []),
    (
        "_cuda",
        ["//tests/fake_gpu/cuda:libcuda.so.1"],
    ),
]]

filegroup(
    name = "python",
    srcs = glob(["*.py"]),
    visibility = [
        "//python:__pkg__",
        "//tests/mpi:__pkg__",
    ],
)
