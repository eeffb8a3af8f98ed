"""Packs the programs, tests and benchmarks for a GPU machine into dist/bundle/."""

import argparse
import shutil
import tempfile
from pathlib import Path

from tools import workspace
from tools.ship import package, wheel

_LIMIT_MIB = 48
_PROGRAMS = (
    workspace.BENCH,
    workspace.CHAOS,
    "//examples:gemm",
    "//examples:halo",
    "//examples:ring",
    "//examples:share",
    "//tests/cli:cli_test",
    "//tests/conformance:conformance_test",
    "//tests/contract:cuda_contract_test",
)


def add_python(root: Path) -> None:
    """Adds the package, which uses the tree's programs, and its tests, benchmark and docs."""
    installed = root / "python" / "peermap"
    wheel.install_package(installed)
    for part in ("bin", "lib"):
        (installed / part).symlink_to(f"../../{part}")
    # vLLM finds its plug-ins by these files.
    metadata = installed.with_name(f"peermap-{workspace.version()}.dist-info")
    metadata.mkdir()
    for name, text in wheel.describe().items():
        (metadata / name).write_text(text)
    for folder in ("python/tests", "python/bench", "examples", "docs"):
        shutil.copytree(folder, root / folder, ignore=shutil.ignore_patterns("__pycache__", "*.cc"))
    shutil.copy("README.md", root)


def main() -> None:
    argparse.ArgumentParser(prog="./dev bundle", description=__doc__).parse_args()
    bundle = workspace.DIST / "bundle"
    shutil.rmtree(bundle, ignore_errors=True)
    programs = workspace.build(*_PROGRAMS)
    with tempfile.TemporaryDirectory() as staging:
        tree = package.install_everything(Path(staging) / "peermap")
        for program in programs:
            tree.add_program(program)
        tree.add_mpi_program(*workspace.build("//tests/mpi:openmpi_test"))
        shutil.copy("examples/examples_test.sh", tree.root / "bin")
        # MPICH's stream tests are compiled on the GPU machine.
        shutil.copytree("integrations/mpi/include", tree.root / "include")
        add_python(tree.root)
        bundle.mkdir(parents=True)
        tree.archive(bundle / "programs.tar.gz")
    shutil.copy(Path(__file__).with_name("run"), bundle)

    mib = sum(file.stat().st_size for file in bundle.iterdir()) / 2**20
    if mib >= _LIMIT_MIB:
        shutil.rmtree(bundle)
        raise SystemExit(f"the bundle would take {mib:.1f} MiB; its limit is {_LIMIT_MIB} MiB")
    print(f"{bundle}: {mib:.1f} MiB; copy it to a GPU machine and start its `run`")


if __name__ == "__main__":
    main()
