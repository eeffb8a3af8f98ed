"""What `load_state_dict` does beyond its usual work for a state dict from peermap."""

import collections
import contextlib
import copy
import functools
import weakref
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

from peermap._errors import Error
from peermap.torch._extras import Extras, is_plain, unpack
from peermap.torch._guards import Reader, guard_passes, readers_in

# The attached storages that have been given to modules. This also keeps their readers alive.
_owners: weakref.WeakKeyDictionary[torch.UntypedStorage, Reader] = weakref.WeakKeyDictionary()
_checked_optimizers: weakref.WeakSet[torch.optim.Optimizer] = weakref.WeakSet()


class ModuleState(dict[str, Any]):
    """A state dict that also has what state dicts leave out."""

    def __init__(self, tensors: dict[str, torch.Tensor], extras: bytes, *, trusted: bool) -> None:
        self._tensors = tensors
        self._extras = Extras.decode(extras)
        self._reader: Reader | None = None
        # The tensors that lie in the reader's memory.
        self._shared: list[torch.Tensor] = []
        entries, self._hidden = (
            unpack(tensors, self._extras, trusted=trusted) if extras else (tensors, {})
        )
        super().__init__(entries)

    @property
    def _metadata(self) -> dict[str, dict[str, Any]]:
        # PyTorch writes to it.
        return copy.deepcopy(self._extras.versions)

    def __reduce__(self) -> tuple[type[dict[str, Any]], tuple[dict[str, Any]]]:
        return dict, (dict(self),)


def _owner_of(tensor: Any) -> Reader | None:
    # The tensors of torch.func look plain, but have no storage.
    has_storage = is_plain(tensor) and torch._C._has_storage(tensor)
    return _owners.get(tensor.untyped_storage()) if has_storage else None


def _refuse_writes(tensors: Iterable[tuple[str, Any]], doing: str) -> None:
    for key, tensor in tensors if _owners else ():
        reader = _owner_of(tensor)
        if reader is not None and not reader.writable:
            raise Error(
                "DENIED",
                f"{doing} would write to {key}, a read-only tensor of the name {reader.name!r}; "
                "ask for `private` copies of the tensors that change, or use update_state_dict",
            )


def _before_step(optimizer: torch.optim.Optimizer, *_arguments: Any) -> None:
    if optimizer not in _checked_optimizers:
        trained = (one for group in optimizer.param_groups for one in group["params"])
        _refuse_writes(
            (("a parameter", one) for one in trained if one.grad is not None), "the optimizer"
        )
        _checked_optimizers.add(optimizer)


def _with_whole_tensors(module: torch.nn.Module, state: ModuleState) -> Mapping[str, Any]:
    """Makes the shards into DTensors wherever the module has DTensors."""
    if not state._extras.shards:
        return state
    from torch.distributed.tensor import DTensor

    targets = module.state_dict()
    whole = collections.OrderedDict(state)
    whole._metadata = state._metadata  # type: ignore[attr-defined]
    for key in state._extras.shards:
        if isinstance(like := targets.get(key), DTensor) and key in state:
            whole[key] = DTensor.from_local(
                state[key],
                like.device_mesh,
                like.placements,
                shape=like.shape,
                stride=like.stride(),
            )
    return whole


def _set_hidden(module: torch.nn.Module, state: ModuleState) -> None:
    for path, tensor in state._hidden.items():
        owner, _, name = path.rpartition(".")
        try:
            part = module.get_submodule(owner)
        except AttributeError:
            continue
        present = getattr(part, name, None)
        # Modules write to such tensors as they like, so each gets its own.
        if isinstance(present, torch.Tensor) and (
            present.is_meta
            or (name in part._non_persistent_buffers_set and present.shape == tensor.shape)
        ):
            setattr(part, name, tensor.clone())


@functools.cache
def _protect_shared_weights() -> None:
    register_optimizer_step_pre_hook(_before_step)
    stock = torch.nn.RNNBase.flatten_parameters

    @functools.wraps(stock)
    def flatten_parameters(self: torch.nn.RNNBase) -> None:
        # cuDNN would move the weights to a private buffer, which no update reaches.
        if not any(map(_owner_of, self._flat_weights)):
            stock(self)

    torch.nn.RNNBase.flatten_parameters = flatten_parameters  # type: ignore[method-assign]


def adopt(module: torch.nn.Module, state: ModuleState) -> None:
    """For a module that has been given the state's tensors as its own."""
    if state._reader is None:
        return _set_hidden(module, state)
    with state._reader.guard():
        _set_hidden(module, state)
    for tensor in state._shared:
        _owners[tensor.untyped_storage()] = state._reader
    _protect_shared_weights()
    return guard_passes(module, state._reader)


def _readers_of(module: torch.nn.Module) -> list[Reader]:
    """It looks no further than a part that has guards, so that `guard` is quick."""
    if readers := readers_in(vars(module).get("forward")):
        return readers
    found = (reader for part in module.children() for reader in _readers_of(part))
    return list(dict.fromkeys(found))


def names_of(module: torch.nn.Module) -> list[str]:
    """The names whose tensors the module has been given."""
    return [reader.name for reader in _readers_of(module)]


def guard(module: torch.nn.Module, timeout: float | None = None) -> contextlib.ExitStack:
    """A `with` block that keeps updates and sleeps away from the module's shared weights.

    Each forward pass has a guard anyway. Use this one round several passes that must see the same
    weights, round compiled code and the replay of a CUDA graph, and round any direct use of the
    weights. It lasts until the block's work on the current stream has ended.
    """
    with contextlib.ExitStack() as guards:
        for reader in _readers_of(module):
            guards.enter_context(reader.guard_explicitly(timeout))
        return guards.pop_all()


def _watch_loads() -> None:
    """PyTorch has no hook that sees both the module and the state dict that it was given."""
    stock = torch.nn.Module.load_state_dict

    @functools.wraps(stock)
    def load_state_dict(
        self: torch.nn.Module, state_dict: Any, strict: bool = True, assign: bool = False
    ) -> Any:
        if not assign and _owners:
            own = self.state_dict(keep_vars=True).items()
            _refuse_writes(((key, one) for key, one in own if key in state_dict), "load_state_dict")
        if not isinstance(state_dict, ModuleState):
            return stock(self, state_dict, strict, assign)
        given = _with_whole_tensors(self, state_dict)
        if assign:
            result = stock(self, given, strict, assign)
            adopt(self, state_dict)
            return result
        if state_dict._reader is None:
            return stock(self, given, strict, assign)
        with state_dict._reader.guard():
            return stock(self, given, strict, assign)

    torch.nn.Module.load_state_dict = load_state_dict  # type: ignore[method-assign]


# In `module.load_state_dict(attach_state_dict(name))`, Python looks up the method first.
_watch_loads()
