exports_files(["environment.BUILD"])
