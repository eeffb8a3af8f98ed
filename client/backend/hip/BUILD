load("//tools/bazel:cc.bzl", "cc_library")

cc_library(
    name = "hip_driver",
    srcs = [
        "hip_driver.cc",
        "hip_events.cc",
        "hip_events.h",
        "hip_ledger.cc",
        "hip_ledger.h",
        "hip_memory.cc",
        "hip_memory.h",
        "hip_runtime.cc",
        "hip_runtime.h",
    ],
    hdrs = ["hip_abi.h"],
    visibility = [
        "//client/backend:__pkg__",
        "//tests/hip:__subpackages__",
    ],
    deps = [
        "//client/backend:gpu_driver",
        "//common:os",
        "//common:protocol",
    ],
)
