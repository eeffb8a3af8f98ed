cc_binary(
    name = "share",
    srcs = ["share.cc"],
    deps = ["//client:peermap"],
)

sh_test(
    name = "share_test",
    size = "small",
    srcs = ["share_test.sh"],
    args = ["$(rootpath :share)"],
    data = [
        ":share",
        "//tools/bazel:test_cli",
        "//tools/bazel:test_daemon",
    ],
    env = {
        "PEERMAP_TEST_CLI": "$(rootpath //tools/bazel:test_cli)",
        "PEERMAP_TEST_DAEMON": "$(rootpath //tools/bazel:test_daemon)",
    },
)
