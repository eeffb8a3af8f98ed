"""Sends small CPU storages as PyTorch does, but passes the file descriptor faster.

The storage moves into PyTorch's own shared memory, and so behaves as usual. With PyTorch, the
receiver then asks the sender for the file descriptor, which takes a millisecond. Here the receiver
opens the descriptor through /proc instead, and asks only if it cannot see the sender there. A
one-byte loan, called the receipt, tells the sender when it may release the storage.

If the sender has released the storage or exited, PyTorch's receiver fails. This receiver gets the
storage from another process that has it, or else uses the copy of the bytes in the message.
"""

import ctypes
import os
import weakref
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing import reduction, resource_sharer
from pathlib import Path
from typing import Any

import torch
from torch.multiprocessing import reductions

from peermap import _native
from peermap._errors import Error, best_effort
from peermap._memory import Buffer
from peermap.torch._connection import default_client

_LARGEST = 64 << 10

_byte: Buffer | None = None
# The thread of multiprocessing that hands out file descriptors.
_sharer: Any = vars(resource_sharer)["_resource_sharer"]


def _forget_byte() -> None:
    global _byte  # noqa: PLW0603
    _byte = None


os.register_at_fork(after_in_child=_forget_byte)


class _Receipt:
    """Keeps the storage's file descriptor open. peermap keeps the receipt alive while lent."""

    def __init__(self, storage: torch.UntypedStorage) -> None:
        global _byte  # noqa: PLW0603
        if _byte is None:
            _byte = default_client().alloc(1, "host")
        self._storage = storage
        self.__array_interface__ = {"data": (_byte.address, False), "shape": (1,), "typestr": "|u1"}


def _identify(status: os.stat_result) -> tuple[int, int]:
    """Returns a file's identity in the form that keys PyTorch's cache of shared storages."""
    return status.st_ino, status.st_dev


def offer(storage: torch.UntypedStorage, take_within: float | None) -> dict[str, Any] | None:
    """The arguments of `rebuild`, or None if the storage is left to PyTorch."""
    if (
        storage.device.type != "cpu"
        or not 0 < storage.nbytes() <= _LARGEST
        or torch.multiprocessing.get_sharing_strategy() != "file_descriptor"  # type: ignore[no-untyped-call]
        # Otherwise the process has closed its descriptors to others, as after a change of user.
        or os.stat("/proc/self/fd").st_uid != os.geteuid()
    ):
        return None
    receipt = None
    with best_effort():
        keeper = _Receipt(storage)
        receipt = default_client().share(keeper, take_within=take_within, timeout=1)
    if receipt is None:
        return None
    was_shared = storage.is_shared()
    descriptor, size = storage._share_fd_cpu_()
    address, key = _sharer.register(
        lambda connection, pid: reduction.send_handle(connection, descriptor, pid), lambda: None
    )
    weakref.finalize(keeper, _sharer._cache.pop, key, None)
    identity = _identify(os.fstat(descriptor))
    reductions.shared_cache[identity] = reductions.StorageWeakRef(storage)  # type: ignore[no-untyped-call]
    return {
        "path": f"/proc/{os.readlink('/proc/self')}/fd/{descriptor}",
        "identity": identity,
        "contents": ctypes.string_at(storage.data_ptr(), size),
        "receipt": receipt,
        "sharer": (address, key),
        "was_shared": was_shared,
    }


@dataclass
class _Opened:
    """Wraps a file descriptor in the interface that PyTorch's `rebuild_storage_fd` expects."""

    descriptor: int

    def detach(self) -> int:
        return self.descriptor


def _open(path: str, identity: tuple[int, int]) -> int | None:
    """Opens `path` only if it is still the same file. Descriptor numbers can be reused."""
    try:
        if _identify(os.stat(path)) != identity:
            return None
        descriptor = os.open(path, os.O_RDWR)
    except (FileNotFoundError, PermissionError, ProcessLookupError):
        return None
    if _identify(os.fstat(descriptor)) == identity:
        return descriptor
    os.close(descriptor)
    return None


def _ask(sharer: tuple[str, int]) -> int | None:
    """Gets the descriptor in PyTorch's way. Returns None if the sender has exited."""
    with (
        suppress(FileNotFoundError, ConnectionError, EOFError),
        _sharer.get_connection(sharer) as connection,
    ):
        return reduction.recv_handle(connection)
    return None


def _find_elsewhere(identity: tuple[int, int]) -> int | None:
    """Every process that has one of PyTorch's shared storages keeps a descriptor of it."""
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if b" %d " % identity[0] not in (process / "maps").read_bytes():
                continue
            for path in (process / "fd").iterdir():
                if (descriptor := _open(str(path), identity)) is not None:
                    return descriptor
    return None


def rebuild(
    *,
    path: str,
    identity: tuple[int, int],
    contents: bytes,
    receipt: bytes,
    sharer: tuple[str, int],
    was_shared: bool,
) -> Any:
    # The sender keeps the storage for as long as this function keeps the receipt.
    try:
        _kept = _native.receive(
            default_client()._native, receipt, False, _native.ARRAYS, None, False, 1
        )
        released = False
    except Error as error:
        # That code is the alarm for another tensor, whose sender has died before writing it.
        if error.code == "PEER_LOST":
            raise
        released = error.code == "STALE"
    descriptor = _open(path, identity)
    if descriptor is None and not released:
        descriptor = _ask(sharer)
    if descriptor is None:
        storage = reductions.storage_from_cache(torch.UntypedStorage, identity)  # type: ignore[no-untyped-call]
        if storage is not None:
            return storage
        descriptor = _find_elsewhere(identity) if was_shared else None
    if descriptor is not None:
        return reductions.rebuild_storage_fd(  # type: ignore[no-untyped-call]
            torch.UntypedStorage, _Opened(descriptor), len(contents)
        )
    storage = torch.UntypedStorage._new_using_fd_cpu(len(contents))
    ctypes.memmove(storage.data_ptr(), contents, len(contents))
    return storage
