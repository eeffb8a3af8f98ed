"""Macros for tests that start peermapd or the CLI, and for running a test on each platform."""

load("//tools/bazel:cc.bzl", "cc_test")

_PROGRAMS = {
    "PEERMAP_TEST_CLI": "//tools/bazel:test_cli",
    "PEERMAP_TEST_DAEMON": "//tools/bazel:test_daemon",
}

# Each platform but the host: its backend, and the shim that stands in for the driver.
SHIMS = {
    "cuda": ("cuda", "//tests/fake_gpu/cuda:libcuda.so.1"),
    "rocm5": ("hip", "//tests/hip/rocm5:libamdhip64.so.5"),
    "rocm6": ("hip", "//tests/hip/rocm6:libamdhip64.so.6"),
    "rocm7": ("hip", "//tests/hip/rocm7:libamdhip64.so.7"),
}

# Older ROCm releases run only in `.ci/run --full`. So does the newest under ASan: HIP shares all but
# its table of functions with CUDA, and //tests/hip:driver_test checks that table.
_SHIM_TAGS = {
    "rocm5": ["full", "no-sanitizer"],
    "rocm6": ["full", "no-sanitizer"],
    "rocm7": ["no-tsan", "asan-repeat"],
}

def _program_paths():
    return {name: "$(rootpath %s)" % label for name, label in _PROGRAMS.items()}

def program_test(name, data = [], env = {}, **kwargs):
    """A cc_test that finds the daemon and the CLI, as //tests/support:daemon needs.

    Args:
      name: The test's name.
      data: More files for it.
      env: More variables for it.
      **kwargs: For cc_test.
    """
    cc_test(
        name = name,
        data = data + _PROGRAMS.values(),
        env = _program_paths() | env,
        **kwargs
    )

def platform_test(name, shims = SHIMS.keys(), data = [], env = {}, size = "medium", shard_count = None, tags = [], **kwargs):
    """A program_test `name` on the host backend, and `name`_<shim> for the same binary on each shim.

    Args:
      name: The name of the binary, and of its run on the host.
      shims: Keys of SHIMS.
      data: More files for every run.
      env: More variables for every run.
      size: Of every run.
      shard_count: Of every run. Several short parts leave no CPU idle at the end.
      tags: Of every run.
      **kwargs: For cc_test.
    """
    program_test(
        name = name,
        data = data,
        env = {"PEERMAP_TEST_BACKEND": "host"} | env,
        size = size,
        shard_count = shard_count,
        tags = tags,
        **kwargs
    )
    for shim in shims:
        backend, library = SHIMS[shim]
        native.sh_test(
            name = name + "_" + shim,
            srcs = [name],
            data = data + _PROGRAMS.values() + [library],
            env = _program_paths() | env | {
                "LD_LIBRARY_PATH": Label(library).package,
                "PEERMAP_TEST_BACKEND": backend,
            },
            size = size,
            shard_count = shard_count,
            tags = tags + _SHIM_TAGS.get(shim, []),
        )
