load("//tools/bazel:cc.bzl", "cc_library")

package(
    default_testonly = True,
    default_visibility = [
        "//bench:__subpackages__",
        "//tests:__subpackages__",
    ],
)

cc_library(
    name = "cuda_api",
    srcs = ["cuda_api.cc"],
    hdrs = [
        "cuda_api.h",
        "cuda_properties.h",
    ],
    linkopts = ["-ldl"],
    deps = ["@env//:cuda_headers"],
)

cc_library(
    name = "raw_cuda",
    srcs = [
        "raw_cuda.cc",
    ],
    hdrs = ["kernels_ptx.h"],
    deps = [
        ":cuda_api",
        "//tests/support:raw_gpu",
    ],
)
