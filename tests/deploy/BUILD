# ./dev deploy-test builds these against the packages; here they are compiled so as to be linted.
cc_binary(
    name = "ping",
    testonly = True,
    srcs = ["projects/ping.c"],
    deps = ["//client:peermap"],
)

cc_binary(
    name = "share",
    testonly = True,
    srcs = ["projects/share.cc"],
    deps = ["//client:peermap"],
)

cc_library(
    name = "ring",
    testonly = True,
    srcs = ["projects/ring.c"],
    deps = ["@openmpi//:libmpi"],
)
