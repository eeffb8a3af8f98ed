STEM = "peermap/v1/peermap"

PROTOC = "$(location @env//:bin/protoc) -Iproto $(SRCS) "

genrule(
    name = "generate_grpc",
    srcs = [STEM + ".proto"],
    outs = [STEM + suffix for suffix in (".pb.h", ".pb.cc", ".grpc.pb.h", ".grpc.pb.cc")],
    cmd = PROTOC + "--cpp_out=$(RULEDIR) --grpc_out=$(RULEDIR) " +
          "--plugin=protoc-gen-grpc=$(location @env//:bin/grpc_cpp_plugin)",
    tools = [
        "@env//:bin/grpc_cpp_plugin",
        "@env//:bin/protoc",
    ],
)

genrule(
    name = "generate_upb",
    srcs = [STEM + ".proto"],
    outs = [STEM + suffix for suffix in (".upb.h", ".upb_minitable.h", ".upb_minitable.c")],
    cmd = PROTOC + "--upb_out=$(RULEDIR) --upb_minitable_out=$(RULEDIR) " +
          "--plugin=$(location @env//:bin/protoc-gen-upb) " +
          "--plugin=$(location @env//:bin/protoc-gen-upb_minitable)",
    tools = [
        "@env//:bin/protoc",
        "@env//:bin/protoc-gen-upb",
        "@env//:bin/protoc-gen-upb_minitable",
    ],
)

# For programs that may link libgrpc++, which the library may not.
cc_library(
    name = "grpc",
    srcs = [
        STEM + ".grpc.pb.cc",
        STEM + ".pb.cc",
    ],
    hdrs = [
        STEM + ".grpc.pb.h",
        STEM + ".pb.h",
    ],
    copts = ["-w"],
    includes = ["."],
    visibility = [
        "//cli:__subpackages__",
        "//daemon:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = ["@env//:grpc"],
)

cc_library(
    name = "upb",
    srcs = [STEM + ".upb_minitable.c"],
    hdrs = [
        STEM + ".upb.h",
        STEM + ".upb_minitable.h",
    ],
    copts = [
        "-w",
        "-std=gnu11",
    ],
    includes = ["."],
    visibility = ["//client/transport:__pkg__"],
    deps = ["@env//:upb"],
)

genrule(
    name = "generate_health",
    srcs = ["grpc/health/v1/health.proto"],
    outs = [
        "grpc/health/v1/health.pb.cc",
        "grpc/health/v1/health.pb.h",
    ],
    cmd = PROTOC + "--cpp_out=$(RULEDIR)",
    tools = ["@env//:bin/protoc"],
)

# Linking it is all that reflection needs.
cc_library(
    name = "health_descriptor",
    srcs = [":generate_health"],
    copts = ["-w"],
    includes = ["."],
    visibility = ["//daemon:__pkg__"],
    deps = ["@env//:grpc"],
    alwayslink = True,
)
