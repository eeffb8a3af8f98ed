"""The weight-transfer backend `peermap`.

A whole update is one call, with one envelope. The trainer's memory stays mapped even if the trainer
dies during that call, so an engine gets all of an update or none of it.
"""

import base64
import dataclasses
import functools
from collections.abc import Callable
from typing import Any, ClassVar

import torch
from vllm.device_allocator import get_mem_allocator_instance
from vllm.distributed.weight_transfer import base
from vllm.model_executor.model_loader.base_loader import get_bound_model_loader

import peermap.torch
from peermap.vllm import _ranks, _reloading
from peermap.vllm._loader import Loader
from peermap.vllm._placing import synchronize
from peermap.vllm._sending import HEAD, send_weights
from peermap.vllm._shared import stop_for_mixed_weights


@dataclasses.dataclass
class _UpdateInfo(base.WeightTransferUpdateInfo):  # type: ignore[misc]
    id: str
    envelope: str
    timeout: float = 60


def _has_sleeping_weights(model_config: Any) -> bool:
    """vLLM has unmapped them, so a write would end the engine."""
    if not model_config.enable_cumem_allocator:
        return False
    allocations = get_mem_allocator_instance().pointer_to_data.values()
    return any(one.is_asleep and one.tag == "weights" for one in allocations)


def _drop_tied_heads(state: dict[str, torch.Tensor]) -> None:
    """A model that ties its head to its embeddings may have no place for the head's key."""
    others = {one.data_ptr() for key, one in state.items() if not key.endswith(HEAD)}
    for key in [key for key in state if key.endswith(HEAD) and state[key].data_ptr() in others]:
        del state[key]


class TransferEngine(base.WeightTransferEngine):  # type: ignore[misc]
    init_info_cls = base.WeightTransferInitInfo
    update_info_cls = _UpdateInfo
    # A draft model may use the shared embeddings.
    supports_draft_weight_update = False

    def init_transfer_engine(self, init_info: object) -> None:
        """No state lasts from one update to the next, so either side may restart."""

    def start_weight_update(self) -> None:
        """`receive_weights` does all the work."""

    def finish_weight_update(self) -> None:
        """`receive_weights` has done all the work."""

    def shutdown(self) -> None:
        """Nothing is held between updates."""

    def _prepare(self, envelope: bytes) -> Callable[[], None]:
        state = peermap.torch.receive_state_dict(envelope)
        if getattr(self.model_config.hf_config, "tie_word_embeddings", False):
            _drop_tied_heads(state)
        try:
            finish = _reloading.prepare(self.model, self.model_config, state)
        finally:
            synchronize(self.device)

        def write() -> None:
            finish()
            # The trainer's tensors are in use until then.
            synchronize(self.device)
            state.clear()

        return write

    def update_weights(self, update_info: dict[str, Any]) -> None:
        self.receive_weights(self.parse_update_info(update_info))

    def _apply(self, update: _UpdateInfo) -> None:
        prepare = functools.partial(self._prepare, base64.b64decode(update.envelope, validate=True))
        loader = get_bound_model_loader(self.model)
        if isinstance(loader, Loader) and loader.shared is not None:
            loader.shared.update(update.id, prepare, update.timeout)
        elif _has_sleeping_weights(self.model_config):
            raise RuntimeError("the weights are asleep; wake them before an update")
        else:
            write = prepare()
            try:
                write()
            except Exception as error:
                raise stop_for_mixed_weights(error) from error

    @torch.no_grad()
    def receive_weights(self, update_info: _UpdateInfo) -> None:
        was_applied = False
        try:
            self._apply(update_info)
            synchronize(self.device)
            was_applied = True
        finally:
            _ranks.stop_unless_all_agree(was_applied)


@dataclasses.dataclass
class TrainerInitInfo(base.TrainerInitInfo):  # type: ignore[misc]
    """For vLLM's `WeightTransferTrainerFactory.trainer_init`. See `send_weights` for the fields."""

    backend: ClassVar[str] = "peermap"
    dtype: torch.dtype | None = None
    paused: bool = False
    timeout: float = 60


class TrainerEngine(base.TrainerWeightTransferEngine):  # type: ignore[misc]
    init_info_cls = TrainerInitInfo
    _info: TrainerInitInfo

    @classmethod
    def trainer_init(
        cls, init_info: TrainerInitInfo, *, client: Any, source: Any = None
    ) -> "TrainerEngine":
        if source is None:
            raise ValueError("the backend `peermap` needs a source, such as ModuleSource(model)")
        engine = cls(
            client=client, source=source, is_sender=init_info.is_sender, rank=init_info.rank
        )
        engine._info = init_info
        return engine

    def send_weights(self) -> None:
        engines = [self.client] if self.is_sender else []
        info, weights = self._info, self.source.iter_full()
        send_weights(weights, *engines, dtype=info.dtype, paused=info.paused, timeout=info.timeout)
