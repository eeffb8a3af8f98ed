load(":site.bzl", "site")

exports_files(glob(["environments/*.yml"]))

site(
    name = "site",
    srcs = glob(
        ["peermap/**"],
        exclude = ["**/__pycache__/**"],
    ),
    built = {
        "//cli:peermap": "peermap/bin/peermap",
        "//client:libpeermap.so.1": "peermap/lib/libpeermap.so.1",
        "//daemon:peermapd": "peermap/bin/peermapd",
        "//python/native:_native.so": "peermap/_native.abi3.so",
    },
    visibility = ["//visibility:public"],
)

WITHOUT_FRAMEWORKS = [
    "envelope",
    "memory",
    "names",
    "ordering",
    "policy",
    "process",
]

# The sanitizers would have to be in the interpreter too.
[sh_test(
    name = name + "_test",
    size = "medium",
    srcs = ["tests/run_pytest.sh"],
    args = ["$(rootpath @python_test//:bin/python3)"] + ["python/tests/%s_test.py" % file for file in files],
    data = glob(["tests/*.py"]) + [
        "tests/pytest.ini",
        ":site",
        "//examples:python",
        "@python_test//:bin/python3",
    ] + (["//tests/fake_gpu/cuda:libcuda.so.1"] if backend == "cuda" else []),
    env = {
        "LD_LIBRARY_PATH": "tests/fake_gpu/cuda",
        "PEERMAP_TEST_BACKEND": backend,
    },
    tags = ["no-sanitizer"],
) for name, backend, files in [
    ("host", "host", WITHOUT_FRAMEWORKS),
    ("cuda", "cuda", WITHOUT_FRAMEWORKS),
    (
        "frameworks",
        "host",
        [
            "examples",
            "frameworks",
            "install",
            "torch",
        ],
    ),
]]
