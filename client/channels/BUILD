load("//tools/bazel:cc.bzl", "cc_library")

cc_library(
    name = "channels",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//client/api:__pkg__",
        "//client/collectives:__pkg__",
        "//client/groups:__pkg__",
        "//tests/surface:__pkg__",
    ],
    deps = ["//client/sync"],
)
