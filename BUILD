exports_files([
    "dev",
    "environment.yml",
])
