"""The pinned compiler, on the public headers."""

import os
import subprocess
from pathlib import Path

from pages import ROOT

INCLUDE = ROOT / "client" / "include"
_PREFIX = Path(os.environ["PEERMAP_TEST_TOOLS"]).resolve().parents[1]


def tool(name):
    return _PREFIX / "bin" / f"x86_64-conda-linux-gnu-{name}"


def run(language, source, *options):
    """Compiles "c" or "cpp", and gives the compiler's output."""
    dialect = ["-xc", "-std=c99"] if language == "c" else ["-xc++", "-std=c++20"]
    cuda = _PREFIX / "targets" / "x86_64-linux" / "include"
    command = [tool("gcc"), *dialect, "-Werror", "-I", INCLUDE, "-isystem", cuda, *options, "-"]
    result = subprocess.run(command, input=source, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    return result.stdout
