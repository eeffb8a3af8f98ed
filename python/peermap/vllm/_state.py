"""What a name holds of a processed model, and how a model is made from that."""

import json
from collections.abc import Mapping
from typing import Any

import torch
from vllm.preload.utils import collect_tensors, export_model_attrs

from peermap.vllm._placing import make_publishable, replace_data

# No tensor's key has a space. The entry is JSON, with each key's kind, the keys that are aliases,
# and the flags that loading sets on the model.
_LAYOUT = "peermap layout"


def _owner(model: torch.nn.Module, key: str) -> tuple[torch.nn.Module, str]:
    path, _, leaf = key.rpartition(".")
    return model.get_submodule(path), leaf


def _is_computed(model: torch.nn.Module, key: str) -> bool:
    module, leaf = _owner(model, key)
    return leaf in module._non_persistent_buffers_set


def copy_computed_buffers(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    buffers = model.named_buffers()
    return {
        key: one.clone() for key, one in buffers if _is_computed(model, key) and not one.is_meta
    }


def state_of(model: torch.nn.Module, computed: Mapping[str, torch.Tensor]) -> dict[str, Any]:
    """Leaves out the buffers that are still as they were `computed` when the model was built.

    Each engine computes those for itself, since their sizes depend on its options.
    """
    tensors, kinds, aliases = collect_tensors(model)
    for key, before in computed.items():
        if key in tensors and before.dtype == tensors[key].dtype and before.equal(tensors[key]):
            del tensors[key]
    for key, tensor in tensors.items():
        if kinds[key] == "param" and make_publishable(tensor):
            torch.cuda.empty_cache()
    layout = {
        "kinds": {key: kinds[key] for key in tensors},
        "aliases": {alias: key for alias, key in aliases.items() if key in tensors},
        "flags": export_model_attrs(model),
    }
    return {key: one.detach() for key, one in tensors.items()} | {_LAYOUT: json.dumps(layout)}


def _install_buffer(module: torch.nn.Module, leaf: str, published: torch.Tensor) -> None:
    own = module._buffers.get(leaf)
    if own is None or own.is_meta:
        vars(module).pop(leaf, None)
        module._parameters.pop(leaf, None)
        module._buffers[leaf] = published.clone()
    elif (own.shape, own.dtype) == (published.shape, published.dtype):
        own.copy_(published)
    elif leaf not in module._non_persistent_buffers_set:
        own.data = published.clone()


def _install_parameter(module: torch.nn.Module, leaf: str, published: torch.Tensor) -> None:
    own = module._parameters.get(leaf)
    if own is None:
        vars(module).pop(leaf, None)
        module._buffers.pop(leaf, None)
        module._parameters[leaf] = torch.nn.Parameter(published, requires_grad=False)
    elif own.is_meta:
        replace_data(own, published)
    else:
        own.data = published


def install(model: torch.nn.Module, state: Mapping[str, Any]) -> None:
    """The model's parameters become the name's tensors, and its buffers become copies of them."""
    layout = json.loads(state[_LAYOUT])
    for key, kind in layout["kinds"].items():
        (_install_parameter if kind == "param" else _install_buffer)(
            *_owner(model, key), state[key]
        )
    for alias, key in layout["aliases"].items():
        tensor = getattr(*_owner(model, key))
        module, leaf = _owner(model, alias)
        table: Any = module._parameters if layout["kinds"][key] == "param" else module._buffers
        table[leaf] = tensor
    for flag, value in layout["flags"].items():
        setattr(model, flag, value)


def drop_hollow_parameters(model: torch.nn.Module) -> None:
    """Processing has deleted those in the model that was published."""
    for module in model.modules():
        for leaf, parameter in list(module._parameters.items()):
            if parameter is not None and parameter.is_meta:
                del module._parameters[leaf]


def private_copies(
    model: torch.nn.Module, state: Mapping[str, Any]
) -> list[tuple[torch.Tensor, torch.Tensor]]:
    """The model's tensors that an update can change and that are not shared, with the name's."""
    pairs = [
        (getattr(*_owner(model, key), None), state[key])
        for key in json.loads(state[_LAYOUT])["kinds"]
        if not _is_computed(model, key)
    ]
    return [
        (own.data, shared)
        for own, shared in pairs
        if own is not None and own.shape == shared.shape and own.data_ptr() != shared.data_ptr()
    ]
