"""What the extension needs from PyTorch. It is imported when a PyTorch tensor is first seen."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from peermap import _pytorch_hooks
from peermap._errors import Error

Tensor = torch.Tensor
Parameter = torch.nn.Parameter
Storage = torch.UntypedStorage
INT8, UINT8 = torch.int8, torch.uint8
# Later releases have no named tensors.
has_names: Callable[[torch.Tensor], bool] | None = getattr(Tensor, "has_names", None)
synchronize = torch.cuda.synchronize
IS_HIP = torch.version.hip is not None

# The public equivalents of these functions take ten to eighty times as long.
from_capsule = torch._C._from_dlpack
current_stream: Callable[[int], int] | None = getattr(torch._C, "_cuda_getCurrentRawStream", None)
describe_current_stream = getattr(torch._C, "_cuda_getCurrentStream", None)
is_capturing = getattr(torch._C, "_cuda_isCurrentStreamCapturing", None)
Stream = getattr(torch._C, "_CudaStreamBase", None)

# These match the traits in native/tensors/sources.h.
_REQUIRES_GRAD, _PARAMETER, _CONJUGATE, _NEGATED = 1, 2, 4, 8

_pytorch_hooks.install()


def has_dtype(name: str) -> bool:
    return isinstance(getattr(torch, name, None), torch.dtype)


class Description(NamedTuple):
    dtype: str
    # -1 for the CPU.
    gpu: int
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


def _overrides_functions(kind: type) -> bool:
    own = kind.__mro__[: kind.__mro__.index(Tensor)]
    disabled = torch._C._disabled_torch_function_impl
    return any(vars(base).get("__torch_function__", disabled) is not disabled for base in own)


def describe(tensor: torch.Tensor) -> Description:
    dispatch: Any = type(tensor).__torch_dispatch__
    if (
        tensor.layout is not torch.strided
        or tensor.is_nested
        or not (tensor.is_cuda or tensor.is_cpu)
        # Such a subclass keeps its data elsewhere, as DTensor and FakeTensor do.
        or dispatch is not torch.Tensor.__torch_dispatch__
    ):
        raise Error(
            "UNSUPPORTED",
            f"a {type(tensor).__name__} that is sparse, nested, a wrapper of others, or on neither "
            "a GPU nor the CPU has no one block of memory; share its dense parts",
        )
    if tensor.is_quantized or tensor._is_zerotensor() or (has_names and has_names(tensor)):
        raise Error(
            "UNSUPPORTED",
            "an envelope has no place for a tensor's quantization or dimension names, nor for "
            "zeros without memory; share a plain tensor",
        )
    if not isinstance(tensor, Parameter) and _overrides_functions(type(tensor)):
        raise Error(
            "UNSUPPORTED",
            f"a {type(tensor).__name__} would arrive as a plain tensor, which behaves differently; "
            "share its as_subclass(torch.Tensor) if that is meant",
        )
    dtype = str(tensor.dtype).removeprefix("torch.")
    offset = int(tensor.storage_offset())
    return Description(dtype, tensor.get_device(), offset, tuple(tensor.shape), tensor.stride())


def small_storage() -> torch.UntypedStorage:
    return torch.UntypedStorage(64, device="cpu")  # type: ignore[no-untyped-call]


def empty_tensor(device: torch.device) -> torch.Tensor:
    return torch.empty(0, device=device)


def empty_storage(gpu: int) -> torch.UntypedStorage:
    return torch.empty(0, device="cpu" if gpu < 0 else f"cuda:{gpu}").untyped_storage()


def alias(
    storage: Any, dtype: str, offset: int, shape: list[int], strides: list[int]
) -> torch.Tensor:
    tensor = torch.empty(0, dtype=getattr(torch, dtype), device=storage.device)
    return tensor.set_(storage, offset, shape, strides)


def apply_traits(tensor: torch.Tensor, traits: int) -> torch.Tensor:
    if traits & _CONJUGATE:
        tensor = tensor.conj()
    if traits & _NEGATED:
        tensor = torch._neg_view(tensor)
    if traits & _PARAMETER:
        return Parameter(tensor, requires_grad=bool(traits & _REQUIRES_GRAD))
    return tensor.detach().requires_grad_() if traits & _REQUIRES_GRAD else tensor
