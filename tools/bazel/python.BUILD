package(default_visibility = ["//visibility:public"])

exports_files(["bin/python3"])

cc_library(
    name = "headers",
    hdrs = glob(["include/pythonVERSION/**"]),
    includes = ["include/pythonVERSION"],
)

# The rest is in the environment `build` alone.
cc_library(
    name = "dlpack",
    hdrs = glob(["include/dlpack/**"]),
    includes = ["include"],
)

cc_library(
    name = "nanobind",
    srcs = ["packages/nanobind/src/nb_combined.cpp"],
    copts = [
        "-fno-strict-aliasing",
        "-fvisibility=hidden",
        "-w",
    ],
    defines = ["NB_DOMAIN=peermap"],
    includes = [
        "packages/nanobind/ext/robin_map/include",
        "packages/nanobind/include",
    ],
    textual_hdrs = glob([
        "packages/nanobind/ext/robin_map/include/**",
        "packages/nanobind/include/**",
        "packages/nanobind/src/*",
    ]),
    deps = ["@peermap//python/native:interpreter"],
)
