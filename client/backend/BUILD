load("//tools/bazel:cc.bzl", "cc_library", "cc_test")

cc_library(
    name = "gpu_driver",
    hdrs = [
        "gpu/driver_library.h",
        "gpu/gpu_driver.h",
    ],
    linkopts = ["-ldl"],
    visibility = [
        "//client/backend/hip:__pkg__",
        "//tests/hip:__subpackages__",
    ],
)

cc_library(
    name = "cuda_driver",
    srcs = [
        "cuda/cuda_driver.cc",
        "cuda/nvidia_presence.cc",
        "cuda/nvidia_presence.h",
    ],
    hdrs = ["cuda/cuda_abi.h"],
    deps = [
        ":gpu_driver",
        "//common:mutex",
    ],
)

cc_library(
    name = "backend",
    srcs = [
        "backends.cc",
        "cell.cc",
        "flush.cc",
        "gpu/gdrcopy.cc",
        "gpu/gpu.cc",
        "gpu/gpu.h",
        "gpu/gpu_backend.cc",
        "gpu/gpu_backend.h",
        "gpu/kernels.cc",
        "gpu/kernels.h",
        "gpu/legacy.cc",
        "gpu/parts.h",
        "gpu/peers.cc",
        "gpu/pinned.cc",
        "gpu/pool.cc",
        "gpu/side_context.cc",
        "gpu/stream.cc",
        "gpu/vmm.cc",
        "host/host_backend.cc",
        "host/host_backend.h",
        "host/host_queue.cc",
        "host/host_queue.h",
        "host/host_stream.cc",
    ],
    hdrs = [
        "backend.h",
        "backends.h",
        "cell.h",
        "flush.h",
        "gpu/gdrcopy.h",
    ],
    visibility = [
        "//client/api:__pkg__",
        "//client/channels:__pkg__",
        "//client/connection:__pkg__",
        "//client/memory:__pkg__",
        "//client/sync:__pkg__",
        "//client/tracked:__pkg__",
    ],
    deps = [
        ":cuda_driver",
        ":gpu_driver",
        "//client/backend/hip:hip_driver",
        "//client/backend/kernels",
        "//common:protocol",
    ],
)

cc_test(
    name = "cuda_abi_test",
    size = "small",
    srcs = [
        "cuda/abi_testing.h",
        "cuda/cuda_abi_test.cc",
    ],
    data = [
        "cuda/cuda_abi.h",
        "cuda/cuda_abi_test.cc",
    ],
    deps = [
        ":cuda_driver",
        "//tests/support:process",
        "@env//:cuda_headers",
        "@env//:gtest_main",
    ],
)
