cc_library(
    name = "gpu_driver",
    hdrs = [
        "driver_library.h",
        "gpu_driver.h",
    ],
    linkopts = ["-ldl"],
    visibility = [
        "//client/backend/hip:__pkg__",
        "//tests/hip:__subpackages__",
    ],
)

cc_library(
    name = "cuda_driver",
    srcs = ["cuda_driver.cc"],
    hdrs = ["cuda_abi.h"],
    deps = [":gpu_driver"],
)
