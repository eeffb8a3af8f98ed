"""Patches PyTorch so that its streams and the emptying of its cache also cover shared tensors."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from peermap import _native

_stock_record_stream = torch.Tensor.record_stream
_PLAIN_DISPATCH = torch.Tensor.__torch_dispatch__


@functools.wraps(_stock_record_stream)
def _record_stream(self: torch.Tensor, s: torch.Stream) -> None:
    dispatch: Any = type(self).__torch_dispatch__
    dense = self.is_cuda and dispatch is _PLAIN_DISPATCH and torch._C._has_storage(self)
    if dense and type(s) is torch.Stream:
        # Only torch.cuda.Stream exposes the driver's stream handle.
        s = torch.cuda.Stream(  # type: ignore[no-untyped-call]
            stream_id=s.stream_id, device_index=s.device_index, device_type=s.device_type
        )
    if not (dense and _native.record_stream(self.untyped_storage(), s, _stock_record_stream)):
        _stock_record_stream(self, s)


def _giving_back(stock: Callable[[], None]) -> Callable[[], None]:
    """Wraps a function that empties PyTorch's cache, so the driver gets shared memory back too."""

    @functools.wraps(stock)
    def give_back() -> None:
        _native.free_returned_blocks()
        stock()
        _native.reclaim_after_emptying()

    return give_back


def _noting_the_stream(stock: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps a function that makes a stream and its GPU current."""

    @functools.wraps(stock)
    def switch(*arguments: Any, **keywords: Any) -> Any:
        result = stock(*arguments, **keywords)
        gpu = torch._C._cuda_getDevice()
        handle = torch._C._cuda_getCurrentRawStream(gpu)
        # An ExternalStream has its handle as its id. Its owner may destroy it at any time.
        is_external = torch._C._cuda_getCurrentStream(gpu)[0] == handle
        _native.note_current_stream(gpu, 0 if is_external else handle)
        return result

    return switch


def _follow_side_streams() -> None:
    for owner, name in (
        (torch._C, "_cuda_setStream"),
        (torch._C, "_accelerator_setStream"),
        (torch.cuda.Stream, "__enter__"),
        (torch.cuda.Stream, "__exit__"),
    ):
        if stock := getattr(owner, name, None):
            setattr(owner, name, _noting_the_stream(stock))


def install() -> None:
    torch.Tensor.record_stream = _record_stream  # type: ignore[method-assign, assignment]
    if hasattr(torch._C, "_cuda_setStream"):
        _follow_side_streams()
    # PyTorch's public functions look these names up on every call, so the patch works however those
    # functions were imported.
    for name in ("_cuda_emptyCache", "_accelerator_emptyCache", "_cuda_ipc_collect"):
        if stock := getattr(torch._C, name, None):
            setattr(torch._C, name, _giving_back(stock))
