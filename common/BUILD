package(default_visibility = ["//visibility:public"])

cc_library(
    name = "version",
    hdrs = ["version.h"],
)

cc_library(
    name = "status",
    srcs = [
        "status.cc",
        "text.cc",
    ],
    hdrs = [
        "status.h",
        "text.h",
    ],
)

cc_library(
    name = "os",
    srcs = [
        "descriptor.cc",
        "shared_memory.cc",
        "worker.cc",
    ],
    hdrs = [
        "deadline.h",
        "descriptor.h",
        "futex.h",
        "random.h",
        "shared_memory.h",
        "worker.h",
    ],
    deps = [":status"],
)

cc_library(
    name = "socket_path",
    srcs = ["socket_path.cc"],
    hdrs = ["socket_path.h"],
    deps = [":os"],
)

cc_library(
    name = "protocol",
    srcs = [
        "frame.cc",
        "page.cc",
        "protocol.cc",
        "token.cc",
    ],
    hdrs = [
        "frame.h",
        "page.h",
        "protocol.h",
        "token.h",
    ],
    deps = [
        ":os",
        ":version",
    ],
)
