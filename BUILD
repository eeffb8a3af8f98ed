exports_files([
    "dev",
    "environment.yml",
])

exports_files(["docs/open-mpi.md"])
