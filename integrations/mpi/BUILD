load("//tools/bazel:cc.bzl", "cc_binary", "cc_library")

package(default_visibility = ["//tests/mpi:__pkg__"])

exports_files(glob(["environments/*"]) + [
    "calls/openmpi.conf",
    "include/peermap_mpi.h",
])

cc_library(
    name = "extensions",
    hdrs = ["include/peermap_mpi.h"],
    includes = ["include"],
)

genrule(
    name = "wrappers",
    srcs = [
        "calls/generate.py",
        "calls/calls.toml",
    ],
    outs = [
        "front.inc",
        "layer.inc",
    ],
    cmd = "$(location @env//:bin/python3) -I $(SRCS) $(OUTS)",
    tools = ["@env//:bin/python3"],
)

cc_binary(
    name = "libpeermap_mpi.so",
    srcs = glob([
        "front/*.cc",
        "front/*.h",
    ]) + [
        "calls/route.h",
        "front.inc",
    ],
    additional_linker_inputs = ["front/front.lds"],
    linkopts = [
        "-Wl,-soname,libpeermap_mpi.so",
        "-Wl,--version-script=$(location front/front.lds)",
        "-Wl,--as-needed",
        "-static-libgcc",
        "-ldl",
    ],
    linkshared = True,
)

_BUILDS = {
    "abi": "@mpich//:abi",
    "mpich": "@mpich//:headers",
    "openmpi": "@openmpi//:headers",
}

# The host's symbols are left undefined, since the program has loaded the host.
[cc_binary(
    name = "peermap/libpeermap_mpi_%s.so" % build,
    srcs = glob(
        [
            "*/*.cc",
            "*/*.h",
        ],
        exclude = ["front/*"],
    ) + ["layer.inc"],
    additional_linker_inputs = ["calls/layer.lds"],
    batch_size = 32,
    linkopts = [
        "-Wl,--version-script=$(location calls/layer.lds)",
        "-Wl,--as-needed",
        "-static-libgcc",
        "-l:libstdc++.a",
        "-ldl",
    ],
    linkshared = True,
    deps = [
        "//client:peermap",
        "//common:mutex",
        headers,
    ],
) for build, headers in _BUILDS.items()]

filegroup(
    name = "libraries",
    srcs = ["libpeermap_mpi.so"] + ["peermap/libpeermap_mpi_%s.so" % build for build in _BUILDS],
)
