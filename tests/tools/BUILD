# The environment's Python runs these, as py_test would need one on the system.
[
    sh_test(
        name = name,
        size = "small",
        timeout = "moderate",
        srcs = ["@env//:bin/python3"],
        args = [
            "-BEs",
            "-m",
            "tests.tools.main",
            "tests.tools." + name,
        ],
        data = [
            name + ".py",
            "main.py",
            "//:dev",
            "//tools:scripts",
        ],
        tags = ["no-tsan"],
    )
    for name in (
        "bundle_run_test",
        "environment_test",
        "lint_cache_test",
        "tally_test",
    )
]

# CI builds it against the package; here it is compiled so that it is linted too.
cc_binary(
    name = "consumer",
    testonly = True,
    srcs = ["consumer.c"],
    deps = ["//client:peermap"],
)
