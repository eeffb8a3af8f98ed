load("//python:pytest.bzl", "pytest")
load("//tools/bazel:cc.bzl", "cc_binary")

_BUILDS = {
    "abi": "@mpich//:libmpi_abi",
    "mpich": "@mpich//:libmpi",
    "openmpi": "@openmpi//:libmpi",
}

# An ordinary MPI program, which knows nothing of peermap.
[cc_binary(
    name = build + "_test",
    testonly = True,
    srcs = glob([
        "*_test.cc",
        "*.h",
    ]),
    linkopts = ["-ldl"],
    deps = [
        library,
        "//integrations/mpi:extensions",
        "//tests/gpu:raw_cuda",
        "//tests/support:raw_gpu",
        "@env//:gtest",
    ],
) for build, library in _BUILDS.items()]

cc_binary(
    name = "libother_mpi.so",
    testonly = True,
    srcs = ["other_mpi.cc"],
    linkshared = True,
)

[pytest(
    name = name,
    backend = "cuda",
    data = [build + "_test" for build in _BUILDS] + glob(["*.py"]) + [
        "cluster.sh",
        "libother_mpi.so",
        "program.f90",
        "//integrations/mpi:calls/openmpi.conf",
        "//integrations/mpi:libraries",
        "@mpich//:bin/mpiexec",
        "@openmpi//:bin/mpiexec",
    ],
    environment = "python_mpi",
    files = ["tests/mpi/%s.py" % name],
    tags = tags,
) for name, tags in [
    ("mpi_test", []),
    (
        "outside_test",
        ["full"],
    ),
]]
