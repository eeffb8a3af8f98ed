load("//tools/bazel:cc.bzl", "cc_binary", "cc_library", "cc_test")

package(
    default_testonly = True,
    default_visibility = ["//visibility:public"],
)

cc_library(
    name = "raw_gpu",
    testonly = False,
    hdrs = ["raw_gpu.h"],
)

cc_library(
    name = "process",
    srcs = [
        "link.cc",
        "process.cc",
    ],
    hdrs = [
        "link.h",
        "process.h",
    ],
)

cc_library(
    name = "ranks",
    srcs = [
        "isolation.cc",
        "rank_process.cc",
        "rank_process.h",
        "ranks.cc",
    ],
    hdrs = [
        "isolation.h",
        "ranks.h",
    ],
    deps = [
        ":process",
        "@env//:gtest",
    ],
    # It registers a listener for every test.
    alwayslink = True,
)

cc_library(
    name = "json",
    srcs = ["json.cc"],
    hdrs = ["json.h"],
)

# A test that uses it is declared with a macro of //tests:defs.bzl, which supplies the programs.
cc_library(
    name = "daemon",
    srcs = [
        "daemon.cc",
        "service.cc",
    ],
    hdrs = [
        "daemon.h",
        "service.h",
    ],
    deps = [
        ":json",
        ":process",
        "@env//:gtest",
    ],
)

cc_test(
    name = "support_test",
    srcs = ["support_test.cc"],
    deps = [
        ":json",
        ":ranks",
        "@env//:gtest_main",
    ],
)

cc_library(
    name = "file_faults",
    srcs = ["file_faults.cc"],
    hdrs = ["file_faults.h"],
    linkopts = ["-ldl"],
    deps = [":process"],
)

cc_binary(
    name = "libfault_injector.so",
    srcs = ["file_faults_preload.cc"],
    linkopts = ["-ldl"],
    linkshared = True,
    deps = [":file_faults"],
)
