"""mpi4py's own test suite, from its source package."""

import re
import shutil
import subprocess
import sys
from importlib.metadata import version

import pytest

# The first four start further jobs or kill ranks. MPICH fails the last one without the layer too.
LEFT_OUT = "spawn|dynproc|ulfm|pool|mpiabi"
ONE_SIDED = "rma|test_win"


@pytest.fixture(scope="session")
def suite(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mpi4py")
    download = [sys.executable, "-m", "pip", "download", "--no-deps", "--no-binary=mpi4py"]
    subprocess.run([*download, f"mpi4py=={version('mpi4py')}"], cwd=folder, check=True)
    shutil.unpack_archive(next(folder.glob("*.tar.gz")), folder, filter="data")
    return next(folder.glob("*/test"))


@pytest.mark.timeout(600)
@pytest.mark.parametrize("mpi", ["openmpi", "mpich"], indirect=True)
@pytest.mark.parametrize("place", ["host", "gpu"])
def test_it_passes(mpi, suite, place):
    left_out = LEFT_OUT if place == "host" else f"{LEFT_OUT}|{ONE_SIDED}"
    program = [
        sys.executable,
        "tests/mpi/mpi4py_suite.py",
        suite,
        place,
        "-q",
        "-f",
        "-e",
        left_out,
    ]
    library = str(mpi.launcher.parent.parent / "lib/libmpi.so")
    job = mpi.launch("-n", 2, *program, timeout=590, MPI4PY_LIBMPI=library)
    print(job.output[-600:])
    assert job.status == 0, job.output
    assert min(map(int, re.findall(r"Ran (\d+) tests", job.output))) > 1000
    traffic = job.traffic(0)
    assert (traffic["direct"] > 0, traffic["own_collectives"] > 0) == (place == "gpu",) * 2
