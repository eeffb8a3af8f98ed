cc_binary(
    name = "libpeermap.so.1",
    additional_linker_inputs = ["exports.lds"],
    linkopts = [
        "-Wl,-soname,libpeermap.so.1",
        "-Wl,--version-script=$(location exports.lds)",
        # Its calls to itself must not land in another copy of it.
        "-Wl,-Bsymbolic-functions",
        # Its threads and fork handlers outlive any dlclose.
        "-Wl,-z,nodelete",
    ] + select({
        # The sanitizers must see the C++ runtime's calls.
        "//tools/bazel:asan": [],
        "//tools/bazel:tsan": [],
        "//conditions:default": [
            "-Wl,-z,defs",
            "-Wl,--as-needed",
            "-Wl,--strip-all",
            "-static-libgcc",
            "-l:libstdc++.a",
        ],
    }),
    linkshared = True,
    visibility = ["//visibility:public"],
    deps = ["//client/api"],
)

# The public API, as an application links it.
cc_library(
    name = "peermap",
    srcs = [":libpeermap.so.1"],
    visibility = ["//visibility:public"],
    deps = ["//client/include"],
)
