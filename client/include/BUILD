# The declarations alone; programs depend on //client:peermap.
cc_library(
    name = "include",
    hdrs = [
        "peermap.h",
        "peermap.hpp",
    ] + glob(["peermap/*"]),
    includes = ["."],
    visibility = ["//client:__subpackages__"],
)

filegroup(
    name = "headers",
    srcs = glob([
        "**/*.h",
        "**/*.hpp",
    ]),
    visibility = ["//tests/surface:__pkg__"],
)
