load("//tools/bazel:cc.bzl", "cc_library")

exports_files(["environment.yml"])

cc_library(
    name = "on_host",
    srcs = ["on_host.cc"],
    hdrs = [
        "guard_word.h",
        "on_host.h",
        "reduction.h",
        "scatter.h",
        "shape.h",
    ],
    visibility = [
        "//client:__subpackages__",
        "//tests/fake_gpu:__pkg__",
    ],
)

genrule(
    name = "ptx",
    srcs = [
        "guard_word.h",
        "kernels.cu",
        "reduction.h",
        "scatter.h",
        "shape.h",
    ],
    outs = ["modules.cc"],
    cmd = " ".join([
        "$(location @env//:bin/python3) -Es $(location //tools/bazel:compile_kernels.py)",
        "$(location @kernels//:lib/libnvrtc.so.12) $(location kernels.cu) $@",
    ]),
    tools = [
        "//tools/bazel:compile_kernels.py",
        "@env//:bin/python3",
        "@kernels//:lib/libnvrtc.so.12",
    ],
)

cc_library(
    name = "kernels",
    srcs = ["modules.cc"],
    hdrs = ["modules.h"],
    visibility = ["//client/backend:__pkg__"],
    deps = [":on_host"],
)
