"""The least that the driver takes to map a model in another process. Only its calls count."""

import ctypes
import functools
import os
import socket
import time
from collections.abc import Iterable
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p

import torch

_DESCRIPTOR_HANDLE = 1
_LAZY_PEER_ACCESS = 1
_READ_WRITE = 3
_AT_ONCE = 200

# From a segment's or chunk's address to its size.
Pieces = dict[int, int]


class _IpcHandle(ctypes.Structure):
    _fields_ = (("bytes", ctypes.c_ubyte * 64),)


@functools.cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


class _Clock:
    def __init__(self) -> None:
        self.seconds = 0.0

    def call(self, name: str, *arguments: object) -> None:
        function = getattr(_driver(), name)
        start = time.perf_counter()
        status = function(*arguments)
        self.seconds += time.perf_counter() - start
        if status != 0:
            raise RuntimeError(f"{name} has failed with {status}")


def find_pieces(tensors: Iterable[torch.Tensor]) -> Pieces:
    pieces, base, size = {}, c_uint64(), c_size_t()
    for tensor in tensors:
        address = tensor.data_ptr()
        while address < tensor.data_ptr() + tensor.nbytes:
            _Clock().call("cuMemGetAddressRange_v2", byref(base), byref(size), c_uint64(address))
            pieces[base.value] = size.value
            address = base.value + size.value
    return dict(sorted(pieces.items()))


def export_legacy(pieces: Pieces) -> tuple[list[bytes], float]:
    clock, handle, handles = _Clock(), _IpcHandle(), []
    for address in pieces:
        clock.call("cuIpcGetMemHandle", byref(handle), c_uint64(address))
        handles.append(bytes(handle))
    return handles, clock.seconds


def open_legacy(handles: list[bytes]) -> float:
    clock, addresses = _Clock(), [c_uint64() for _ in handles]
    for handle, address in zip(handles, addresses, strict=True):
        clock.call(
            "cuIpcOpenMemHandle_v2",
            byref(address),
            _IpcHandle.from_buffer_copy(handle),
            _LAZY_PEER_ACCESS,
        )
    for address in addresses:
        _Clock().call("cuIpcCloseMemHandle", address)
    return clock.seconds


def export_chunks(pieces: Pieces, link: socket.socket) -> float:
    clock, handle, descriptor = _Clock(), c_uint64(), c_int()
    addresses = list(pieces)
    for first in range(0, len(addresses), _AT_ONCE):
        descriptors = []
        for address in addresses[first : first + _AT_ONCE]:
            clock.call("cuMemRetainAllocationHandle", byref(handle), c_void_p(address))
            clock.call(
                "cuMemExportToShareableHandle",
                byref(descriptor),
                handle,
                _DESCRIPTOR_HANDLE,
                c_uint64(),
            )
            clock.call("cuMemRelease", handle)
            descriptors.append(descriptor.value)
        socket.send_fds(link, [b"."], descriptors)
        for sent in descriptors:
            os.close(sent)
        # The two take turns, as they must with an envelope.
        link.recv(1)
    return clock.seconds


def open_chunks(sizes: list[int], link: socket.socket) -> float:
    clock, base, total = _Clock(), c_uint64(), c_size_t(sum(sizes))
    clock.call("cuMemAddressReserve", byref(base), total, c_size_t(), c_uint64(), c_uint64())
    mapped: list[tuple[c_uint64, c_size_t, c_uint64]] = []
    address = base.value
    while len(mapped) < len(sizes):
        for descriptor in socket.recv_fds(link, 1, _AT_ONCE)[1]:
            chunk = c_uint64(address), c_size_t(sizes[len(mapped)]), c_uint64()
            clock.call(
                "cuMemImportFromShareableHandle",
                byref(chunk[2]),
                c_void_p(descriptor),
                _DESCRIPTOR_HANDLE,
            )
            clock.call("cuMemMap", chunk[0], chunk[1], c_size_t(), chunk[2], c_uint64())
            os.close(descriptor)
            mapped.append(chunk)
            address += chunk[1].value
        link.send(b".")
    on_this_gpu = (c_int * 3)(1, torch.cuda.current_device(), _READ_WRITE)
    clock.call("cuMemSetAccess", base, total, on_this_gpu, c_size_t(1))
    for start, size, handle in mapped:
        _Clock().call("cuMemUnmap", start, size)
        _Clock().call("cuMemRelease", handle)
    _Clock().call("cuMemAddressFree", base, total)
    return clock.seconds
