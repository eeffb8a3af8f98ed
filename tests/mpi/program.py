"""An mpi4py program. Its buffers are on the fake GPU if it has an argument."""

import ctypes
import sys

import numpy
from mpi4py import MPI


class GpuArray:
    def __init__(self, values):
        self.host = numpy.array(values)
        self.address = ctypes.c_uint64()
        assert cuda.cuMemAlloc_v2(ctypes.byref(self.address), self.host.nbytes) == 0
        self.copy(self.address.value, self.host.ctypes.data)
        interface = self.host.__array_interface__
        self.__cuda_array_interface__ = {**interface, "data": (self.address.value, False)}

    def copy(self, to, source):
        assert cuda.cuMemcpy(*map(ctypes.c_uint64, (to, source, self.host.nbytes))) == 0

    def tolist(self):
        self.copy(self.host.ctypes.data, self.address.value)
        return self.host.tolist()


array = numpy.array
if sys.argv[1:]:
    array = GpuArray
    cuda = ctypes.CDLL("libcuda.so.1")
    context = ctypes.c_void_p()
    assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    assert cuda.cuCtxSetCurrent(context) == 0

world = MPI.COMM_WORLD
other = 1 - world.rank
got = array([0.0, 0.0])
request = world.Irecv(got, other)
world.Send(array([world.rank, 5.0]), other)
request.Wait()
assert got.tolist() == [other, 5]
world.Allreduce(MPI.IN_PLACE, got)
assert got.tolist() == [1, 10]
world.Allgatherv(array([world.rank + 0.5]), (got, [1, 1]))
assert got.tolist() == [0.5, 1.5]
assert world.sendrecv({"rank": world.rank}, other) == {"rank": other}
print("PASSED")
