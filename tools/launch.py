"""./dev demo and ./dev bench: builds the programs, then becomes the CLI."""

import os
import sys
from collections.abc import Sequence

from tools import workspace


def launch(command: str, options: Sequence[str]) -> None:
    if command == "bench":
        daemon, cli, bench = workspace.build(workspace.DAEMON, workspace.CLI, workspace.BENCH)
        arguments = ["run", "--", str(bench)]
    else:
        daemon, cli = workspace.build(workspace.DAEMON, workspace.CLI)
        arguments = ["demo"]
    os.environ["PATH"] = f"{daemon.parent}:{cli.parent}:{os.environ['PATH']}"
    os.execv(cli, [str(cli), *arguments, *options])


if __name__ == "__main__":
    launch(sys.argv[1], sys.argv[2:])
