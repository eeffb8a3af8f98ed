"""Carries all of a module's state as plain tensors and a few bytes.

The bytes, called the extras, have whatever is no plain tensor of the state dict: extra state,
tensor subclasses, sparse tensors, buffers that are not persistent, and the modules' versions. Each
is a pickle whose large tensors lie among the plain ones, under keys that end in "#" and a number.
"""

import ctypes
import io
import itertools
import pickle
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from peermap._errors import Error

_PLAIN = (torch.Tensor, torch.nn.Parameter)
_ARRAY_MARKS = ("__dlpack__", "__cuda_array_interface__", "__array_interface__")
# The only globals, besides tensor classes and PyTorch's safe ones, in a stranger's pickle.
_HARMLESS = {
    "builtins": {"bytearray", "complex", "frozenset", "set"},
    "collections": {"OrderedDict"},
    "torch": {"Size", "device"},
    "torch._tensor": {"_rebuild_from_type_v2"},
    "torch._utils": {"_rebuild_parameter", "_rebuild_sparse_tensor", "_rebuild_wrapper_subclass"},
    "torch.serialization": {"_get_layout"},
    __name__: {"dress", "set_attributes"},
}

# Whether a tensor that no update needs to reach is copied into the extras.
ByValue = Callable[[torch.Tensor], bool]


@dataclass
class Extras:
    # The state dict's keys, if any of them is not plain.
    order: list[str] = field(default_factory=list)
    # Each entry's pickle, or the key of an earlier entry that is the same object.
    entries: dict[str, bytes | str] = field(default_factory=dict)
    # By their paths: the modules' tensors that a state dict leaves out.
    hidden: dict[str, bytes] = field(default_factory=dict)
    versions: dict[str, dict[str, Any]] = field(default_factory=dict)
    # The keys whose tensors are shards of DTensors.
    shards: list[str] = field(default_factory=list)
    # The keys of the plain tensors that only the pickles use.
    parts: list[str] = field(default_factory=list)

    def encode(self) -> bytes:
        return pickle.dumps(vars(self), 5) if any(vars(self).values()) else b""

    @classmethod
    def decode(cls, encoded: bytes) -> "Extras":
        return cls(**_Unpickler(encoded, {}, trusted=False).load()) if encoded else cls()


def is_plain(value: object) -> bool:
    return (
        isinstance(value, torch.Tensor)
        and type(value) in _PLAIN
        and value.layout == torch.strided
        and not value.is_quantized
    )


# Published pickles refer to these two functions, so they must keep their names and their module.
def dress(kind: type[torch.Tensor], data: torch.Tensor, requires_grad: bool) -> torch.Tensor:
    return torch.Tensor._make_subclass(kind, data, requires_grad)


def set_attributes(tensor: torch.Tensor, attributes: dict[str, Any]) -> None:
    tensor.__dict__.update(attributes)


def _undress(value: object) -> torch.Tensor | None:
    """The data of a tensor subclass, unless the subclass only wraps other tensors."""
    if not isinstance(value, torch.Tensor) or type(value) in _PLAIN:
        return None
    if type(value).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        return None
    with torch._C.DisableTorchFunctionSubclass():  # type: ignore[no-untyped-call]
        return torch.Tensor.as_subclass(value.detach(), torch.Tensor)


def _computes_plainly(value: object) -> bool:
    usual = (torch.Tensor.__torch_function__.__func__, torch._C._disabled_torch_function_impl)  # type: ignore[attr-defined]
    function = getattr(type(value), "__torch_function__", None)
    return getattr(function, "__func__", function) in usual


class _Pickler(pickle.Pickler):
    def __init__(self, name_part: Callable[[torch.Tensor], str], by_value: ByValue) -> None:
        self.output = io.BytesIO()
        super().__init__(self.output, 5)
        self._name_part = name_part
        self._by_value = by_value

    def persistent_id(self, value: Any) -> Any:
        if not is_plain(value) or value.is_meta:
            return None
        if not self._by_value(value):
            return self._name_part(value)
        flat = value.detach().resolve_conj().resolve_neg().cpu().contiguous()
        data = ctypes.string_at(flat.data_ptr(), flat.nbytes)
        return data, value.dtype, tuple(value.shape), value.is_cuda

    def reducer_override(self, value: Any) -> Any:
        data = _undress(value)
        if data is None:
            return NotImplemented
        return (
            dress,
            (type(value), data, value.requires_grad),
            value.__dict__ or None,
            None,
            None,
            set_attributes,
        )


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, tensors: Mapping[str, torch.Tensor], *, trusted: bool) -> None:
        super().__init__(io.BytesIO(data))
        self._tensors = tensors
        self._trusted = trusted

    def persistent_load(self, part: Any) -> torch.Tensor:
        if isinstance(part, str):
            return self._tensors[part]
        data, dtype, shape, on_gpu = part
        tensor = torch.empty(shape, dtype=dtype, device="cpu")
        if tensor.nbytes != len(data):
            raise pickle.UnpicklingError("a tensor's bytes do not fit its shape")
        ctypes.memmove(tensor.data_ptr(), data, len(data))
        gpus = (one.device for one in self._tensors.values() if one.is_cuda)
        return tensor.to(next(gpus, "cuda")) if on_gpu else tensor

    def find_class(self, module: str, name: str) -> Any:
        if self._trusted or name in _HARMLESS.get(module, ()):
            return super().find_class(module, name)
        found = vars(sys.modules[module]).get(name) if module in sys.modules else None
        is_tensor_class = isinstance(found, type) and issubclass(found, torch.Tensor)
        is_safe = any(found is safe for safe in torch.serialization.get_safe_globals())
        if is_tensor_class or is_safe or isinstance(found, torch.dtype):
            return found
        raise pickle.UnpicklingError(
            f"it needs {module}.{name}; import that and pass it to "
            "torch.serialization.add_safe_globals, if you trust the sender"
        )


