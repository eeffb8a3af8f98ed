cc_library(
    name = "transport",
    srcs = [
        "descriptor_link.cc",
        "grpc_stream.cc",
        "messages.cc",
    ],
    hdrs = [
        "descriptor_link.h",
        "grpc_stream.h",
        "messages.h",
    ],
    visibility = [
        "//client/connection:__pkg__",
        "//tests/fuzz:__pkg__",
    ],
    deps = [
        "//common:protocol",
        "//proto:upb",
        "@env//:nghttp2",
    ],
)
