"""The trainer's side of a weight transfer."""

import base64
import contextlib
import uuid
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol

import torch

import peermap.torch

Weights = torch.nn.Module | Mapping[str, torch.Tensor] | Iterable[tuple[str, torch.Tensor]]

_MOST_WORKERS = 1024


class Engine(Protocol):
    """Such as vLLM's `HTTPVLLMWeightSyncClient`."""

    def start_weight_update(self) -> None: ...

    def update_weights(self, update_info: dict[str, Any]) -> None: ...

    def finish_weight_update(self) -> None: ...


def _gather(weights: Weights, dtype: torch.dtype | None, *, keep: bool) -> dict[str, torch.Tensor]:
    if isinstance(weights, torch.nn.Module):
        weights = weights.named_parameters()
    state = {}
    for key, given in weights.items() if isinstance(weights, Mapping) else weights:
        tensor = given.detach()
        if dtype is not None and tensor.is_floating_point():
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


def _call_all(call: Callable[[Engine], object], engines: tuple[Engine, ...]) -> None:
    """Replicas wait for each other, so all are called at once."""
    with ThreadPoolExecutor(len(engines)) as pool:
        # An engine in this process may need its own thread.
        others = pool.map(call, engines[1:])
        call(engines[0])
        list(others)


def send_weights(
    weights: Weights, *engines: Engine, dtype: torch.dtype | None = None, timeout: float = 60
) -> None:
    """Gives engines on this node new weights, named as in a checkpoint, and waits for them.

    With a sharded model, as under FSDP2, every rank calls this and one of them passes the engines.
    That rank gathers the whole model, as `dtype` if that is given. `timeout` limits the wait for
    replicas that share an engine's weights and are not among `engines`.
    """
    state = _gather(weights, dtype, keep=bool(engines))
    if not engines:
        return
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
        _call_all(_start, engines)
        _call_all(lambda engine: engine.update_weights(update), engines)
        _call_all(lambda engine: engine.finish_weight_update(), engines)
    finally:
        peermap.torch.default_client().withdraw(envelope)
