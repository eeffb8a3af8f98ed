"""Turns PyTorch's forms of the collectives, with lists and any strides, into peermap's."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist

from peermap._groups import Verb
from peermap.torch._distributed.lanes import Step

_OPS = {
    dist.ReduceOp.SUM: "sum",
    dist.ReduceOp.PRODUCT: "product",
    dist.ReduceOp.MIN: "min",
    dist.ReduceOp.MAX: "max",
    dist.ReduceOp.AVG: "average",
    dist.ReduceOp.BAND: "and",
    dist.ReduceOp.BOR: "or",
    dist.ReduceOp.BXOR: "xor",
}

Tensors = Sequence[torch.Tensor]


def unwrap(tensor: torch.Tensor) -> torch.Tensor:
    """The plain tensor behind a subclass, as PyTorch's dispatcher gives it to its own backends."""
    if type(tensor) is torch.Tensor:
        return tensor
    if hasattr(tensor, "trigger_wait"):
        return unwrap(tensor.trigger_wait())
    with torch._C.DisableTorchFunctionSubclass():  # type: ignore[no-untyped-call]
        return tensor.detach().as_subclass(torch.Tensor)


def _is_plain(tensor: torch.Tensor) -> bool:
    if tensor.layout is not torch.strided:
        raise dist.DistBackendError("the peermap backend takes only dense tensors")
    return tensor.is_contiguous() and not tensor.is_conj() and not tensor.is_neg()


def _read(tensors: Tensors) -> torch.Tensor | None:
    """The tensors' elements, one after the other."""
    if len(tensors) == 1 and _is_plain(tensors[0]):
        return tensors[0]
    parts = [tensor.detach().resolve_conj().resolve_neg().reshape(-1) for tensor in tensors]
    return torch.cat(parts) if parts else None


def make(verb: Verb, inputs: Tensors, outputs: Tensors, **options: Any) -> Step:
    tensor, outputs = _read([unwrap(one) for one in inputs]), [unwrap(one) for one in outputs]
    if not outputs:
        return Step(verb, tensor, None, options, [])
    if len(outputs) == 1 and (outputs[0] is tensor or _is_plain(outputs[0])):
        return Step(verb, tensor, outputs[0], options, [])
    lengths = [output.numel() for output in outputs]
    out = outputs[0].new_empty(sum(lengths))
    return Step(verb, tensor, out, options, list(zip(outputs, out.split(lengths), strict=True)))  # type: ignore[no-untyped-call]


def reduction(verb: Verb, inputs: Tensors, outputs: Tensors, op: Any, root: int = 0) -> Step:
    name = _OPS.get(op.op)
    if name is None:
        # The one that remains multiplies before it sums.
        inputs = [tensor.detach() * op.__getstate__()[1] for tensor in inputs]
    return make(verb, inputs, outputs, op=name or "sum", root=root)


def broadcast(tensor: torch.Tensor, root: int, rank: int) -> Step:
    given = ([tensor], []) if rank == root else ([], [tensor])
    return make(Verb.BROADCAST, *given, root=root)


def lengths_of(tensors: Tensors) -> list[int]:
    return [tensor.numel() for tensor in tensors]


def split_lengths(tensor: torch.Tensor, rows: Sequence[int], ranks: int) -> list[int]:
    """The elements in each part of a tensor that is split along its first dimension."""
    if not rows and len(tensor) % ranks != 0:
        raise dist.DistBackendError(f"{len(tensor)} rows cannot be split among {ranks} ranks")
    return [count * math.prod(tensor.shape[1:]) for count in rows or [len(tensor) // ranks] * ranks]
