"""Pickles a message's tensors as envelopes.

Such a pickle refers to only one peermap function, `rebuild_tensor`, so an unpickler with an
allowlist of functions needs only one more entry.
"""

import pickle
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
from torch.multiprocessing import reductions

from peermap import _native, _unwritten
from peermap._common import DEFAULT_TIMEOUT, DeviceLike
from peermap._errors import best_effort
from peermap.torch import _queues, _small_storages
from peermap.torch._connection import default_client
from peermap.torch._sender import Sender, is_ours
from peermap.torch._tensors import own_name

Reduced = tuple[Callable[..., Any], tuple[Any, ...]]

sender = Sender()

_Tensor, _Parameter, _Storage = torch.Tensor, torch.nn.Parameter, torch.UntypedStorage
_KINDS = (_Tensor, _Parameter)
_CONTAINERS = (list, tuple, dict)
_stock_reduce: Callable[[torch.Tensor], Reduced] = reductions.reduce_tensor
_stock_reduce_storage: Callable[[torch.UntypedStorage], Reduced] = reductions.reduce_storage
_stock_dump = ForkingPickler.dump
stock_dumps = vars(ForkingPickler)["dumps"]
_REDUCERS: dict[type, object] = vars(ForkingPickler)["_extra_reducers"]
# The pickle of a call of `rebuild_tensor`, before and after the length and bytes of its envelope.
_BEFORE = b"%b\x03%bpeermap.torch\nrebuild_tensor\n%b" % (
    pickle.PROTO,
    pickle.GLOBAL,
    pickle.BINBYTES,
)
_AFTER = pickle.TUPLE1 + pickle.REDUCE + pickle.STOP


def reduce_tensor(tensor: torch.Tensor) -> Reduced:
    """Replaces `torch.multiprocessing.reductions.reduce_tensor`.

    Returns a function and its arguments. The function is `rebuild_tensor` if peermap can send the
    tensor, and otherwise PyTorch's own rebuild function.
    """
    envelope = sender.share(tensor) if is_ours(tensor) else None
    return _stock_reduce(tensor) if envelope is None else (rebuild_tensor, (envelope,))


def rebuild_tensor(envelope: Any, device: DeviceLike = None) -> Any:
    """Rebuilds what `reduce_tensor` or `install` has pickled.

    Tensors that shared a storage in the sender share a storage here too, even if they came in
    separate messages. A message can be rebuilt repeatedly, for as long as its sender or its first
    receiver keeps the tensor.
    """
    if type(envelope) is dict:
        return _small_storages.rebuild(**envelope)
    if device is not None:
        device = own_name(device)
    client = default_client()._native
    received = _native.receive(
        client, envelope, False, _native.TORCH_REUSING, device, False, DEFAULT_TIMEOUT
    )
    return received.__getitem__ if type(received) is list else received


def _discard(envelope: bytes) -> None:
    with best_effort():
        _native.discard(default_client()._native, envelope)


def _find_tensors(message: Any) -> dict[int, torch.Tensor]:
    """Returns the tensors in nested lists, tuples and dicts, keyed by `id`."""
    found: dict[int, torch.Tensor] = {}
    waiting, seen = [message], {id(message)}
    while waiting:
        container = waiting.pop()
        items = tuple(dict.values(container) if isinstance(container, dict) else container)
        kinds = set(map(type, items))
        if not kinds.isdisjoint(_KINDS):
            pure = kinds.issubset(_KINDS)
            tensors = items if pure else [item for item in items if type(item) in _KINDS]
            found.update(zip(map(id, tensors), tensors, strict=True))
        if inner := {kind for kind in kinds if issubclass(kind, _CONTAINERS)}:
            unseen = {id(one): one for one in items if type(one) in inner and id(one) not in seen}
            seen.update(unseen)
            waiting += unseen.values()
    return found


class _Batch:
    """One envelope for many tensors. It is unpickled as a function from an index to its tensor."""

    def __init__(self, envelope: bytes) -> None:
        self.envelope = envelope
        self.pickled = False

    def __reduce__(self) -> Reduced:
        self.pickled = True
        return rebuild_tensor, (self.envelope,)

    def __call__(self, index: int) -> torch.Tensor:
        """Exists only because pickle requires the first item of a reduce value to be callable."""
        raise TypeError(f"tensor {index} of a batch exists only once that has been unpickled")


