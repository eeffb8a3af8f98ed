"""./dev python: builds the package, then becomes an interpreter that imports it."""

import os
import sys

from tools import workspace


def main(folder: str, arguments: list[str]) -> None:
    (site,) = workspace.build("//python:site", options=workspace.QUIET)
    interpreter = os.environ.get("PEERMAP_DEV_PYTHON") or workspace.test_python()
    # The checkout's python/ is for its benchmark.
    paths = [str(site), str(workspace.ROOT / "python"), os.environ.get("PYTHONPATH", "")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    os.environ["PATH"] = f"{site / 'peermap' / 'bin'}:{os.environ['PATH']}"
    os.chdir(folder)
    os.execvp(interpreter, [interpreter, *arguments])


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
