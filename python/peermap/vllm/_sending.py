"""The trainer's side of a weight transfer."""

import base64
import contextlib
import sys
import uuid
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch

import peermap.torch
from peermap.vllm._engines import Engine, adapt, drop_old_results

Weights = torch.nn.Module | Mapping[str, torch.Tensor] | Iterable[tuple[str, torch.Tensor]]

HEAD = "lm_head.weight"
_MOST_WORKERS = 1024


def _as_saved(model: torch.nn.Module, state: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """transformers 5 renames and fuses some of a checkpoint's tensors when it loads them."""
    converter = sys.modules.get("transformers.core_model_loading")
    if converter is not None and isinstance(model, sys.modules["transformers"].PreTrainedModel):
        return dict(converter.revert_weight_conversion(model, state))
    return state


def _find_tied_heads(
    model: torch.nn.Module, state: dict[str, torch.Tensor]
) -> dict[str, torch.Tensor]:
    """`named_parameters` omits those, but an engine may keep them apart from the embeddings."""
    sent = {id(one): state[key] for key, one in model.named_parameters() if key in state}
    return {
        key: sent[id(one)]
        for key, one in model.named_parameters(remove_duplicate=False)
        if key.endswith(HEAD) and id(one) in sent
    }


def _gather(weights: Weights, dtype: torch.dtype | None, *, keep: bool) -> dict[str, torch.Tensor]:
    if isinstance(weights, torch.nn.Module):
        state = _gather(weights.named_parameters(), dtype, keep=keep)
        return _as_saved(weights, state | _find_tied_heads(weights, state))
    state = {}
    for key, given in weights.items() if isinstance(weights, Mapping) else weights:
        tensor = given.detach()
        is_quantized = tensor.element_size() == 1 or "scale" in key.rpartition(".")[2]
        if dtype is not None and tensor.is_floating_point() and not is_quantized:
            tensor = tensor.to(dtype)
        if hasattr(tensor, "full_tensor"):
            tensor = tensor.full_tensor()
        if keep:
            state[key] = tensor
    return state


def _start(engine: Engine) -> None:
    try:
        engine.start_weight_update()
    except Exception:
        # vLLM refuses while the session of a trainer that was killed is still open.
        with contextlib.suppress(Exception):
            engine.finish_weight_update()
        engine.start_weight_update()


def _call_all(call: Callable[[Engine], object], engines: list[Engine]) -> None:
    """Replicas wait for each other, so all are called at once."""
    with ThreadPoolExecutor(len(engines)) as pool:
        # An engine in this process may need its own thread.
        others = pool.map(call, engines[1:])
        call(engines[0])
        list(others)


def send_weights(
    weights: Weights,
    *engines: Any,
    dtype: torch.dtype | None = None,
    paused: bool = False,
    timeout: float = 60,
) -> None:
    """Gives engines on this node new weights, named as in a checkpoint, and waits for them.

    An engine is the URL of a server, a `vllm.LLM`, or vLLM's client for either. A server finishes
    its requests first. Any other object with vLLM's calls for updates needs `paused`, by
    which you promise that it runs no request and has an empty prefix cache.

    With a sharded model, as under FSDP2, every rank calls this and one of them passes the engines.
    That rank gathers the whole model, as `dtype` if that is given. `timeout` limits the wait for
    replicas that share an engine's weights and are not among `engines`.
    """
    state = _gather(weights, dtype, keep=bool(engines))
    if engines:
        with contextlib.ExitStack() as cleanup:
            _send(state, [adapt(one, cleanup, paused=paused) for one in engines], timeout)


def _send(state: dict[str, torch.Tensor], engines: list[Engine], timeout: float) -> None:
    # An engine must not read what a trainer that is killed now would never write.
    for device in {tensor.device for tensor in state.values() if tensor.is_cuda}:
        torch.cuda.synchronize(device)
    on_host = any(tensor.is_cpu for tensor in state.values())
    envelope = peermap.torch.share_state_dict(state, opens=_MOST_WORKERS, copy=on_host)
    update = {
        "id": uuid.uuid4().hex,
        "envelope": base64.b64encode(envelope).decode(),
        "timeout": timeout,
    }
    try:
        _call_all(drop_old_results, engines)
        _call_all(_start, engines)
        _call_all(lambda engine: engine.update_weights(update), engines)
        _call_all(lambda engine: engine.finish_weight_update(), engines)
    finally:
        peermap.torch.default_client().withdraw(envelope)
