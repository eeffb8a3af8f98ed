load("//tests:defs.bzl", "platform_test", "program_test")
load("//tools/bazel:cc.bzl", "cc_binary", "cc_library")

package(default_testonly = True)

cc_library(
    name = "command",
    srcs = [
        "command.cc",
        "running.cc",
    ],
    hdrs = [
        "command.h",
        "running.h",
    ],
    deps = [
        "//tests/support:daemon",
        "//tests/support:ranks",
        "@env//:gtest_main",
    ],
)

# It needs no file but the two programs, so that it also runs from the bundle.
platform_test(
    name = "cli_test",
    srcs = [
        "autostart_test.cc",
        "completion_test.cc",
        "demo_doctor_test.cc",
        "dump_test.cc",
        "health_test.cc",
        "incident_test.cc",
        "names_test.cc",
        "revoke_test.cc",
        "run_test.cc",
        "scene.h",
        "tenants_test.cc",
        "top_test.cc",
        "usage_test.cc",
        "watch_test.cc",
        "why_test.cc",
    ],
    shims = ["cuda"],
    tags = ["no-tsan"],
    deps = [
        ":command",
        "//client:peermap",
        "//common:facts",
        "//common:socket_path",
        "//common:version",
        "//tests/gpu:raw_cuda",
    ],
)

cc_binary(
    name = "libfaults.so",
    srcs = ["faults.cc"],
    linkopts = ["-ldl"],
    linkshared = True,
    deps = ["//client:peermap"],
)

program_test(
    name = "fault_test",
    srcs = ["fault_test.cc"],
    data = [
        ":libfaults.so",
        "//client:libpeermap.so.1",
    ],
    env = {
        "PEERMAP_TEST_FAULTS": "$(rootpath :libfaults.so)",
        "PEERMAP_TEST_LIBRARY": "$(rootpath //client:libpeermap.so.1)",
    },
    tags = ["no-tsan"],
    deps = [":command"],
)

program_test(
    name = "gpus_test",
    srcs = [
        "gpus_test.cc",
        "scene.h",
    ],
    data = [
        "//tests/fake_gpu/cuda:libcuda.so.1",
        "//tests/fake_gpu/monitors:librocm_smi64.so.1",
        "//tests/hip/rocm7:libamdhip64.so.7",
    ],
    env = {"LD_LIBRARY_PATH": "tests/fake_gpu/cuda:tests/hip/rocm7"},
    tags = ["no-tsan"],
    deps = [
        ":command",
        "//client:peermap",
    ],
)

platform_test(
    name = "bench_test",
    srcs = ["bench_test.cc"],
    data = ["//bench:peermap_bench"],
    env = {"PEERMAP_TEST_BENCH": "$(rootpath //bench:peermap_bench)"},
    shims = ["cuda"],
    tags = ["no-tsan"],
    deps = [":command"],
)
