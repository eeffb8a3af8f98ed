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

[cc_binary(
    name = "lib%s.so" % name,
    testonly = True,
    srcs = [name + ".cc"],
    linkshared = True,
) for name in ("other_mpi", "other_profiler")]

cc_binary(
    name = "libcudart.so.12",
    testonly = True,
    srcs = ["runtime/cuda_runtime.cc"],
    additional_linker_inputs = ["runtime/cuda_runtime.lds"],
    linkopts = [
        "-Wl,-soname,libcudart.so.12",
        "-Wl,--version-script=$(location runtime/cuda_runtime.lds)",
    ],
    linkshared = True,
    deps = ["@env//:cuda_headers"],
)

[pytest(
    name = name,
    timeout = "eternal" if tags else "moderate",
    backend = "cuda",
    data = [build + "_test" for build in _BUILDS] + glob(["*.py"]) + data + [
        "cluster.sh",
        "//integrations/mpi:calls/openmpi.conf",
        "//integrations/mpi:libraries",
        "@mpich//:bin/mpiexec",
        "@openmpi//:bin/mpiexec",
    ],
    environment = "python_mpi",
    files = ["tests/mpi/%s.py" % name],
    # The slow runs come at every fourth place in its lists, and 7 shards share them evenly.
    shard_count = 7 if name == "mpich_suite_test" else None,
    tags = tags,
) for name, tags, data in [
    (
        "mpi_test",
        [],
        [
            "libother_mpi.so",
            "libother_profiler.so",
            "program.f90",
            "//examples:python",
        ],
    ),
    (
        "outside_test",
        ["full"],
        [],
    ),
    (
        "mpich_suite_test",
        ["full"],
        [
            "libcudart.so.12",
            "runtime/cuda_runtime_api.h",
            "//integrations/mpi:include/peermap_mpi.h",
        ],
    ),
    (
        "osu_test",
        ["full"],
        [
            "libcudart.so.12",
            "//python:bench",
            "@osu//:bin/mpiexec",
        ],
    ),
]]
