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
        "licences_test",
        "lint_cache_test",
        "tally_test",
    )
]

# It reads the table and the sources in the checkout itself, so its result must not be cached.
sh_test(
    name = "mutate_test",
    size = "small",
    srcs = ["@env//:bin/python3"],
    args = [
        "-BEs",
        "-m",
        "tests.tools.main",
        "tests.tools.mutate_test",
    ],
    data = [
        "main.py",
        "mutate_test.py",
        "//tools:scripts",
    ],
    tags = [
        "external",
        "no-sanitizer",
    ],
)
