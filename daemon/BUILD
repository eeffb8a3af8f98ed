cc_library(
    name = "broker",
    srcs = [
        "broker.cc",
        "client_record.cc",
        "descriptor_connection.cc",
        "dump.cc",
        "event_loop.cc",
        "liveness.cc",
        "log.cc",
        "name_store.cc",
        "runtime_folder.cc",
    ],
    hdrs = [
        "broker.h",
        "client_record.h",
        "dump.h",
        "event_loop.h",
        "log.h",
        "name_store.h",
        "runtime_folder.h",
    ],
    deps = [
        "//common:socket_path",
        "//daemon/registry",
        "@env//:spdlog",
    ],
)

cc_library(
    name = "listener",
    srcs = [
        "grpc_connection.cc",
        "listener.cc",
        "wire.cc",
        "wire.h",
        "wire_names.cc",
    ],
    hdrs = [
        "grpc_connection.h",
        "listener.h",
    ],
    deps = [
        ":broker",
        "//proto:grpc",
        "@env//:grpc_reflection",
    ],
)

cc_binary(
    name = "peermapd",
    srcs = [
        "detach.cc",
        "detach.h",
        "main.cc",
        "options.cc",
        "options.h",
    ],
    visibility = ["//visibility:public"],
    deps = [
        ":listener",
        "//proto:health_descriptor",
        "@env//:cli11",
    ],
)
