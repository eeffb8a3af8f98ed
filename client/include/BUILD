# The declarations alone; programs depend on //client:peermap.
cc_library(
    name = "include",
    hdrs = [
        "peermap.h",
        "peermap.hpp",
    ],
    includes = ["."],
    visibility = ["//client:__subpackages__"],
)
