exports_files([
    "dev",
    "environment.yml",
])

exports_files([
    "docs/metrics.md",
    "docs/open-mpi.md",
])

filegroup(
    name = "docs",
    srcs = ["README.md"] + glob(["docs/*"]),
    visibility = ["//visibility:public"],
)
