"""Has multiprocessing's queues, pipes and process arguments carry CUDA tensors as envelopes."""

import multiprocessing
import warnings
from collections import OrderedDict
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
from torch.multiprocessing import reductions

from peermap import _native
from peermap._common import DEFAULT_TIMEOUT, DeviceLike
from peermap._errors import Error
from peermap.torch import _premap
from peermap.torch._connection import default_client
from peermap.torch._premap import CONTAINERS, KINDS
from peermap.torch._tensors import own_name

Reduced = tuple[Callable[..., torch.Tensor], tuple[Any, ...]]

_stock_reduce: Callable[[torch.Tensor], Reduced] = reductions.reduce_tensor
_warn_if_has_hooks: Callable[[torch.Tensor], None] = torch.utils.hooks.warn_if_has_hooks
_has_names: Callable[[torch.Tensor], bool] = getattr(torch.Tensor, "has_names", lambda _: False)
_stock_dump = ForkingPickler.dump
# Announcing costs every send a little, and saves only a first one anything.
_FEWEST_TO_ANNOUNCE = 5
_take_within: float | None = None


def _is_on_gpu(tensor: torch.Tensor) -> bool:
    return tensor.is_cuda


def _despite_loss(call: Callable[..., Any], *arguments: object) -> Any:
    """A stream that another sender's death has released says so once, on whichever call is next.

    A queue would drop that innocent message with the error, so this warns instead.
    """
    try:
        return call(*arguments)
    except Error as error:
        if error.code != "PEER_LOST":
            raise
        result = call(*arguments)
        warnings.warn(f"peermap: {error.message}", RuntimeWarning, stacklevel=3)
        return result


def _is_ours(tensor: torch.Tensor) -> bool:
    return (
        _is_on_gpu(tensor)
        and tensor.layout is torch.strided
        and not tensor.is_nested
        # PyTorch refuses the others, in its own words.
        and tensor.is_leaf
        and not _has_names(tensor)
    )


def reduce_tensor(tensor: torch.Tensor) -> Reduced:
    """Replaces `torch.multiprocessing.reductions.reduce_tensor`: a function, and its arguments.

    For a dense CUDA tensor they are `rebuild_tensor` and an envelope, which can be rebuilt once.
    Every other tensor is left to PyTorch.
    """
    if not _is_ours(tensor):
        return _stock_reduce(tensor)
    if tensor._backward_hooks:
        _warn_if_has_hooks(tensor)
    client = default_client()._native
    envelope = _despite_loss(
        _native.share, client, tensor, False, 1, None, _take_within, False, None, DEFAULT_TIMEOUT
    )
    return rebuild_tensor, (envelope,)


_REDUCERS = dict.fromkeys(KINDS, reduce_tensor)


def rebuild_tensor(envelope: bytes, device: DeviceLike = None) -> torch.Tensor:
    """As `receive`; but tensors that shared a storage in separate envelopes do so here too."""
    client = default_client()._native
    if device is not None:
        device = own_name(device)
    tensor: torch.Tensor = _despite_loss(
        _native.receive,
        client,
        envelope,
        False,
        _native.TORCH_REUSING,
        device,
        False,
        DEFAULT_TIMEOUT,
    )
    return tensor


def _reduce_state_dict(state: OrderedDict[Any, Any]) -> tuple[Any, ...]:
    """Its tensors are pickled one by one, which costs a round trip for each new allocation."""
    reduced = tuple(state.__reduce__())
    tensors = [value for value in state.values() if type(value) in KINDS and _is_ours(value)]
    if len(tensors) < 2:
        return reduced
    return _premap.new_ordered_dict, (_premap.announce(tensors),), *reduced[2:]


def _rebuild_first(tokens: _premap.Tokens, envelope: bytes) -> torch.Tensor:
    _premap.premap(tokens)
    return rebuild_tensor(envelope)


def _dump(pickler: ForkingPickler, message: object, /) -> None:
    """Pickle asks no reducer about a list, tuple or dict, so their first tensor announces the rest.

    A message without one is never searched.
    """
    table: Any = pickler.dispatch_table
    if type(message) not in CONTAINERS or not _REDUCERS.items() <= table.items():
        return _stock_dump(pickler, message)

    def reduce_first(tensor: torch.Tensor) -> Reduced:
        if not _is_ours(tensor):
            return _stock_reduce(tensor)
        table.update(_REDUCERS)
        tensors = _premap.find_tensors(message)
        if len(tensors) < _FEWEST_TO_ANNOUNCE:
            return reduce_tensor(tensor)
        tokens = _premap.announce([one for one in tensors if _is_ours(one)])
        return _rebuild_first, (tokens, *reduce_tensor(tensor)[1])

    table.update(dict.fromkeys(KINDS, reduce_first))
    try:
        return _stock_dump(pickler, message)
    finally:
        table.update(_REDUCERS)


class _Heritage:
    """Installs peermap in a process that unpickles it, as a spawned child does its settings."""

    def __reduce__(self) -> tuple[Callable[..., "_Heritage"], tuple[float | None]]:
        return _inherit, (_take_within,)


def _inherit(take_within: float | None) -> _Heritage:
    install(take_within=take_within)
    return _Heritage()


def _settings() -> dict[str, object]:
    """What multiprocessing copies to each process that is created from now on."""
    settings: dict[str, object] = getattr(multiprocessing.current_process(), "_config", {})
    return settings


def install(*, take_within: float | None = None) -> None:
    """From now on torch.multiprocessing sends CUDA tensors through peermap.

    That holds in this process, and in those that multiprocessing creates from it afterwards. A
    tensor that nobody has received after `take_within` seconds is withdrawn. Nothing connects
    until the first one is sent.
    """
    global _take_within  # noqa: PLW0603
    if take_within is not None and not take_within >= 0:
        raise Error("INVALID_ARGUMENT", "take_within must be 0 or more seconds, or None")
    _take_within = take_within
    for kind in KINDS:
        ForkingPickler.register(kind, reduce_tensor)
    ForkingPickler.register(OrderedDict, _reduce_state_dict)
    ForkingPickler.dump = _dump  # type: ignore[method-assign, assignment]
    _settings()["peermap"] = _Heritage()


def uninstall() -> None:
    """Leaves sending to PyTorch again. What has been sent can still be received."""
    global _take_within  # noqa: PLW0603
    _take_within = None
    for kind in KINDS:
        ForkingPickler.register(kind, _stock_reduce)
    ForkingPickler.register(OrderedDict, OrderedDict.__reduce__)
    if vars(ForkingPickler).get("dump") is _dump:
        del ForkingPickler.dump
    _settings().pop("peermap", None)
