"""Runs pytest in the tests' interpreter, with the package and the fixtures of python/tests."""

def pytest(name, files, backend = "host", data = [], env = {}, environment = "python_test", tags = [], **kwargs):
    """A test of some files' cases.

    Args:
      name: The test's name.
      files: Paths from the root of the checkout.
      backend: "host", or "cuda" for the fake GPU.
      data: Those files, unless they lie in python/tests, and what else they need.
      env: More variables.
      environment: The repository of the interpreter.
      tags: More tags.
      **kwargs: For sh_test.
    """
    native.sh_test(
        name = name,
        size = "medium",
        srcs = ["//python:tests/run_pytest.sh"],
        args = ["$(rootpath @%s//:bin/python3)" % environment] + files,
        data = data + [
            "//python:site",
            "//python:test_files",
            "@%s//:bin/python3" % environment,
        ] + (["//tests/fake_gpu/cuda:libcuda.so.1"] if backend == "cuda" else []),
        env = env | {
            "LD_LIBRARY_PATH": "tests/fake_gpu/cuda",
            "PEERMAP_TEST_BACKEND": backend,
        },
        # The sanitizers would have to be in the interpreter too.
        tags = tags + ["no-sanitizer"],
        **kwargs
    )
