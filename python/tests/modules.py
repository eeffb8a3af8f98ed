"""Modules with every kind of state, where peers can import them."""

import torch
from tensors import place


class Scaled(torch.nn.Parameter):
    """A subclass that only has attributes."""


class Doubled(torch.Tensor):
    """A subclass that wraps another tensor, as quantized weights do."""

    def __new__(cls, half):
        made = torch.Tensor._make_wrapper_subclass(cls, half.shape, device=half.device)
        made.half_value = half
        return made

    @classmethod
    def __torch_dispatch__(cls, function, types, arguments=(), options=None):
        if function is torch.ops.aten.detach.default:
            return Doubled(arguments[0].half_value)
        plain = [2 * one.half_value if isinstance(one, Doubled) else one for one in arguments]
        return function(*plain, **options or {})

    __torch_function__ = torch._C._disabled_torch_function_impl


class Rich(torch.nn.Module):
    def __init__(self, seed=0):
        super().__init__()
        torch.manual_seed(seed)
        self.first = torch.nn.Linear(4, 4)
        self.norm = torch.nn.BatchNorm1d(4).eval()
        self.scaled = Scaled(torch.rand(4))
        self.scaled.factor = seed + 2
        self.register_buffer("doubled", Doubled(place(torch.rand(4)) if seed else torch.rand(4)))
        self.register_buffer("small", torch.rand(4), persistent=False)
        self.register_buffer("large", torch.rand(40_000), persistent=False)
        self.offset = torch.rand(4)
        self.settings = {"power": seed + 1}

    def get_extra_state(self):
        return self.settings

    def set_extra_state(self, state):
        self.settings = state

    def forward(self, x):
        self.small.mul_(1)
        x = self.norm(self.first(x)) * self.scaled * self.scaled.factor + self.doubled
        return (x + self.small + self.large[-4:] + self.offset.to(x.device)) ** self.settings[
            "power"
        ]


class Chain(torch.nn.Module):
    """Its result is the same in every column only if all weights are of one version."""

    def __init__(self):
        super().__init__()
        self.weights = torch.nn.ParameterList(torch.zeros(20_000) for _ in range(8))

    def forward(self, scale=1.0):
        return torch.stack([one.mean() * scale for one in self.weights])
