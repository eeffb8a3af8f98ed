"""mpi4py_suite.py FOLDER host|gpu|cupy ARGUMENT...: runs the tests of mpi4py's source package.

With `gpu`, their NumPy arrays lie in the fake GPU's memory, which is opened to the CPU so that the
tests can read and write them. With `cupy`, they also use CuPy's arrays, on a real GPU.
"""

import ctypes
import math
import runpy
import sys
from pathlib import Path

import numpy

ARENA = 192 << 20
SYS_MREMAP = 25
MREMAP_TO_FIXED_ADDRESS = 3


def allocate_arena():
    cuda = ctypes.CDLL("libcuda.so.1")
    context, address = ctypes.c_void_p(), ctypes.c_void_p()
    assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    assert cuda.cuCtxSetCurrent(context) == 0
    assert cuda.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(ARENA)) == 0
    # The fake keeps the bytes in a shared mapping of its own. This maps them a second time.
    for line in Path("/proc/self/maps").read_text().splitlines():
        start, end = (int(bound, 16) for bound in line.split()[0].split("-"))
        if line.split()[1] == "rw-s" and 0 <= end - start - ARENA < 1 << 20:
            break
    arguments = (SYS_MREMAP, end - ARENA, 0, ARENA, MREMAP_TO_FIXED_ADDRESS, address.value)
    assert ctypes.CDLL(None).syscall(*map(ctypes.c_long, arguments)) != -1
    return numpy.frombuffer((ctypes.c_char * ARENA).from_address(address.value), "B")


class GpuNumpy:
    """NumPy, with a `zeros` that goes round the arena."""

    def __init__(self):
        self.arena = allocate_arena()
        self.used = 0

    def __getattr__(self, name):
        return getattr(numpy, name)

    def zeros(self, shape, typecode="d"):
        size = math.prod(numpy.atleast_1d(shape).astype(int)) * numpy.dtype(typecode).itemsize
        start = self.used if self.used + size < ARENA else 0
        self.used = start + size // 64 * 64 + 64
        self.arena[start : start + size] = 0
        return self.arena[start : start + size].view(typecode).reshape(shape)


def wrap_numbers(kind):
    """The tests fill unsigned arrays with -1. They convert that for NumPy, but not for CuPy 14."""
    plain = kind.__init__

    def converting(self, value, typecode, shape=None, readonly=False):
        if isinstance(value, int | list | range):
            value = numpy.asarray(value).astype(typecode).tolist()
        plain(self, value, typecode, shape, readonly)

    kind.__init__ = converting


def synchronize_before(module, name):
    """These tests pass an array to MPI while their own copy to it may still be queued."""
    plain = getattr(module, name)

    def waiting(*arguments):
        module.cupy.cuda.get_current_stream().synchronize()
        plain(*arguments)

    setattr(module, name, waiting)


folder, place = sys.argv.pop(1), sys.argv.pop(1)
sys.path.insert(0, folder)
if place == "gpu":
    import arrayimpl

    arrayimpl.numpy = GpuNumpy()
    arrayimpl.ArrayBackends[:] = [arrayimpl.ArrayNumPy]
if place == "cupy":
    # main.py hides Numba in the same way, but only after this import.
    sys.modules["numba"] = None
    import arrayimpl
    import test_msgspec

    wrap_numbers(arrayimpl.GPUArrayCuPy)
    for helper in ("Sendrecv", "Alltoallv", "Alltoallw"):
        synchronize_before(test_msgspec, helper)
    sys.argv.append("--cupy")
runpy.run_path(f"{folder}/main.py", run_name="__main__")
