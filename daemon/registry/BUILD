load("//tools/bazel:cc.bzl", "cc_library", "cc_test")

cc_library(
    name = "registry",
    srcs = glob(
        ["**/*.cc"],
        exclude = ["testing/*"],
    ),
    hdrs = glob(
        ["**/*.h"],
        exclude = ["testing/*"],
    ),
    visibility = [
        "//daemon:__pkg__",
        "//tests/fuzz:__pkg__",
        "//tests/unit:__pkg__",
    ],
    deps = ["//common:protocol"],
)

cc_test(
    name = "model_test",
    size = "medium",
    srcs = [
        "testing/histories.h",
        "testing/model_test.cc",
        "testing/names_model_test.cc",
        "testing/reference.cc",
        "testing/reference.h",
        "testing/requests.cc",
        "testing/simulation.cc",
        "testing/simulation.h",
    ],
    # It has one thread.
    tags = ["no-tsan"],
    deps = [
        ":registry",
        "@env//:gtest_main",
    ],
)

cc_test(
    name = "registry_test",
    size = "small",
    srcs = [
        "testing/limits_test.cc",
        "testing/registry_test.cc",
    ],
    deps = [
        ":registry",
        "//common:status_testing",
        "@env//:gtest_main",
    ],
)
