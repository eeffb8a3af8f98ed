"""Builds the packages, runs tests/deploy/ on them, and ends with a count of the cases."""

import argparse
import os
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from tools import workspace
from tools.testing import tally


def _test(arguments: Sequence[str]) -> Counter[str]:
    programs = Path(os.environ["PEERMAP_DEV_DEPLOY"], "bin")
    variables = {**os.environ, "PATH": f"{programs}:{os.environ['PATH']}"}
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.xml")
        pytest = [str(programs / "python3"), "-BEs", "-m", "pytest", "-p", "no:cacheprovider"]
        command = [*pytest, "-rfEs", f"--junitxml={report}", "tests/deploy", *arguments]
        status = subprocess.run(command, env=variables, check=False).returncode
        counts = tally.count_report(report)
    if status != 0:
        counts["failed"] = max(counts["failed"], 1)
    return counts


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="./dev deploy-test",
        description=__doc__,
        epilog="Other arguments are pytest's, such as -k systemd.",
        allow_abbrev=False,
    )
    parser.add_argument("--no-build", action="store_true", help="test what is in dist/")
    options, arguments = parser.parse_known_args()
    package = [str(workspace.ROOT / "dev"), "package"]
    built = options.no_build or subprocess.run(package, check=False).returncode == 0
    counts = _test(arguments) if built else Counter(failed=1)
    print(tally.describe(counts))
    return 1 if counts["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
