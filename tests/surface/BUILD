load("//python:pytest.bzl", "pytest")

package(default_testonly = True)

filegroup(
    name = "readers",
    srcs = [
        "commands.py",
        "compiler.py",
        "//client/include:headers",
    ],
    visibility = ["//tests/docs:__pkg__"],
)

filegroup(
    name = "stored_names",
    srcs = glob(["stored/names/*"]),
    visibility = ["//tests/daemon:__pkg__"],
)

cc_binary(
    name = "layouts",
    srcs = ["layouts.cc"],
    deps = [
        "//client/channels",
        "//client/collectives",
        "//client/tracked",
        "//common:http2",
    ],
)

pytest(
    name = "pins_test",
    data = glob([
        "*_test.py",
        "pins/*",
        "stored/**",
    ]) + [
        "c_api.py",
        ":layouts",
        ":readers",
        "@env//:bin/python3",
    ],
    env = {"PEERMAP_TEST_TOOLS": "$(rootpath @env//:bin/python3)"},
    files = [
        "tests/surface/pins_test.py",
        "tests/surface/stored_test.py",
    ],
)
