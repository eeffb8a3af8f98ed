"""What an update needs for one layer, beyond vLLM's own reload.

That reload builds each layer that it is sent anything for from zeros. So it would erase the
tensors of such a layer that an update leaves out, as the keys are when only the queries are sent.
"""

import math
import re
from typing import Any

import torch
from vllm.model_executor.layers.fused_moe.routed_experts import RoutedExperts
from vllm.model_executor.layers.fused_moe.unquantized_fused_moe_method import (
    UnquantizedFusedMoEMethod,
)
from vllm.model_executor.layers.linear import StackedColumnParallelLinear, UnquantizedLinearMethod
from vllm.model_executor.layers.vocab_parallel_embedding import UnquantizedEmbeddingMethod
from vllm.model_executor.model_loader.reload.layerwise import get_layerwise_info
from vllm.model_executor.model_loader.reload.utils import get_layer_tensors, get_tensor_load_numel
from vllm.platforms import current_platform

# Checkpoints of quantized layers may lack these.
_OPTIONAL = re.compile(r"input|g_idx|shape|perm|^[qkv]_|prob_scale")
_WEIGHTS = ("weight", "weight_packed")


def _hollow_tensors(layer: torch.nn.Module) -> dict[str, torch.Tensor]:
    return {name: one for name, one in get_layer_tensors(layer).items() if one.is_meta}


def _current_tensors(layer: torch.nn.Module) -> dict[str, torch.Tensor]:
    parameters, buffers = get_layerwise_info(layer).kernel_tensors
    return {**parameters, **buffers}


def _is_wide_float(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() and tensor.element_size() > 1


def is_plain(layer: torch.nn.Module) -> bool:
    """Whether the layer keeps its tensors as it loads them."""
    method, current = getattr(layer, "quant_method", None), _current_tensors(layer)
    return (
        method is None or type(method) in (UnquantizedLinearMethod, UnquantizedEmbeddingMethod)
    ) and all(
        name in current and (current[name].shape, current[name].dtype) == (one.shape, one.dtype)
        for name, one in _hollow_tensors(layer).items()
    )


def load_in_place(layer: torch.nn.Module) -> None:
    """The reload of a plain layer then writes straight to its tensors, and keeps the rest."""
    current = _current_tensors(layer)
    for name, hollow in _hollow_tensors(layer).items():
        # vLLM loads through a tensor's class and attributes.
        alias = torch.Tensor._make_subclass(type(hollow), current[name].data)
        vars(alias).update(vars(hollow))
        setattr(layer, name, alias)


def _least_share(layer: Any) -> float:
    """How much of a layer's weights a whole update has at least. The rest may be padding."""
    if not isinstance(layer, RoutedExperts):
        return float(isinstance(layer, StackedColumnParallelLinear))
    sizes = layer.moe_config
    return float(
        (sizes.hidden_dim_unpadded / sizes.hidden_dim)
        * (sizes.intermediate_size_per_partition_unpadded / sizes.intermediate_size_per_partition)
    )


def check_whole(path: str, layer: torch.nn.Module) -> None:
    """Raises unless the update has all that a layer needs which is not plain."""
    info, hollow = get_layerwise_info(layer), _hollow_tensors(layer)
    weights = {name: one for name, one in hollow.items() if name.endswith(_WEIGHTS)}
    for name, call in info.loaded_weights:
        given = call.arguments.get("loaded_weight")
        if (
            name in weights
            and given is not None
            and _is_wide_float(given) > _is_wide_float(weights[name])
        ):
            raise ValueError(
                f"{path} is quantized, and takes no {given.dtype}; send it as its checkpoint has it"
            )
    # A layer that is quantized while it loads computes its own scales.
    has_scales = not all(map(_is_wide_float, weights.values()))
    needed = {
        name
        for name, _ in layer.named_parameters(recurse=False)
        if name in hollow
        and (name.endswith((*_WEIGHTS, "bias")) or (has_scales and not _OPTIONAL.search(name)))
    }
    missing = sorted(needed - {name for name, _ in info.loaded_weights})
    least = _least_share(layer) * sum(map(get_tensor_load_numel, weights.values()))
    if missing or info.load_numel < math.floor(least):
        raise ValueError(
            f"the update has only a part of {path}, which vLLM repacks; "
            f"it lacks {', '.join(missing) or 'some of its weights'}"
        )


def pack_again(layer: Any) -> None:
    """vLLM packs experts for its CPU kernels after the first load only."""
    method = getattr(layer, "quant_method", None)
    if current_platform.is_cpu() and isinstance(method, UnquantizedFusedMoEMethod):
        before = dict(layer.named_parameters(recurse=False))
        method.moe_kernel.fused_experts.process_weights_after_loading(layer)
        for name, parameter in before.items():
            parameter.copy_(getattr(layer, name))
            setattr(layer, name, parameter)
