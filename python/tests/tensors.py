"""PyTorch's tensors on the GPU; or where there is none, in host memory that can be shared."""

from multiprocessing.reduction import ForkingPickler

import torch
from support import REAL_GPU

import peermap.torch

# About a third of a second.
LONG_SLEEP = 600_000_000


def place(tensor):
    """A contiguous copy."""
    if REAL_GPU:
        return tensor.cuda()
    memory = peermap.torch.default_client().alloc(max(tensor.nbytes, 1), "host")
    return (
        torch.from_dlpack(memory)[: tensor.nbytes]
        .view(tensor.dtype)
        .view(tensor.shape)
        .copy_(tensor)
    )


def describe(tensor):
    """All that is to survive a trip."""
    data = tensor.detach().resolve_conj().resolve_neg().cpu().contiguous().flatten()
    return {
        "type": type(tensor),
        "layout": (tuple(tensor.shape), tensor.stride(), tensor.storage_offset()),
        "storage": tensor.untyped_storage().nbytes(),
        "kind": (tensor.dtype, tensor.device, tensor.requires_grad, tensor.is_leaf),
        "data": data.clone(memory_format=torch.contiguous_format).view(torch.uint8).tolist()
        if data.numel()
        else [],
    }


def assortment():
    base = place(torch.arange(24.0).view(4, 6))
    return {
        "whole": base,
        "transposed": base.t(),
        "slice": base[1:3, ::2],
        "head": base[0],
        "expanded": base[0].expand(3, 6),
        "as_integers": base.view(torch.int16),
        "scalar": place(torch.tensor(7)),
        "empty": place(torch.empty(0, 3)),
        "empty_slice": base[4:],
        "bool": place(torch.tensor([True, False])),
        "bfloat16": place(torch.arange(5, dtype=torch.bfloat16)),
        "float8": place(torch.arange(5.0).to(torch.float8_e4m3fn)),
        "conjugate": place(torch.tensor([1 + 2j, 3j])).conj(),
        "negated": place(torch.tensor([1 + 2j, 3j])).conj().imag,
        "requires_grad": place(torch.ones(2)).requires_grad_(),
        "parameter": torch.nn.Parameter(place(torch.ones(2))),
        "frozen": torch.nn.Parameter(place(torch.ones(2, dtype=torch.int32)), requires_grad=False),
    }


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = torch.nn.Embedding(50, 16)
        self.norm = torch.nn.BatchNorm1d(16)
        self.head = torch.nn.Linear(16, 50, bias=False)
        self.head.weight = self.embedding.weight

    @torch.no_grad()
    def answer(self):
        words = torch.arange(5, device=self.head.weight.device)
        return self.eval().head(self.norm(self.embedding(words))).tolist()


def new_model():
    model = Model()
    for tensor in (*model.parameters(), *model.buffers()):
        tensor.data = place(tensor.detach())
    return model


def model_on(state):
    with torch.device("meta"):
        model = Model()
    model.load_state_dict(state, assign=True)
    return model


def dumps(value):
    return bytes(ForkingPickler.dumps(value))
