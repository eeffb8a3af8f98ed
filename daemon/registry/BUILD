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
