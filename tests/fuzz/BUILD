load(":defs.bzl", "fuzz_target")

cc_library(
    name = "target",
    testonly = True,
    hdrs = ["target.h"],
    deps = ["//common:status"],
)

cc_library(
    name = "replay",
    testonly = True,
    srcs = ["replay.cc"],
    deps = [
        ":target",
        "@env//:gtest_main",
    ],
    alwayslink = True,
)

cc_library(
    name = "libfuzzer",
    testonly = True,
    srcs = ["libfuzzer.cc"],
    deps = [":target"],
    alwayslink = True,
)

fuzz_target(
    name = "token",
    deps = ["//common:protocol"],
)

fuzz_target(
    name = "registry",
    deps = ["//daemon/registry"],
)

fuzz_target(
    name = "reply",
    deps = ["//client/transport"],
)

fuzz_target(
    name = "page",
    deps = ["//client/connection:pages"],
)
