"""What an update needs for one layer, beyond vLLM's own reload.

That reload builds each layer that it is sent anything for from zeros. So it would erase the
tensors of such a layer that an update leaves out, as the keys are when only the queries are sent.
"""

import math
from typing import Any

import torch
from vllm.model_executor.layers.fused_moe.routed_experts import RoutedExperts
from vllm.model_executor.layers.fused_moe.unquantized_fused_moe_method import (
    UnquantizedFusedMoEMethod,
)
from vllm.model_executor.layers.linear import StackedColumnParallelLinear, UnquantizedLinearMethod
from vllm.model_executor.layers.vocab_parallel_embedding import UnquantizedEmbeddingMethod
from vllm.model_executor.model_loader.reload.layerwise import get_layerwise_info
from vllm.model_executor.model_loader.reload.utils import get_tensor_load_numel
from vllm.platforms import current_platform


def _hollow_parameters(layer: torch.nn.Module) -> dict[str, torch.Tensor]:
    return {name: one for name, one in layer.named_parameters(recurse=False) if one.is_meta}


def is_plain(layer: torch.nn.Module) -> bool:
    """Whether the layer keeps its parameters as it loads them."""
    method = getattr(layer, "quant_method", None)
    current = get_layerwise_info(layer).kernel_tensors[0]
    return (
        method is None or type(method) in (UnquantizedLinearMethod, UnquantizedEmbeddingMethod)
    ) and all(
        name in current and (current[name].shape, current[name].dtype) == (one.shape, one.dtype)
        for name, one in _hollow_parameters(layer).items()
    )


def load_in_place(layer: torch.nn.Module) -> None:
    """The reload of a plain layer then writes straight to its parameters, and keeps the rest."""
    current = get_layerwise_info(layer).kernel_tensors[0]
    for name, hollow in _hollow_parameters(layer).items():
        # vLLM loads through a parameter's class and attributes.
        alias: Any = torch.Tensor._make_subclass(type(hollow), current[name].data)
        vars(alias).update(vars(hollow))
        layer._parameters[name] = alias


def is_whole(layer: Any) -> bool:
    """Whether the update has all the weights of a layer. Its scales may be optional."""
    info = get_layerwise_info(layer)
    weights = {
        name: get_tensor_load_numel(one)
        for name, one in _hollow_parameters(layer).items()
        if name.endswith(("weight", "weight_packed"))
    }
    share = 0.0
    if isinstance(layer, StackedColumnParallelLinear):
        share = 1.0
    elif isinstance(layer, RoutedExperts):
        sizes = layer.moe_config
        share = (sizes.hidden_dim_unpadded / sizes.hidden_dim) * (
            sizes.intermediate_size_per_partition_unpadded / sizes.intermediate_size_per_partition
        )
    has_each = weights.keys() <= {name for name, _ in info.loaded_weights}
    return bool(has_each and info.load_numel >= math.floor(share * sum(weights.values())))


def pack_again(layer: Any) -> None:
    """vLLM packs experts for its CPU kernels after the first load only."""
    method = getattr(layer, "quant_method", None)
    if current_platform.is_cpu() and isinstance(method, UnquantizedFusedMoEMethod):
        before = dict(layer.named_parameters(recurse=False))
        method.moe_kernel.fused_experts.process_weights_after_loading(layer)
        for name, parameter in before.items():
            parameter.copy_(getattr(layer, name))
            setattr(layer, name, parameter)
