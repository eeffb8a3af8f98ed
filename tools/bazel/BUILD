exports_files([
    "compile_kernels.py",
    "environment.BUILD",
    "plain.BUILD",
    "python.BUILD",
])

config_setting(
    name = "asan",
    define_values = {"sanitizer": "asan"},
    visibility = ["//visibility:public"],
)

config_setting(
    name = "separate",
    define_values = {"batches": "off"},
    visibility = ["//visibility:public"],
)

config_setting(
    name = "tsan",
    define_values = {"sanitizer": "tsan"},
    visibility = ["//visibility:public"],
)

# The programs that tests start. TSan cannot see the prebuilt gRPC's locks, so under it they are
# the plain builds that `./dev test --config=tsan` leaves in dist/plain/.
alias(
    name = "test_daemon",
    actual = select({
        ":tsan": "@plain//:bin/peermapd",
        "//conditions:default": "//daemon:peermapd",
    }),
    visibility = ["//visibility:public"],
)

alias(
    name = "test_cli",
    actual = select({
        ":tsan": "@plain//:bin/peermap",
        "//conditions:default": "//cli:peermap",
    }),
    visibility = ["//visibility:public"],
)
