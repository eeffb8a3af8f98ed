load(":pytest.bzl", "pytest")
load(":site.bzl", "site")

exports_files(glob(["environments/*.yml"]) + ["tests/run_pytest.sh"])

filegroup(
    name = "bench",
    srcs = glob(["bench/*.py"]),
    visibility = ["//tests/mpi:__pkg__"],
)

site(
    name = "site",
    srcs = ["_peermap_vllm.py"] + glob(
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
    "collectives",
    "envelope",
    "envelope_order",
    "load",
    "memory",
    "names",
    "ordering",
    "policy",
    "process",
]

filegroup(
    name = "test_files",
    srcs = glob(["tests/**/*.py"]) + ["tests/pytest.ini"],
    visibility = ["//tests:__subpackages__"],
)

[pytest(
    name = name + "_test",
    backend = backend,
    data = [
        "//:docs",
        "//examples:python",
    ] if name == "frameworks" else [],
    files = ["python/tests/%s_test.py" % file for file in files],
) for name, backend, files in [
    ("host", "host", WITHOUT_FRAMEWORKS),
    ("cuda", "cuda", WITHOUT_FRAMEWORKS),
    (
        "frameworks",
        "host",
        [
            "docs",
            "examples",
            "frameworks",
        ],
    ),
]]

# It downloads small models from the Hugging Face hub.
pytest(
    name = "transformers_test",
    data = [":bench"],
    env_inherit = [
        "HF_ENDPOINT",
        "HF_HUB_DISABLE_XET",
        "HF_HUB_DOWNLOAD_TIMEOUT",
        "HF_HUB_ETAG_TIMEOUT",
        "HTTPS_PROXY",
        "SSL_CERT_FILE",
    ],
    environment = "python_models",
    files = ["python/tests/transformers_test.py"],
)

[pytest(
    name = name,
    timeout = "long",
    data = [
        ":bench",
        "//:pyproject.toml",
        "//examples:python",
    ],
    environment = "python_vllm",
    files = ["python/tests/%s.py" % name],
    tags = ["full"],
) for name in [
    "vllm_test",
    "vllm_sleep_test",
    "vllm_update_test",
    "vllm_server_test",
    "vllm_tokens_test",
]]

# The ends of the range that docs/python.md says is supported.
[pytest(
    name = release + "_pytorch_test",
    environment = "python_" + release,
    files = [
        "python/tests/distributed_test.py",
        "python/tests/install_cpu_test.py",
        "python/tests/install_forwarding_test.py",
        "python/tests/install_test.py",
        "python/tests/modules_test.py",
        "python/tests/torch_test.py",
    ],
) for release in [
    "oldest",
    "newest",
]]

[pytest(
    name = release + "_differential_test",
    environment = "python_" + release,
    files = ["python/tests/differential_test.py"],
    tags = tags,
) for release, tags in [
    ("newest", []),
    (
        "oldest",
        ["full"],
    ),
]]
