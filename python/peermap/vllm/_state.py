"""What a name holds of a processed model, and how a model is made from that."""

import json
from collections.abc import Mapping
from typing import Any

import torch
from vllm.model_inspection import collect_layer_backends
from vllm.preload.utils import collect_tensors, export_model_attrs

import peermap.torch
from peermap._errors import Error
from peermap.vllm._placing import make_publishable, replace_data

# No key of a model has a space. The layout is JSON, with each key's kind, the keys that are aliases
# or views of others, the flags that loading sets on the model, and the layers' kernels.
_LAYOUT = "peermap layout"
# A number that stands for the latest update, and is 0 for the checkpoint.
STAMP = "peermap stamp"


def stamp_of(name: str) -> int:
    """It wakes the name. An absent or torn name gives 0."""
    try:
        peermap.torch.default_client().wake(name, timeout=None)
        state = peermap.torch.attach_state_dict(name, guarded=True)
        with state.guard():
            return int(state[STAMP])
    except Error as error:
        if error.code not in ("NOT_FOUND", "PEER_LOST"):
            raise
    return 0


def _owner(model: torch.nn.Module, key: str) -> tuple[torch.nn.Module, str]:
    path, _, leaf = key.rpartition(".")
    return model.get_submodule(path), leaf


def _is_computed(model: torch.nn.Module, key: str) -> bool:
    module, leaf = _owner(model, key)
    return leaf in module._non_persistent_buffers_set


def _kind_of(tensor: torch.Tensor) -> tuple[torch.dtype, torch.device]:
    return tensor.dtype, tensor.device


def copy_computed_buffers(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    buffers = model.named_buffers()
    return {
        key: one.clone() for key, one in buffers if _is_computed(model, key) and not one.is_meta
    }


def _kernels_of(model: torch.nn.Module) -> list[str]:
    """Each may lay the same weights out differently."""
    used = collect_layer_backends(model)
    return sorted(f"{one.backend} {one.details}" for one in used if one.kind != "attention")


def has_same_kernels(model: torch.nn.Module, state: Mapping[str, Any]) -> bool:
    return bool(json.loads(state[_LAYOUT])["kernels"] == _kernels_of(model))


def _find_views(tensors: Mapping[str, torch.Tensor], kinds: Mapping[str, str]) -> dict[str, Any]:
    """The buffers that lie in a parameter's memory, and so must follow its updates."""
    filled = {key: one.untyped_storage().data_ptr() for key, one in tensors.items() if one.numel()}
    bases = {address: key for key, address in filled.items() if kinds[key] == "param"}
    views = {}
    for key, address in filled.items():
        view, base = tensors[key], bases.get(address)
        if kinds[key] == "buffer" and base is not None and view.dtype == tensors[base].dtype:
            offset = view.storage_offset() - tensors[base].storage_offset()
            views[key] = base, view.shape, view.stride(), offset
    return views


def state_of(model: torch.nn.Module, computed: Mapping[str, torch.Tensor]) -> dict[str, Any]:
    """Leaves out the buffers that are still as they were `computed` when the model was built.

    Each engine computes those for itself, since their sizes depend on its options.
    """
    tensors, kinds, aliases = collect_tensors(model)
    views = _find_views(tensors, kinds)
    for key in views:
        del tensors[key]
    for key, before in computed.items():
        now = tensors.get(key)
        if now is not None and _kind_of(before) == _kind_of(now) and before.equal(now):
            del tensors[key]
    for key, tensor in tensors.items():
        if kinds[key] == "param" and make_publishable(tensor):
            torch.cuda.empty_cache()
    layout = {
        "kinds": {key: kinds[key] for key in tensors},
        "aliases": {alias: key for alias, key in aliases.items() if key in tensors},
        "views": views,
        "kernels": _kernels_of(model),
        "flags": export_model_attrs(model),
    }
    stamp = torch.zeros((), dtype=torch.int64, device=next(iter(tensors.values())).device)
    state = {key: one.detach() for key, one in tensors.items()}
    return state | {STAMP: stamp, _LAYOUT: json.dumps(layout)}


def _install_buffer(module: torch.nn.Module, leaf: str, published: torch.Tensor) -> None:
    own = module._buffers.get(leaf)
    if own is None or own.is_meta:
        vars(module).pop(leaf, None)
        module._parameters.pop(leaf, None)
        module._buffers[leaf] = published.clone()
    elif own.shape == published.shape and _kind_of(own) == _kind_of(published):
        own.copy_(published)
    elif leaf not in module._non_persistent_buffers_set:
        replace_data(own, published.clone())
    elif own.device != published.device:
        # Loading has moved it to the GPU.
        replace_data(own, own.to(published.device))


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
    for key, (base, shape, stride, offset) in layout["views"].items():
        module, leaf = _owner(model, key)
        start = state[base].storage_offset() + offset
        module._buffers[leaf] = state[base].as_strided(shape, stride, start)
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
