"""The OSU benchmarks, with GPU buffers and their own validation of the data."""

import dataclasses
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.parametrize("mpi", ["mpich"], indirect=True)

PAIRS = "latency bw bibw latency_persistent bw_persistent bibw_persistent"
COLLECTIVES = (
    "allgather allgatherv allreduce alltoall alltoallv alltoallw bcast gather gatherv reduce "
    "reduce_scatter reduce_scatter_block scatter scatterv neighbor_allgather neighbor_allgatherv "
    "neighbor_alltoall neighbor_alltoallv neighbor_alltoallw"
)
KEPT = re.compile(r"lib(c|m|cuda|cudart|gcc_s|stdc\+\+|mpi)\.so.*")


def port(name, mpi, folder):
    """Makes a benchmark use MPICH, whose ABI its own MPI shares, and the fake runtime."""
    prefix = Path("external/osu/bin/mpiexec").resolve().parents[1]
    program = shutil.copy(next(prefix.glob(f"libexec/**/osu_{name}")), folder)

    def patch(*arguments):
        command = [prefix / "bin/patchelf", *arguments, program]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout

    for library in patch("--print-needed").split():
        if not KEPT.fullmatch(library):
            patch("--remove-needed", library)
    patch("--replace-needed", "libmpi.so.0", "libmpi.so.12")
    patch("--set-rpath", f"{Path('tests/mpi').absolute()}:{mpi.launcher.parent.parent}/lib")
    return program


def validate(mpi, program, ranks, *arguments):
    options = ["-d", "cuda", "-c", "-m", "4:262144", "-i", 2, "-x", 1, "-u", 1]
    job = mpi.launch("-n", ranks, program, *options, *arguments)
    assert job.status == 0, job.output
    assert re.findall(r"^\d+ .* (\w+)$", job.output, re.MULTILINE) == ["Pass"] * 17, job.output
    assert any(any(job.traffic(rank).values()) for rank in range(ranks))


@pytest.mark.parametrize("places", ["DD", "DH", "HD"])
@pytest.mark.parametrize("name", PAIRS.split())
def test_messages(mpi, name, places, tmp_path):
    validate(mpi, port(name, mpi, tmp_path), 2, *places)


@pytest.mark.parametrize("form", ["", "i"])
@pytest.mark.parametrize("name", COLLECTIVES.split())
def test_collectives(mpi, name, form, tmp_path):
    validate(mpi, port(form + name, mpi, tmp_path), 3)


def test_the_benchmark_measures_each_target(mpi, tmp_path):
    for name in ("latency", "bw", "allreduce"):
        port(name, mpi, tmp_path)
    # No MPI accepts the fake GPU's memory by itself, so the layer serves both contenders.
    launcher = ["env", f"LD_PRELOAD={mpi.tree}/lib/libpeermap_mpi.so", mpi.launcher]
    job = dataclasses.replace(mpi, launcher=Path(sys.executable)).launch(
        *("-m", "bench.mpi", "--rounds=1", "--iterations=2", "--", *launcher),
        layer=False,
        PATH=f"{tmp_path}:{mpi.tree}/bin:/usr/sbin:/sbin:{os.environ['PATH']}",
        PYTHONPATH="python",
        MPI4PY_LIBMPI=str(mpi.launcher.parent.parent / "lib/libmpi.so"),
    )
    print(job.output)
    assert job.status == 0, job.output
    works = re.findall(r"^(osu_\w+).*as fast", job.output, re.MULTILINE)
    assert works == ["osu_latency"] * 18 + ["osu_bw"] * 11 + ["osu_allreduce"] * 2
    assert re.search(r"^ns that the layer adds to it: -?\d", job.output, re.MULTILINE)
    assert re.search(r"^MiB held .* each: \d", job.output, re.MULTILINE)
