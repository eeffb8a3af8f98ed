cc_library(
    name = "sync",
    srcs = [
        "after_stream.cc",
        "shared_event.cc",
    ],
    hdrs = [
        "after_stream.h",
        "shared_event.h",
    ],
    visibility = ["//client/api:__pkg__"],
    deps = ["//client/memory"],
)
