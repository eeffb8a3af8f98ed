load("//tools/bazel:cc.bzl", "cc_library")

cc_library(
    name = "collectives",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//client/api:__pkg__",
        "//client/groups:__pkg__",
        "//tests/surface:__pkg__",
    ],
    deps = [
        "//client/backend/kernels:on_host",
        "//client/channels",
    ],
)
