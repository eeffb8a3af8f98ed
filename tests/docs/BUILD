load("//python:pytest.bzl", "pytest")

pytest(
    name = "docs_test",
    data = [
        "pages_test.py",
        "//:dev",
        "//:docs",
        "//tests/surface:readers",
        "@env//:bin/python3",
    ],
    env = {"PEERMAP_TEST_TOOLS": "$(rootpath @env//:bin/python3)"},
    files = ["tests/docs/pages_test.py"],
)
