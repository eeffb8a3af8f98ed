load("//tools/bazel:cc.bzl", "cc_library")

cc_library(
    name = "groups",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//client/api:__pkg__"],
    deps = ["//client/collectives"],
)
