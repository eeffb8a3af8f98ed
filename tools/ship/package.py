"""Leaves a relocatable tree in dist/peermap/, and its tarball, .deb and wheel in dist/."""

import argparse
import shutil
import tempfile
from pathlib import Path

from tools import workspace
from tools.ship import deb, extras, licences, wheel
from tools.ship.tree import LIBRARY, Tree

_MPI_LAYER = (
    "//integrations/mpi:libpeermap_mpi.so",
    *(f"//integrations/mpi:peermap/libpeermap_mpi_{abi}.so" for abi in ("abi", "mpich", "openmpi")),
)


def install_programs(root: Path) -> Tree:
    """Builds the daemon and the CLI into a tree at `root`. The CLI brings the library."""
    programs = workspace.build(workspace.DAEMON, workspace.CLI)
    tree = Tree(root)
    for program in programs:
        tree.add_program(program)
    if not (root / "lib" / LIBRARY).exists():
        raise SystemExit(f"{workspace.CLI} does not load {LIBRARY}")
    return tree


def install_everything(root: Path) -> Tree:
    """The programs, with the MPI layer."""
    tree = install_programs(root)
    front, *builds = workspace.build(*_MPI_LAYER)
    tree.add_mpi_layer(front, builds)
    shutil.copy("integrations/mpi/calls/openmpi.conf", root / "lib" / "peermap")
    return tree


def _included(tree: Tree) -> set[licences.Package]:
    """The packages that the programs bring along, or have compiled into them."""
    compiled = licences.compiled_into([workspace.DAEMON, workspace.CLI])
    return compiled | set(map(licences.owner, tree.bundled))


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev package", description=__doc__)
    parser.add_argument(
        "--wheel-only", type=Path, metavar="DIR", help="only write the wheel, there"
    )
    if folder := parser.parse_args().wheel_only:
        with tempfile.TemporaryDirectory() as staging:
            tree = install_everything(Path(staging) / "peermap")
            print(wheel.build(tree, _included(tree), folder))
        return

    tree = install_everything(workspace.DIST / "peermap")
    included = _included(tree)
    built_wheel = wheel.build(tree, included, workspace.DIST)
    extras.add(tree.root)
    licences.write(included, tree.root / extras.DOCS / "licenses")
    tarball = workspace.DIST / f"peermap-{workspace.version()}-linux-x86_64.tar.gz"
    tree.archive(tarball)
    print(tree.root, tarball, deb.build(tree.root, workspace.DIST), built_wheel, sep="\n")


if __name__ == "__main__":
    main()
