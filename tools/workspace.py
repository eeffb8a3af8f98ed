"""Where the checkout and its environment are, and how to call Bazel in it."""

import os
import re
import subprocess
from collections.abc import Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
DIST = ROOT / "dist"
DAEMON = "//daemon:peermapd"
CLI = "//cli:peermap"
BENCH = "//bench:peermap_bench"
CHAOS = "//tests/chaos:chaos_test"
QUIET = ("--noshow_progress", "--ui_event_filters=-info")


def environment() -> Path:
    """The prefix of the pinned environment, which ./dev has created."""
    return Path(os.environ["PEERMAP_DEV_ENV"])


def linter(name: str) -> str:
    """A program of the linters' environment, which ./dev lint and ./dev format have created."""
    return os.path.join(os.environ["PEERMAP_DEV_LINTERS"], "bin", name)


def _programs_of(name: str, file: str) -> Path:
    """The bin folder of the file's environment, which is created if need be."""
    command = ["tools/environment/provide.sh", name, file]
    provided = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=False)
    if provided.returncode != 0:
        raise SystemExit(f"cannot create the environment of {file}")
    return Path(provided.stdout.strip(), "bin")


def test_python() -> str:
    """The interpreter that has pytest and the frameworks."""
    return str(_programs_of("python-test", "python/environments/test.yml") / "python3")


def clang_tools() -> Path:
    """The folder of clang and llvm-symbolizer."""
    return _programs_of("clang", "tools/environment/clang.yml")


def version() -> str:
    header = ROOT / "common" / "base" / "version.h"
    if found := re.search(r'kVersion = "(.+)"', header.read_text()):
        return found.group(1)
    raise SystemExit(f"{header} names no version")


def cache() -> Path:
    """The folder that all of this user's checkouts share."""
    return environment().parent


def bazel(*arguments: str, capture: bool = False) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [ROOT / "dev", "bazel", *arguments],
        stdout=subprocess.PIPE if capture else None,
        text=True,
        check=False,
    )


def bazel_path(key: str) -> Path:
    """One of the folders that `bazel info` knows."""
    result = bazel("info", *QUIET, key, capture=True)
    if result.returncode != 0:
        raise SystemExit(f"`bazel info {key}` failed")
    return Path(result.stdout.strip())


def build(*labels: str, options: Sequence[str] = ()) -> list[Path]:
    """Builds programs, given as //package:name, and returns where they are."""
    if bazel("build", "--show_result=0", *options, *labels).returncode != 0:
        raise SystemExit(f"cannot build {' '.join(labels)}")
    outputs = bazel_path("bazel-bin")
    return [outputs / label.removeprefix("//").replace(":", "/") for label in labels]