def _hidden_tensors(module: torch.nn.Module) -> Iterator[tuple[str, torch.Tensor]]:
    for path, part in module.named_modules(remove_duplicate=False):
        unsaved = (
            (name, part._buffers.get(name)) for name in sorted(part._non_persistent_buffers_set)
        )
        for name, value in itertools.chain(unsaved, vars(part).items()):
            if isinstance(value, torch.Tensor) and not value.is_meta and value.grad_fn is None:
                yield f"{path}.{name}" if path else name, value


class _Packer:
    def __init__(self) -> None:
        self.tensors: dict[str, Any] = {}
        self.extras = Extras()

    def dump(self, key: str, value: object, by_value: ByValue) -> bytes:
        parts: dict[str, torch.Tensor] = {}

        def name_part(part: torch.Tensor) -> str:
            name = f"{key}#{len(parts)}"
            parts[name] = part
            return name

        pickler = _Pickler(name_part, by_value)
        try:
            pickler.dump(value)
        except (pickle.PicklingError, TypeError, AttributeError, RuntimeError) as error:
            raise Error("UNSUPPORTED", f"cannot share {key!r}: {error}") from error
        self.tensors |= parts
        self.extras.parts += parts
        return pickler.output.getvalue()

    def add_entry(self, key: str, value: object, by_value: ByValue) -> None:
        # An update must be able to reach a tensor's parts.
        copied = (lambda _: False) if isinstance(value, torch.Tensor) else by_value
        data = _undress(value) if _computes_plainly(value) else None
        try:
            self.extras.entries[key] = self.dump(key, value, copied)
        except Error:
            if data is None:
                raise
        # Such a subclass computes the same without its class, which the receiver may lack.
        if data is not None:
            self.tensors[key] = (
                torch.nn.Parameter(data, value.requires_grad)
                if isinstance(value, torch.nn.Parameter)
                else data
            )


def pack(state: Any, by_value: ByValue) -> tuple[Mapping[str, Any], Extras]:
    """Splits a module or a state dict."""
    is_module = isinstance(state, torch.nn.Module)
    entries = state.state_dict(keep_vars=True) if is_module else state
    if not hasattr(entries, "items"):
        raise TypeError(f"the tensors must be a mapping, not {type(entries).__name__}")
    packer = _Packer()
    extras = packer.extras
    distributed = sys.modules.get("torch.distributed.tensor")
    seen: dict[int, str] = {}
    for key, value in entries.items():
        is_array = not isinstance(value, torch.Tensor) and any(
            hasattr(value, mark) for mark in _ARRAY_MARKS
        )
        if is_array or is_plain(value):
            packer.tensors[key] = value
        elif distributed and isinstance(value, distributed.DTensor):
            packer.tensors[key] = value.detach().to_local()
            extras.shards.append(key)
        elif isinstance(value, torch.Tensor) and id(value) in seen:
            extras.entries[key] = seen[id(value)]
        else:
            packer.add_entry(key, value, by_value)
            seen[id(value)] = key
    if extras.entries:
        extras.order = list(entries)
    for path, version in getattr(entries, "_metadata", {}).items():
        if version != {"version": 1}:
            extras.versions[path] = version
    for path, tensor in _hidden_tensors(state) if is_module else ():
        extras.hidden[path] = packer.dump(path, tensor.detach(), by_value)
    return packer.tensors, extras


def unpack(
    tensors: dict[str, torch.Tensor], extras: Extras, *, trusted: bool
) -> tuple[dict[str, Any], dict[str, torch.Tensor]]:
    """Returns the state dict, and the hidden tensors by their paths."""

    def load(key: str, data: bytes) -> Any:
        try:
            return _Unpickler(data, tensors, trusted=trusted).load()
        except (pickle.UnpicklingError, ImportError, AttributeError) as error:
            if key in tensors:
                return tensors[key]
            raise Error("UNSUPPORTED", f"cannot rebuild {key!r}: {error}") from error
        finally:
            # PyTorch keeps each sparse tensor that it has rebuilt until this call.
            torch._utils._validate_loaded_sparse_tensors()  # type: ignore[no-untyped-call]

    parts = set(extras.parts)
    entries: dict[str, Any] = {}
    for key in extras.order or (key for key in tensors if key not in parts):
        data = extras.entries.get(key)
        if data is None:
            entries[key] = tensors[key]
        else:
            entries[key] = entries[data] if isinstance(data, str) else load(key, data)
    return entries, {path: load(path, data) for path, data in extras.hidden.items()}
