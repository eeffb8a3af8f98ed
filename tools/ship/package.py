"""Leaves a relocatable tree in dist/peermap/, and its tarball in dist/."""

import argparse
import re
import shutil
import subprocess
from pathlib import Path

from tools import workspace
from tools.ship.tree import LIBRARY, Tree


def install_programs(root: Path) -> Tree:
    """Builds the daemon and the CLI into a tree at `root`. The CLI brings the library."""
    programs = workspace.build(workspace.DAEMON, workspace.CLI)
    tree = Tree(root)
    for program in programs:
        tree.add_program(program)
    if not (root / "lib" / LIBRARY).exists():
        raise SystemExit(f"{workspace.CLI} does not load {LIBRARY}")
    return tree


def _version(cli: Path) -> str:
    output = subprocess.run([cli, "--version"], stdout=subprocess.PIPE, text=True, check=True)
    if version := re.search(r"\d+\.\d+\.\d+\S*", output.stdout):
        return version.group()
    raise SystemExit(f"`{cli} --version` names no version: {output.stdout!r}")


def main() -> None:
    argparse.ArgumentParser(prog="./dev package", description=__doc__).parse_args()
    tree = install_programs(workspace.DIST / "peermap")
    (tree.root / "lib" / "libpeermap.so").symlink_to(LIBRARY)
    headers = workspace.ROOT / "client" / "include"
    shutil.copytree(headers, tree.root / "include", ignore=shutil.ignore_patterns("BUILD"))

    version = _version(tree.root / "bin" / "peermap")
    tarball = workspace.DIST / f"peermap-{version}-linux-x86_64.tar.gz"
    tree.archive(tarball)
    print(f"{tree.root}\n{tarball}")


if __name__ == "__main__":
    main()