class _Message:
    """The reducers for one message. A message without a tensor is never searched."""

    # These are class attributes so that most messages, which need none of them, do not set them.
    _searched = False
    _batch: _Batch | None = None
    _found: dict[int, torch.Tensor] | None = None
    _batched: dict[int, Reduced] = {}  # noqa: RUF012

    def __init__(self, message: object, table: dict[type, Any]) -> None:
        self._message, self._table = message, table
        self._sent: list[bytes] = []
        # The reducers that it has replaced. Those that the program has chosen stay.
        self._stock: dict[type, Callable[[Any], Reduced]] = {}
        for kind in _KINDS:
            if table.get(kind) in (_stock_reduce, reduce_tensor):
                self._stock[kind], table[kind] = table[kind], self._reduce

    def has_tensors(self) -> bool:
        return self._searched

    def close(self, *, failed: bool) -> None:
        """Restores the reducers, and withdraws the envelopes that are not in a finished pickle."""
        self._table.update(self._stock)
        unused = self._sent if failed else []
        if self._batch is not None and (failed or not self._batch.pickled):
            unused.append(self._batch.envelope)
        for envelope in unused:
            _discard(envelope)

    def _share(self, tensors: torch.Tensor | list[torch.Tensor]) -> bytes | None:
        if _queues.posted:
            _queues.await_streams(self._message)
        return sender.share(tensors)

    def _reduce(self, tensor: torch.Tensor) -> Reduced:
        if batched := self._batched.get(id(tensor)):
            return batched
        if not self._searched:
            self._searched = True
            if _queues.posted:
                _queues.check_unspoilt(self._message)
            if tensor is not self._message:
                self._search()
                return self._reduce(tensor)
        envelope = self._share(tensor) if is_ours(tensor) else None
        if envelope is None:
            return self._stock[type(tensor)](tensor)
        self._sent.append(envelope)
        if tensor is not self._message:
            self._take_small_storages()
        return rebuild_tensor, (envelope,)

    def _search(self) -> None:
        if not isinstance(self._message, _CONTAINERS):
            return
        # Keep the tensors alive, so that Python cannot reuse their ids.
        self._found = _find_tensors(self._message)
        ours = [one for one in self._found.values() if type(one) in self._stock and is_ours(one)]
        if ours:
            self._take_small_storages()
        if len(ours) > 1 and (envelope := self._share(ours)):
            self._batch = batch = _Batch(envelope)
            self._batched = {id(one): (batch, (index,)) for index, one in enumerate(ours)}

    def _take_small_storages(self) -> None:
        if self._table.get(_Storage) is _stock_reduce_storage:
            self._stock[_Storage] = _stock_reduce_storage
            self._table[_Storage] = self._reduce_storage

    def _reduce_storage(self, storage: torch.UntypedStorage) -> Reduced:
        offer = _small_storages.offer(storage, sender.take_within)
        if offer is None:
            return _stock_reduce_storage(storage)
        self._sent.append(offer["receipt"])
        return rebuild_tensor, (offer,)


def dump(pickler: ForkingPickler, message: object, /) -> None:
    """Takes the place of `ForkingPickler.dump`."""
    table: Any = pickler.dispatch_table
    reducers, failed = _Message(message, table), True
    was_put, losses = id(message) in _queues.posted, _unwritten.count
    try:
        _stock_dump(pickler, message)
        if _unwritten.count != losses and reducers.has_tensors():
            raise _queues.spoilt_error()
        failed = False
    finally:
        reducers.close(failed=failed)
        if was_put:
            _queues.forget(message)


def dumps(kind: type[ForkingPickler], obj: Any, protocol: int | None = None) -> memoryview:
    """Takes the place of `ForkingPickler.dumps`.

    A message that is only a tensor needs no pickler, which costs more than sharing the tensor does.
    """
    if (
        _REDUCERS.get(type(obj)) is _stock_reduce
        and type(obj) in _KINDS
        and (kind, protocol) == (ForkingPickler, None)
        and id(obj) not in _queues.posted
        and is_ours(obj)
    ):
        losses, envelope = _unwritten.count, sender.share(obj)
        if envelope is not None:
            if _unwritten.count != losses:
                _discard(envelope)
                raise _queues.spoilt_error()
            return memoryview(
                b"".join((_BEFORE, len(envelope).to_bytes(4, "little"), envelope, _AFTER))
            )
    pickled: memoryview = stock_dumps.__func__(kind, obj, protocol)
    return pickled
