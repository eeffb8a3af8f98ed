package(default_visibility = ["//visibility:public"])

exports_files(["bin/mpiexec"])

cc_library(
    name = "headers",
    hdrs = glob(["include/mpi*.h"]),
    defines = [
        "MPICH_SKIP_MPICXX",
        "OMPI_SKIP_MPICXX",
    ],
    includes = ["include"],
)

# MPICH's headers for the standard ABI of MPI 5.
cc_library(
    name = "abi",
    defines = ["MPI_ABI"],
    deps = [":headers"],
)

[cc_library(
    name = "lib" + library,
    linkopts = [
        "PREFIX/lib/lib%s.so" % library,
        "-Wl,-rpath,PREFIX/lib",
    ],
    deps = [headers],
) for library, headers in [
    ("mpi", ":headers"),
    ("mpi_abi", ":abi"),
]]
