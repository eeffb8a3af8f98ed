"""A fuzz target, which is both a test and a program for ./dev fuzz."""

def fuzz_target(name, deps):
    """Makes `name`_test and `name`_fuzzer from `name`_fuzzer.cc.

    Args:
      name: What ./dev fuzz calls it.
      deps: The code under test.
    """
    native.cc_library(
        name = name,
        testonly = True,
        srcs = [name + "_fuzzer.cc"],
        deps = deps + [":target"],
        alwayslink = True,
    )
    native.cc_test(
        name = name + "_test",
        size = "small",
        deps = [name, ":replay"],
    )

    # It links only under --config=fuzz.
    native.cc_binary(
        name = name + "_fuzzer",
        testonly = True,
        tags = ["manual"],
        deps = [name, ":libfuzzer"],
    )
