load("//tools/bazel:cc.bzl", "cc_library", "cc_test")

package(default_visibility = ["//visibility:public"])

cc_library(
    name = "version",
    hdrs = ["base/version.h"],
)

cc_library(
    name = "status",
    srcs = [
        "base/status.cc",
        "base/text.cc",
    ],
    hdrs = [
        "base/status.h",
        "base/text.h",
    ],
)

cc_library(
    name = "mutex",
    hdrs = ["os/mutex.h"],
)

cc_library(
    name = "os",
    srcs = [
        "os/descriptor.cc",
        "os/shared_memory.cc",
        "os/worker.cc",
    ],
    hdrs = [
        "os/clock.h",
        "os/deadline.h",
        "os/descriptor.h",
        "os/driver_exit.h",
        "os/environment.h",
        "os/futex.h",
        "os/prefetch.h",
        "os/random.h",
        "os/shared_memory.h",
        "os/spinner.h",
        "os/worker.h",
    ],
    deps = [
        ":mutex",
        ":status",
    ],
)

cc_library(
    name = "socket_path",
    srcs = ["os/socket_path.cc"],
    hdrs = ["os/socket_path.h"],
    deps = [":os"],
)

cc_library(
    name = "http2",
    srcs = ["protocol/http2.cc"],
    hdrs = ["protocol/http2.h"],
    deps = [
        ":protocol",
        "@env//:nghttp2",
    ],
)

cc_library(
    name = "backends",
    hdrs = ["protocol/backends.h"],
)

cc_library(
    name = "facts",
    srcs = [
        "os/process_facts.cc",
        "protocol/facts.cc",
    ],
    hdrs = [
        "os/process_facts.h",
        "protocol/facts.h",
    ],
    deps = [":os"],
)

cc_library(
    name = "envelope_format",
    hdrs = ["protocol/envelope_format.h"],
)

cc_library(
    name = "protocol",
    srcs = [
        "protocol/frame.cc",
        "protocol/ledger.cc",
        "protocol/names.cc",
        "protocol/page.cc",
        "protocol/protocol.cc",
        "protocol/token.cc",
    ],
    hdrs = [
        "os/rights.h",
        "protocol/frame.h",
        "protocol/hip_uuid.h",
        "protocol/ledger.h",
        "protocol/messages.h",
        "protocol/names.h",
        "protocol/page.h",
        "protocol/protocol.h",
        "protocol/token.h",
    ],
    deps = [
        ":backends",
        ":facts",
        ":os",
        ":version",
    ],
)

cc_library(
    name = "status_testing",
    testonly = True,
    hdrs = ["base/status_testing.h"],
    deps = [
        ":status",
        "@env//:gtest",
    ],
)

cc_test(
    name = "common_test",
    size = "small",
    srcs = [
        "base/text_test.cc",
        "os/process_facts_test.cc",
        "os/shared_memory_test.cc",
        "os/spinner_test.cc",
        "os/worker_test.cc",
        "protocol/frame_test.cc",
        "protocol/page_test.cc",
        "protocol/token_test.cc",
    ],
    deps = [
        ":os",
        ":protocol",
        ":status_testing",
        "//tests/support:process",
        "@env//:gtest_main",
    ],
)
