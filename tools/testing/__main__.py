"""Runs `bazel test`, on everything unless told otherwise, and ends with a count of the cases."""

import itertools
import json
import re
import sys
import tempfile
from collections.abc import Sequence

from tools import workspace
from tools.ship import package
from tools.testing import tally


def _is_target(argument: str) -> bool:
    if argument.startswith(("//", ":", "@", "...")):
        return True
    folder = re.split(r":|/\.\.\.", argument)[0]
    return bool(folder) and (workspace.ROOT / folder).is_dir()


def _wants(config: str, arguments: Sequence[str]) -> bool:
    return f"--config={config}" in arguments or ("--config", config) in itertools.pairwise(
        arguments
    )


def _compiler_options(arguments: Sequence[str]) -> list[str]:
    if not _wants("asan", arguments) and not _wants("tsan", arguments):
        return []
    tools = workspace.clang_tools()
    return [f"--repo_env=CC={tools}/clang"]


def main(arguments: Sequence[str]) -> int:
    if _wants("tsan", arguments):
        try:
            package.install_programs(workspace.DIST / "plain")
        except SystemExit as error:
            print(f"{error}\n0 passed, 1 failed, 0 skipped")
            return 1
    targets = [] if any(map(_is_target, arguments)) else ["//..."]
    with tempfile.NamedTemporaryFile("r", suffix=".json") as events:
        options = ["--keep_going", f"--build_event_json_file={events.name}"]
        options += _compiler_options(arguments)
        status = workspace.bazel("test", *options, *targets, *arguments).returncode
        # The last line is cut short if Bazel crashed.
        counts = tally.count((json.loads(line) for line in events if line.endswith("\n")), status)
    print(tally.describe(counts))
    return 1 if counts["failed"] else 0


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(130)
