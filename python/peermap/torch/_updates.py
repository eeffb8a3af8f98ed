"""Updating a published state dict in place, and knowing how much of it has been written."""

import contextlib
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from peermap._client import Client
from peermap._errors import Error
from peermap._names import Attachment, Update
from peermap.torch._connection import default_client
from peermap.torch._extras import is_plain, pack
from peermap.torch._state_dicts import AttachedStateDict, current_gpu, is_small

# Tensors with the same extent are the same elements of the same memory.
_Extent = tuple[int, torch.dtype, tuple[int, ...], tuple[int, ...]]
_OVERWRITING = (torch.Tensor.copy_, torch.Tensor.fill_, torch.Tensor.zero_)


def _extent_of(tensor: torch.Tensor) -> _Extent:
    return tensor.data_ptr(), tensor.dtype, tuple(tensor.shape), tensor.stride()


def _exposing(name: str) -> Callable[..., Any]:
    """Wraps the dict method `name`, which exposes tensors, so that the exposure is recorded."""

    def method(self: "UpdatedStateDict", *arguments: Any) -> Any:
        self._exposed = True
        return getattr(dict, name)(self, *arguments)

    return method


class UpdatedStateDict(AttachedStateDict):
    """Assigning to a key, or `update`, copies into the name's memory."""

    def __init__(self, attachment: Attachment) -> None:
        super().__init__(attachment, guarded=True, writable=True)
        # No state dict reaches the modules' hidden tensors, so an update cannot mix them.
        hidden = tuple(f"{path}#" for path in self._extras.hidden)
        self._tensors = {
            key: one for key, one in self._tensors.items() if not key.startswith(hidden)
        }
        # Whether any tensor may have been written. PyTorch cannot tell, because writes through
        # `data` or by the caller's own kernels leave no trace. So any tensor that was handed out
        # counts as written.
        self._exposed = False

    @property
    def attachment(self) -> Attachment:
        self._exposed = True
        return self._attachment

    @attachment.setter
    def attachment(self, attachment: Attachment) -> None:
        self._attachment = attachment

    def __getitem__(self, key: str) -> torch.Tensor:
        tensor: torch.Tensor = super().__getitem__(key)
        self._exposed = True
        return tensor

    def __iter__(self) -> Iterator[str]:
        # Overriding this method makes dict(state) and **state go through __getitem__.
        return super().__iter__()

    def __setitem__(self, key: str, value: torch.Tensor) -> None:
        self.update({key: value})

    def _with_own_keys(self, entries: dict[str, Any]) -> dict[str, Any]:
        """A checkpoint has tied weights under one key, and may lack its model's prefix."""
        if len(entries) > 1 and self.keys().isdisjoint(entries):
            for key in entries:
                head, _, rest = key.partition(".")
                if rest in self:
                    entries = {old.removeprefix(f"{head}."): one for old, one in entries.items()}
                    break
        known = {key: one for key, one in entries.items() if key in self}
        if unknown := entries.keys() - known.keys():
            tied = {_extent_of(one) for one in known.values() if is_plain(one) and one.data_ptr()}
            for key in unknown:
                if not is_plain(entries[key]) or _extent_of(entries[key]) not in tied:
                    raise KeyError(key)
        return known

    def update(self, *others: Any, **named: torch.Tensor) -> None:
        entries = self._with_own_keys(dict(*others, **named))
        given, extras = pack(entries, is_small)
        for key, pickled in extras.entries.items():
            if key not in self._extras.entries and key not in given:
                raise TypeError(f"{key} must be given a tensor, not {type(entries[key]).__name__}")
            if (
                key not in given
                and isinstance(pickled, bytes)
                and pickled != self._extras.entries[key]
            ):
                raise ValueError(f"{key} differs in more than its tensors; publish the name anew")
        # A tensor of a subclass may have been given in the place of a plain one, or the other way.
        given = {key: one for key, one in given.items() if key in self._tensors or key in entries}
        for key, value in given.items():
            if not isinstance(value, torch.Tensor):
                raise TypeError(f"{key} must be given a tensor, not {type(value).__name__}")
            if key not in self._tensors:
                raise TypeError(f"{key} was published as another kind of object")
            if value.shape != (shape := self._tensors[key].shape):
                raise ValueError(f"{key} has the shape {shape}, not {value.shape}")
        for key, value in given.items():
            self._exposed = True
            if value is not self._tensors[key]:
                self._tensors[key].copy_(value)

    def __ior__(self, other: Any) -> "UpdatedStateDict":  # type: ignore[override,misc]
        self.update(other)
        return self


for _name in "get items values pop popitem setdefault copy __or__ __ror__".split():  # noqa: SIM905
    setattr(UpdatedStateDict, _name, _exposing(_name))


