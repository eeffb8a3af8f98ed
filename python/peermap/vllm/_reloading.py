"""Loads new weights into a model in two steps, of which only the second changes it."""

import itertools
from collections.abc import Callable, Mapping
from typing import Any

import torch
from vllm.model_executor.layers.quantization.kv_cache import BaseKVCacheMethod
from vllm.model_executor.model_loader import reload
from vllm.model_executor.model_loader.reload.layerwise import get_layerwise_info
from vllm.model_executor.model_loader.weight_utils import finalize_model_weights
from vllm.model_executor.utils import weights_already_processed

from peermap.vllm import _layers


def end_first_load(model: torch.nn.Module) -> None:
    """A layer that quantizes while it loads takes no reload as long as it expects a checkpoint."""
    for layer in model.modules():
        get_layerwise_info(layer).reset()


def abandon(model: torch.nn.Module, model_config: Any) -> None:
    """Ends a reload that has begun, and gives each layer its parameters back."""
    for layer in model.modules():
        info = get_layerwise_info(layer)
        info.loaded_weights.clear()
        if info.can_load():
            info.load_numel = info.load_numel_total = 0
    reload.finalize_layerwise_processing(model, model_config)


def prepare(model: Any, model_config: Any, state: Mapping[str, torch.Tensor]) -> Callable[[], None]:
    """Checks every key and shape, and returns the function that writes."""
    reload.initialize_layerwise_reload(model, defer_processing=True)
    # vLLM defers all writes but those to a few small tensors, such as biases.
    tensors = itertools.chain(model.parameters(), model.buffers())
    undeferred = [(one.data, one.data.clone()) for one in tensors if not one.is_meta]
    try:
        model.load_weights(state.items())
        sent = {
            path: one
            for path, one in model.named_modules()
            if get_layerwise_info(one).loaded_weights
        }
        for path, layer in sent.items():
            if not _layers.is_plain(layer):
                _layers.check_whole(path, layer)
    except BaseException:
        for tensor, before in undeferred:
            tensor.copy_(before)
        abandon(model, model_config)
        raise

    def write() -> None:
        for layer in filter(_layers.is_plain, sent.values()):
            _layers.load_in_place(layer)
        reload.finalize_layerwise_reload(model, model_config)
        for layer in sent.values():
            _layers.pack_again(layer)

    return write


def derive_again(model: torch.nn.Module) -> None:
    """Renews what layers compute from their weights, after another process has written those."""
    with weights_already_processed():
        for layer in model.modules():
            if isinstance(method := getattr(layer, "quant_method", None), BaseKVCacheMethod):
                method.process_weights_after_loading(layer)
        finalize_model_weights(model)
