cc_library(
    name = "api",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    visibility = ["//client:__pkg__"],
    deps = [
        "//client/include",
        "//client/sync",
    ],
    alwayslink = True,
)
