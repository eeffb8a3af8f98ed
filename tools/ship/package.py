"""Leaves a relocatable tree in dist/peermap/, and its tarball and the wheel in dist/."""

import argparse
import shutil
import tempfile
from pathlib import Path

from tools import workspace
from tools.ship import wheel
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


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev package", description=__doc__)
    parser.add_argument(
        "--wheel-only", type=Path, metavar="DIR", help="only write the wheel, there"
    )
    if folder := parser.parse_args().wheel_only:
        with tempfile.TemporaryDirectory() as staging:
            print(wheel.build(install_programs(Path(staging) / "peermap"), folder))
        return

    tree = install_programs(workspace.DIST / "peermap")
    (tree.root / "lib" / "libpeermap.so").symlink_to(LIBRARY)
    headers = workspace.ROOT / "client" / "include"
    shutil.copytree(headers, tree.root / "include", ignore=shutil.ignore_patterns("BUILD"))

    tarball = workspace.DIST / f"peermap-{workspace.version()}-linux-x86_64.tar.gz"
    tree.archive(tarball)
    print(f"{tree.root}\n{tarball}\n{wheel.build(tree, workspace.DIST)}")


if __name__ == "__main__":
    main()
