load("//tools/bazel:cc.bzl", "cc_library")

cc_library(
    name = "api",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    visibility = [
        "//client:__pkg__",
        "//tests/unit:__pkg__",
    ],
    deps = [
        "//client/channels",
        "//client/collectives",
        "//client/groups",
        "//client/include",
        "//client/memory:attachment",
        "//client/models",
        "//client/sync",
        "//client/tracked",
    ],
    alwayslink = True,
)
