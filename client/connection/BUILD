cc_library(
    name = "connection",
    srcs = [
        "connection.cc",
        "pages.cc",
        "process.cc",
        "session.cc",
        "session.h",
    ],
    hdrs = [
        "connection.h",
        "pages.h",
        "process.h",
        "timed_lock.h",
    ],
    visibility = [
        "//client/api:__pkg__",
        "//client/memory:__pkg__",
        "//client/sync:__pkg__",
    ],
    deps = [
        "//client/backend",
        "//client/transport",
        "//common:socket_path",
    ],
)
