"""Single tensors."""

import torch

from peermap import _native, _pytorch
from peermap._client import Client
from peermap._common import DEFAULT_TIMEOUT, Access, BytesLike, DeviceLike, StreamLike
from peermap.torch._connection import default_client


def own_name(device: DeviceLike) -> DeviceLike:
    """Converts a PyTorch device to peermap's name. PyTorch for ROCm also calls its GPUs "cuda"."""
    if isinstance(device, int):
        device = f"cuda:{device}"
    return str(device).replace("cuda", "hip") if _pytorch.IS_HIP and device is not None else device


def share(
    tensor: torch.Tensor,
    *,
    opens: int = 1,
    stream: StreamLike = None,
    take_within: float | None = None,
    copy: bool = False,
    access: Access | None = None,
    client: Client | None = None,
    timeout: float | None = DEFAULT_TIMEOUT,
) -> bytes:
    """Lends a tensor's storage, and returns the envelope for `receive`. See `Client.share`."""
    native = (client or default_client())._native
    return _native.share(
        native, tensor, False, opens, stream, take_within, copy, access, None, timeout
    )


def receive(
    envelope: BytesLike,
    *,
    device: DeviceLike = None,
    read_only: bool = False,
    client: Client | None = None,
    timeout: float | None = DEFAULT_TIMEOUT,
) -> torch.Tensor:
    """Returns the tensor in an envelope from any framework, ready for use on the current stream.

    The tensor is on the GPU where its memory lies, or on the peer GPU `device`. When the tensor's
    storage is freed, the memory is returned to the sender after the work of two streams: the stream
    that is current now, and the stream that is current then.
    """
    native = (client or default_client())._native
    if device is not None:
        device = own_name(device)
    tensor: torch.Tensor = _native.receive(
        native, envelope, False, _native.TORCH, device, read_only, timeout
    )
    return tensor


def record_stream(tensor: torch.Tensor, stream: torch.cuda.Stream) -> None:
    """The same as `tensor.record_stream(stream)`, which works on received and attached tensors.

    When the tensor is freed, its memory stays mapped until the work then in `stream` has ended.
    """
    if not isinstance(tensor, torch.Tensor):
        raise TypeError(f"a torch.Tensor is needed, not {type(tensor).__name__}")
    if tensor.is_cuda or not _native.record_stream(tensor.untyped_storage(), stream, None):
        tensor.record_stream(stream)
