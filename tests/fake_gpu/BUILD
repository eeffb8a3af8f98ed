load("//tools/bazel:cc.bzl", "cc_library")

package(
    default_testonly = True,
    default_visibility = ["//tests:__subpackages__"],
)

cc_library(
    name = "hooks",
    hdrs = ["hooks.h"],
)

cc_library(
    name = "block",
    srcs = ["block.cc"],
    hdrs = ["block.h"],
)

# A shim links this in, and exports its own functions and fake_gpu_*.
cc_library(
    name = "core",
    srcs = glob(
        [
            "*.cc",
            "*.h",
        ],
        exclude = [
            "block.*",
            "core.h",
            "hooks.h",
            "kernels.cc",
        ],
    ),
    hdrs = ["core.h"],
    # It is optimised under the sanitizers too.
    apart = ["kernels.cc"],
    deps = [
        ":block",
        ":hooks",
        "//client/backend/kernels:on_host",
    ],
    alwayslink = True,
)