def _tensors_in(value: object) -> Iterator[torch.Tensor]:
    """The plain, dense tensors in a call's arguments or result."""
    if isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _tensors_in(item)
    elif (
        isinstance(value, torch.Tensor)
        and type(value) in (torch.Tensor, torch.nn.Parameter)
        and value.layout == torch.strided
    ):
        yield value


def _arguments_read(function: Any, arguments: Any) -> Any:
    """Leaves out the arguments of which the function uses only the shape, dtype or device."""
    name = getattr(function, "__name__", "")
    if function in _OVERWRITING or name.endswith("_like") or name.startswith("new_"):
        return arguments[1:]
    return arguments[:1] if name == "to" or name.endswith("_as") else arguments


class _Overwrites(TorchFunctionMode):
    """Notes which tensors have been replaced by values that do not derive from mixed bytes."""

    def __init__(self, tensors: dict[str, torch.Tensor]) -> None:
        super().__init__()
        filled = [one for one in tensors.values() if one.numel()]
        self._extents = {_extent_of(one) for one in filled}
        self._storages = {one.untyped_storage().data_ptr() for one in filled}
        self._written: set[_Extent] = set()
        # Other storages, whose values were computed from mixed bytes.
        self._derived: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()

    @property
    def whole(self) -> bool:
        return self._extents <= self._written

    def _is_own(self, tensor: torch.Tensor) -> bool:
        return tensor.untyped_storage().data_ptr() in self._storages

    def _is_mixed(self, tensor: torch.Tensor) -> bool:
        if self._is_own(tensor):
            return _extent_of(tensor) not in self._written
        return tensor.untyped_storage() in self._derived

    def __torch_function__(
        self, function: Any, types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        result = function(*arguments, **(options or {}))
        read = _tensors_in((_arguments_read(function, arguments), options))
        mixed = any(map(self._is_mixed, read))
        changed = arguments[0] if function is torch.Tensor.__setitem__ else result
        for tensor in _tensors_in(changed):
            if not self._is_own(tensor):
                if mixed:
                    self._derived.add(tensor.untyped_storage())
            elif mixed:
                self._written.discard(_extent_of(tensor))
            elif function in _OVERWRITING:
                self._written.add(_extent_of(tensor))
        return result


@contextlib.contextmanager
def update_state_dict(
    name: str,
    *,
    whole: bool = False,
    coordinated: bool = False,
    client: Client | None = None,
    timeout: float | None = None,
) -> Iterator[AttachedStateDict]:
    """Yields a name's tensors for writing in place, and commits when the block's GPU work ends.

    Assigning to a key, or calling `update`, copies into the name's memory and casts to its dtype.
    The block first waits for the readers' guards; see `Client.update` for `coordinated`. The name
    is torn if the process dies, or if the block raises after it has accessed or written a tensor.

    To repair a torn name, assign every tensor or overwrite it with `copy_`, `fill_` or `zero_`,
    with values that were not computed from the torn ones. Otherwise the name stays torn, and the
    block raises PEER_LOST at its end. Pass `whole` if the block writes all the tensors in another
    way.
    """
    client = client or default_client()

    def attach(update: Update | None = None) -> UpdatedStateDict:
        return UpdatedStateDict(
            client.attach(
                name,
                writable=True,
                unready=True,
                guarded=True,
                update=update,
                device=current_gpu(),
                timeout=timeout,
            )
        )

    state = attach()
    # Another update may leave the name torn while this update waits for its turn.
    may_be_torn = state._attachment.info.state != "ready"
    with (
        client.update(name, coordinated=coordinated, timeout=timeout) as update,
        contextlib.ExitStack() as modes,
    ):
        try:
            if state._attachment.info.state == "absent":
                # The name was published again while this update waited for its turn.
                state = attach(update)
            addresses = {key: tensor.data_ptr() for key, tensor in state._tensors.items()}
            overwrites = _Overwrites(state._tensors)
            modes.enter_context(torch.no_grad())
            if may_be_torn and not whole:
                modes.enter_context(overwrites)
            yield state
        except BaseException:
            if not state._exposed:
                update.cancel()
            raise
        plain = {key: one for key, one in state.items() if key not in state._extras.entries}
        for key, tensor in plain.items():
            if tensor.data_ptr() != addresses.get(key):
                raise Error(
                    "INVALID_ARGUMENT",
                    f"{key!r} no longer lies in the name's memory, so what was written to it is "
                    "not there; write in place, as with copy_",
                )
        for device in {tensor.device for tensor in state._tensors.values() if tensor.is_cuda}:
            torch.cuda.synchronize(device)
        update.whole = whole or overwrites.whole
