exports_files([
    "dev",
    "environment.yml",
    "pyproject.toml",
])

exports_files([
    "docs/metrics.md",
    "docs/open-mpi.md",
])

filegroup(
    name = "docs",
    srcs = glob([
        "*.md",
        "docs/**",
    ]),
    visibility = ["//visibility:public"],
)
