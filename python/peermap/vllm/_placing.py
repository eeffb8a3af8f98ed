"""Where a model's parameters lie while vLLM builds it."""

import collections
import contextlib
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

import peermap.torch
from peermap import _native
from peermap.torch._tensors import own_name

# Smaller parameters are copied together into one allocation when they are published.
_LEAST_OWN_BYTES = 2 << 20
# By name, since Transformers replaces the functions of torch.nn.init while it builds a model.
_RANDOM_FILLS = {"normal_", "uniform_", "kaiming_uniform_"}


def synchronize(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def _bytes_of(tensor: torch.Tensor) -> torch.Tensor:
    return torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())


def _move(tensor: torch.Tensor, storage: torch.UntypedStorage) -> None:
    """The tensor keeps its layout, and all who refer to it see the new storage."""
    layout = tensor.storage_offset(), tensor.shape, tensor.stride()
    tensor.data = torch.empty(0, dtype=tensor.dtype, device=tensor.device).set_(storage, *layout)


def make_publishable(tensor: torch.Tensor) -> bool:
    """Moves a large tensor to memory that is published without a copy. Returns whether it did."""
    size = 0 if tensor.is_meta else tensor.untyped_storage().nbytes()
    if size < _LEAST_OWN_BYTES or _native.holds(tensor.data_ptr()):
        return False
    device = tensor.device
    place = "host" if tensor.is_cpu else own_name(device)
    memory = peermap.torch.default_client().empty(size, "uint8", place)
    moved = torch.utils.dlpack.from_dlpack(memory)
    # Unlike PyTorch's allocator, a free of this memory does not wait for the kernels that use it.
    waiting = weakref.finalize(moved.untyped_storage(), lambda _kept: synchronize(device), memory)
    waiting.atexit = False  # type: ignore[misc]
    _move(tensor, moved.copy_(_bytes_of(tensor)).untyped_storage())
    return True


def replace_data(parameter: torch.Tensor, data: torch.Tensor) -> None:
    """Unlike `.data =`, this works to and from meta. Layers may have kept the parameter object."""
    torch._C._swap_tensor_impl(parameter, data.detach())


def make_hollow(parameter: torch.Tensor) -> None:
    if not parameter.is_meta:
        replace_data(parameter, torch.empty_like(parameter.data, device="meta"))


class StayHollow(TorchFunctionMode):
    """Lets a model move its hollow parameters to a device while it is built, as some do."""

    def __torch_function__(
        self, function: Any, types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        options = options or {}
        if function is torch.Tensor.to and arguments[0].is_meta:
            target = {key: one for key, one in options.items() if key != "copy"}
            return arguments[0].to(dtype=torch._C._nn._parse_to(*arguments[1:], **target)[1])
        if getattr(function, "__name__", None) in _RANDOM_FILLS:
            # A hollow tensor has no values, and filling one is slow.
            tensor = arguments[0] if arguments else options["tensor"]
            if tensor.is_meta:
                return tensor
        return function(*arguments, **options)


@contextlib.contextmanager
def for_each_new_parameter(change: Callable[[torch.Tensor], object]) -> Iterator[None]:
    def hook(_module: torch.nn.Module, _name: str, parameter: torch.Tensor) -> None:
        change(parameter)

    with torch.nn.modules.module.register_module_parameter_registration_hook(hook):
        yield


class CopyOnWrite(TorchDispatchMode):
    """Gives shared parameters private storage just before an operation writes to them."""

    def __init__(self, shared: Iterable[torch.Tensor]) -> None:
        super().__init__()
        self._shared = collections.defaultdict(list)
        for tensor in shared:
            self._shared[tensor.untyped_storage().data_ptr()].append(tensor)
        self._copies: dict[int, torch.UntypedStorage] = {}

    def _prepare(self, target: torch.Tensor) -> None:
        address = target.untyped_storage().data_ptr()
        if address not in self._shared:
            return
        if address not in self._copies:
            self._copies[address] = _bytes_of(target).clone().untyped_storage()
        for tensor in (target, *self._shared[address]):
            _move(tensor, self._copies[address])

    def __torch_dispatch__(
        self, function: Any, types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        options = options or {}
        for index, formal in enumerate(function._schema.arguments):
            if formal.alias_info is not None and formal.alias_info.is_write:
                given = arguments[index] if index < len(arguments) else options.get(formal.name)
                for target in torch.utils._pytree.tree_leaves(given):
                    if isinstance(target, torch.Tensor):
                        self._prepare(target)
        return function(*arguments, **options)
