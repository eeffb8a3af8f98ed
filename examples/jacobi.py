"""An ordinary MPI program that passes GPU arrays to MPI. It knows nothing of peermap.

    peermap run --mpi -- mpirun -n 4 python jacobi.py

It solves Laplace's equation by Jacobi's method. Each rank has a band of the grid's rows, and
exchanges its edges with its neighbours before every step.
"""

import argparse
import importlib
import statistics
import time
from typing import Any

from mpi4py import MPI

parser = argparse.ArgumentParser(description="Solves Laplace's equation on a GPU.")
parser.add_argument("--size", type=int, default=1024, help="the grid's columns")
parser.add_argument("--steps", type=int, default=500)
parser.add_argument("--host", action="store_true", help="use NumPy instead of CuPy")
options = parser.parse_args()
arrays = importlib.import_module("numpy" if options.host else "cupy")
world = MPI.COMM_WORLD


def finish_kernels() -> None:
    if not options.host:
        arrays.cuda.get_current_stream().synchronize()


def make_grid(rows: int) -> Any:
    """The left edge is hot. The first and last rows are edges, or a neighbour's."""
    grid = arrays.zeros((rows + 2, options.size))
    grid[:, 0] = 1
    return grid


def relax(grid: Any) -> None:
    grid[1:-1, 1:-1] = (grid[:-2, 1:-1] + grid[2:, 1:-1] + grid[1:-1, :-2] + grid[1:-1, 2:]) / 4


def main() -> None:
    rows = options.size // world.size
    above = world.rank - 1 if world.rank > 0 else MPI.PROC_NULL
    below = world.rank + 1 if world.rank + 1 < world.size else MPI.PROC_NULL
    band = make_grid(rows)
    finish_kernels()
    times = []
    for _ in range(options.steps):
        start = time.perf_counter()
        world.Sendrecv(band[1], above, recvbuf=band[-1], source=below)
        world.Sendrecv(band[-2], below, recvbuf=band[0], source=above)
        relax(band)
        finish_kernels()
        times.append(time.perf_counter() - start)

    result = arrays.empty((rows * world.size, options.size))
    world.Gather(band[1:-1], result)
    if world.rank == 0:
        serial = make_grid(rows * world.size)
        for _ in range(options.steps):
            relax(serial)
        if not (result == serial[1:-1]).all():
            raise SystemExit("the ranks' result differs from the serial one")
        step = statistics.median(times) * 1e6
        print(f"{world.size} ranks match the serial result; the median step took {step:.0f} us")


if __name__ == "__main__":
    main()
