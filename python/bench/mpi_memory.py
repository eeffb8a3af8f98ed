"""Two MPI ranks exchange GPU buffers and free them. It prints how much of the GPU is still held."""

import ctypes
import time

from mpi4py import MPI

_MIB = 1 << 20
_cuda = ctypes.CDLL("libcuda.so.1")
_world = MPI.COMM_WORLD


def _call(name: str, *arguments: object) -> None:
    if code := getattr(_cuda, name)(*arguments):
        raise SystemExit(f"{name} has failed with the code {code}")


def _exchange(size: int) -> ctypes.c_uint64:
    """Returns the allocation, whose halves it has sent and received."""
    address = ctypes.c_uint64()
    _call("cuMemAlloc_v2", ctypes.byref(address), ctypes.c_size_t(size))
    sent, got = (MPI.buffer.fromaddress(address.value + at, size // 2) for at in (0, size // 2))
    _world.Sendrecv(sent, 1 - _world.rank, recvbuf=got)
    return address


def _free_bytes_in_a_second() -> int:
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    _world.Barrier()
    time.sleep(1)
    _call("cuMemGetInfo_v2", ctypes.byref(free), ctypes.byref(total))
    _world.Barrier()
    return free.value


def main() -> None:
    context = ctypes.c_void_p()
    _call("cuInit", 0)
    _call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
    _call("cuCtxSetCurrent", context)
    # What the first message sets up is no leak.
    _exchange(4 * _MIB)
    before = _free_bytes_in_a_second()
    address = _exchange(128 * _MIB)
    _world.Barrier()
    _call("cuMemFree_v2", address)
    held = before - _free_bytes_in_a_second()
    if _world.rank == 0:
        print(f"{held / _MIB} MiB held")


if __name__ == "__main__":
    main()
