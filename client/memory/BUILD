load("//tools/bazel:cc.bzl", "cc_library")

cc_library(
    name = "memory",
    srcs = glob(
        ["**/*.cc"],
        exclude = [
            "names/attachment.cc",
            "names/layout.cc",
        ],
    ),
    hdrs = glob(
        ["**/*.h"],
        exclude = [
            "names/attachment.h",
            "names/layout.h",
        ],
    ),
    visibility = [
        "//client/api:__pkg__",
        "//client/core:__pkg__",
    ],
    deps = [
        "//client/backend",
        "//client/connection",
    ],
)

cc_library(
    name = "attachment",
    srcs = [
        "names/attachment.cc",
        "names/layout.cc",
    ],
    hdrs = [
        "names/attachment.h",
        "names/layout.h",
    ],
    visibility = [
        "//client/api:__pkg__",
        "//client/models:__pkg__",
    ],
    deps = ["//client/core"],
)
