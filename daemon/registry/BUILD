cc_library(
    name = "registry",
    srcs = [
        "clients.cc",
        "holds.cc",
        "listing.cc",
        "objects.cc",
    ],
    hdrs = [
        "listing.h",
        "registry.h",
    ],
    visibility = [
        "//daemon:__pkg__",
        "//tests/fuzz:__pkg__",
    ],
    deps = ["//common:protocol"],
)

cc_test(
    name = "registry_test",
    size = "small",
    srcs = ["registry_test.cc"],
    deps = [
        ":registry",
        "//common:status_testing",
        "@env//:gtest_main",
    ],
)
