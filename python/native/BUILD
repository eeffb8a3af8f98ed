load("//tools/bazel:cc.bzl", "cc_binary", "cc_library")

OLDER_PYTHONS = [
    "cp310",
    "cp311",
]

[config_setting(
    name = python,
    define_values = {"python": python},
) for python in OLDER_PYTHONS]

# The stable ABI of Python 3.12, or with --define=python=cp310 or cp311 that release's own.
cc_library(
    name = "interpreter",
    defines = select({python: [] for python in OLDER_PYTHONS} | {
        "//conditions:default": ["Py_LIMITED_API=0x030C0000"],
    }),
    visibility = ["//visibility:public"],
    deps = select({python: ["@python_%s//:headers" % python] for python in OLDER_PYTHONS} | {
        "//conditions:default": ["@python_build//:headers"],
    }),
)

cc_binary(
    name = "_native.so",
    srcs = glob([
        "*/*.cc",
        "*/*.h",
    ]),
    additional_linker_inputs = ["exports.lds"],
    copts = ["-fvisibility=hidden"],
    linkopts = [
        "-Wl,--version-script=$(location exports.lds)",
        "-Wl,-rpath,$$ORIGIN/lib",
        "-Wl,--as-needed",
        # libgcc stays shared: Python ends threads with pthread_exit, which unwinds with that copy.
        "-l:libstdc++.a",
    ],
    linkshared = True,
    visibility = ["//python:__pkg__"],
    deps = [
        "//client:peermap",
        "//common:backends",
        "//common:envelope_format",
        "//common:mutex",
        "@python_build//:dlpack",
        "@python_build//:nanobind",
    ],
)
