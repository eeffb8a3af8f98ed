load("//tools/bazel:cc.bzl", "cc_library")

cc_library(
    name = "sync",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//client/api:__pkg__",
        "//client/channels:__pkg__",
        "//client/models:__pkg__",
        "//client/tracked:__pkg__",
    ],
    deps = ["//client/core"],
)
