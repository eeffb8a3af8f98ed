package(default_testonly = True)

cc_library(
    name = "hip_api",
    hdrs = ["hip_api.h"],
    visibility = ["//tests/hip:__subpackages__"],
)

cc_library(
    name = "raw_hip",
    srcs = [
        "hip_library.cc",
        "raw_hip.cc",
    ],
    hdrs = ["hip_library.h"],
    visibility = ["//visibility:public"],
    deps = [
        ":hip_api",
        "//client/backend:gpu_driver",
        "//tests/support:raw_gpu",
    ],
)
