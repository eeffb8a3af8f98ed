load("//tools/bazel:cc.bzl", "cc_library")

exports_files(["environment.yml"])

cc_library(
    name = "checkpoint",
    srcs = [
        "checkpoint.cc",
        "safetensors.cc",
    ],
    hdrs = [
        "checkpoint.h",
        "safetensors.h",
    ],
    # Only names and a few numbers pass through the parser, so it is built for size.
    copts = ["-Os"],
    deps = [
        "//common:envelope_format",
        "//common:protocol",
        "@json",
    ],
)

cc_library(
    name = "models",
    srcs = [
        "bulk_copy.cc",
        "copy_job.cc",
        "loading.cc",
        "sleeping.cc",
    ],
    hdrs = [
        "bulk_copy.h",
        "copy_job.h",
        "loading.h",
        "sleeping.h",
    ],
    visibility = ["//client/api:__pkg__"],
    deps = [
        ":checkpoint",
        "//client/memory:attachment",
        "//client/sync",
    ],
)
