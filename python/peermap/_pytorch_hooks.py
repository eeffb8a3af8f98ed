"""Patches PyTorch so that its streams and the emptying of its cache also cover shared tensors."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from peermap import _native

_stock_record_stream = torch.Tensor.record_stream
_PLAIN_DISPATCH = torch.Tensor.__torch_dispatch__


def _is_dense_on_gpu(tensor: torch.Tensor) -> bool:
    dispatch: Any = type(tensor).__torch_dispatch__
    return tensor.is_cuda and dispatch is _PLAIN_DISPATCH and torch._C._has_storage(tensor)


@functools.wraps(_stock_record_stream)
def _record_stream(self: torch.Tensor, s: torch.Stream) -> None:
    dense = _is_dense_on_gpu(self)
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


def _follow_side_streams() -> None:
    """Each wrapped function makes a stream and its GPU current."""
    for name in ("_cuda_setStream", "_accelerator_setStream"):
        if stock := getattr(torch._C, name, None):
            setattr(torch._C, name, _native.noting_the_stream(stock, torch._C))
    for name in ("__enter__", "__exit__"):
        if stock := getattr(torch.cuda.Stream, name, None):
            method = functools.partialmethod(_native.noting_the_stream(stock, torch._C))
            setattr(torch.cuda.Stream, name, method)
    graph: Any = torch.cuda.CUDAGraph
    graph.capture_begin = functools.partialmethod(_native.without_markers(graph.capture_begin))


def _handing_out(stock: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps a function that gives a tensor's memory to another library."""

    @functools.wraps(stock)
    def hand_out(data: torch.Tensor, *arguments: Any, **keywords: Any) -> Any:
        result = stock(data, *arguments, **keywords)
        if _is_dense_on_gpu(data):
            _native.note_unknown_streams(data.untyped_storage())
        return result

    return hand_out


def _follow_other_libraries() -> None:
    tensor: Any = torch.Tensor
    tensor.__dlpack__ = _handing_out(tensor.__dlpack__)
    tensor.__cuda_array_interface__ = property(_handing_out(tensor.__cuda_array_interface__.fget))
    for module in (vars(torch), vars(torch.utils.dlpack)):
        module["to_dlpack"] = _handing_out(module["to_dlpack"])


def install() -> None:
    torch.Tensor.record_stream = _record_stream  # type: ignore[method-assign, assignment]
    if hasattr(torch._C, "_cuda_setStream"):
        _follow_side_streams()
    _follow_other_libraries()
    # PyTorch's public functions look these names up on every call, so the patch works however those
    # functions were imported.
    for name in ("_cuda_emptyCache", "_accelerator_emptyCache", "_cuda_ipc_collect"):
        if stock := getattr(torch._C, name, None):
            setattr(torch._C, name, _giving_back(stock))
