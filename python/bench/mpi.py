"""Measures an MPI with and without the layer, in alternating runs.

It needs mpi4py, and that MPI's build of the OSU benchmarks on PATH. On a GPU, the MPI itself must
accept GPU memory, and the Jacobi solver needs CuPy.
"""

import argparse
import importlib.util
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from .report import Row, Sample, print_figure, print_table

_MIB = 1 << 20
_JACOBI = Path(__file__).parents[2] / "examples/jacobi.py"
_MEMORY = Path(__file__).with_name("mpi_memory.py")
_OSU = ("osu_latency", "osu_bw", "osu_allreduce")
_ALONE = "the MPI alone"

# What each round has printed, with the layer and without it.
Outputs = tuple[list[str], list[str]]


@dataclass(frozen=True)
class Jobs:
    launcher: list[str]
    rounds: int
    iterations: int

    def run(self, ranks: int, *program: object) -> Outputs:
        alone = [*self.launcher, "-n", str(ranks), *map(str, program)]
        outputs: Outputs = [], []
        for _ in range(self.rounds):
            outputs[0].append(_run(["peermap", "run", "--mpi", "--", *alone]))
            outputs[1].append(_run(alone))
        return outputs

    def osu(
        self, ranks: int, name: str, sizes: str, *options: str, longer: int = 1
    ) -> dict[int, tuple[list[float], list[float]]]:
        """The figures of each size, with the layer and without it."""
        count = self.iterations * longer
        flags = ["-m", sizes, "-i", count, "-x", count // 10 + 1, *options]
        figures: dict[int, tuple[list[float], list[float]]] = {}
        for side, outputs in enumerate(self.run(ranks, shutil.which(name), *flags)):
            for size, figure in _find(r"^(\d+) +([\d.]+)$", outputs):
                figures.setdefault(int(size), ([], []))[side].append(float(figure))
        return figures


def _run(command: list[str]) -> str:
    job = subprocess.run(command, capture_output=True, text=True, timeout=600, check=False)
    if job.returncode != 0:
        raise SystemExit(f"{' '.join(command)} has failed:\n{job.stdout}{job.stderr}")
    return job.stdout


def _find(pattern: str, outputs: list[str]) -> list[tuple[str, ...]]:
    found = [[one.groups() for one in re.finditer(pattern, text, re.MULTILINE)] for text in outputs]
    if not all(found):
        raise SystemExit(f"a job has printed no figure:\n{outputs[found.index([])]}")
    return [groups for some in found for groups in some]


def _row(work: str, own: list[float], alone: list[float], target: float) -> Row:
    def samples(microseconds: list[float]) -> list[Sample]:
        return [(0, one / 1e6) for one in microseconds]

    return Row(work, samples(own), _ALONE, samples(alone), target)


def _gpu_rows(jobs: Jobs) -> list[Row]:
    rows = []
    for size, sides in jobs.osu(2, "osu_latency", f"8:{_MIB}", "-d", "cuda", "D", "D").items():
        rows.append(_row(f"osu_latency D D, {size} B", *sides, 10))
    for size, sides in jobs.osu(2, "osu_bw", f"4096:{4 * _MIB}", "-d", "cuda", "D", "D").items():
        own, alone = ([size / megabytes for megabytes in side] for side in sides)
        rows.append(_row(f"osu_bw D D, a message of {size} B", own, alone, 1))
    for ranks in (2, 4):
        sides = jobs.osu(ranks, "osu_allreduce", f"{_MIB}:{_MIB}", "-d", "cuda")[_MIB]
        rows.append(_row(f"osu_allreduce, 1 MiB, {ranks} ranks", *sides, 10))
    return rows


def _jacobi(jobs: Jobs) -> Row:
    outputs = jobs.run(2, sys.executable, _JACOBI, f"--steps={jobs.iterations}")
    own, alone = ([float(us) for (us,) in _find(r"took (\d+) us", side)] for side in outputs)
    return _row("a step of jacobi.py", own, alone, 1)


def _holds_memory(jobs: Jobs) -> bool:
    own, alone = (
        [float(mib) for (mib,) in _find(r"^(\S+) MiB held", side)]
        for side in jobs.run(2, sys.executable, _MEMORY)
    )
    what = "MiB held 1 s after two ranks have freed 128 MiB each"
    print(f"{what}, by {_ALONE}: {min(alone):.3g} to {max(alone):.3g}")
    return print_figure(what, own, 0)


def _slows_host_messages(jobs: Jobs) -> bool:
    own, alone = jobs.osu(2, "osu_latency", "8:8", "H", "H", longer=1000)[8]
    print(f"osu_latency H H, 8 B, with {_ALONE}: {min(alone)} to {max(alone)} us")
    added = [1000 * (one - other) for one, other in zip(own, alone, strict=True)]
    return print_figure("ns that the layer adds to it", added, 100)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.mpi", description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="the runs of each contender")
    parser.add_argument("--iterations", type=int, default=100, help="in a run, for each size")
    parser.add_argument("--check", action="store_true", help="fail if a target is missed")
    parser.add_argument("--host", action="store_true", help="measure only host buffers")
    parser.add_argument("launcher", nargs="+", help="after --, such as mpirun --oversubscribe")
    options = parser.parse_args()
    for name in ("peermap", *_OSU):
        if shutil.which(name) is None:
            parser.error(f"{name} is not on PATH")
    jobs = Jobs(options.launcher, max(options.rounds, 1), max(options.iterations, 1))
    missed = [_slows_host_messages(jobs)]
    if not options.host:
        missed.append(_holds_memory(jobs))
        rows = _gpu_rows(jobs)
        if importlib.util.find_spec("cupy") is None:
            print("jacobi.py is left out, since CuPy is not installed")
        else:
            rows.append(_jacobi(jobs))
        print_table("GPU buffers", rows)
        missed += [row.missed for row in rows]
    return 1 if any(missed) and options.check else 0


if __name__ == "__main__":
    sys.exit(main())
