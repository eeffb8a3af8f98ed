# Stand-ins for the vendors' monitoring libraries, over the fake GPU. They are compiled with the real
# headers, so they also check the command's declarations.
load("//tools/bazel:cc.bzl", "cc_binary", "cc_library")

package(
    default_testonly = True,
    default_visibility = ["//tests:__subpackages__"],
)

cc_library(
    name = "census",
    srcs = ["census.cc"],
    hdrs = ["census.h"],
    deps = ["//tests/fake_gpu:block"],
)

cc_library(
    name = "nvml",
    srcs = ["nvml.cc"],
    deps = [
        ":census",
        "@nvml",
    ],
    alwayslink = True,
)

cc_binary(
    name = "librocm_smi64.so.1",
    srcs = ["rocm_smi.cc"],
    linkshared = True,
    deps = [
        ":census",
        "@rocm_smi",
    ],
)
