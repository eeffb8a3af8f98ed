filegroup(
    name = "scripts",
    srcs = glob(
        [
            "**/*.py",
            "environment/*",
        ],
    ) + ["ship/run"],
    visibility = ["//tests/tools:__pkg__"],
)
