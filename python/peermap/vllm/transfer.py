"""The weight-transfer backend `peermap`.

A whole update is one call, with one envelope. The trainer's memory stays mapped even if the trainer
dies during that call, so an engine gets all of an update or none of it.
"""

import base64
import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import torch
from vllm.distributed.weight_transfer import base
from vllm.model_executor.model_loader import reload
from vllm.model_executor.model_loader.base_loader import get_bound_model_loader
from vllm.model_executor.model_loader.reload.layerwise import get_layerwise_info

import peermap.torch
from peermap.vllm._loader import Loader
from peermap.vllm._placing import synchronize
from peermap.vllm._sending import send_weights


@dataclasses.dataclass
class _UpdateInfo(base.WeightTransferUpdateInfo):  # type: ignore[misc]
    id: str
    envelope: str
    timeout: float = 60


class TransferEngine(base.WeightTransferEngine):  # type: ignore[misc]
    init_info_cls = base.WeightTransferInitInfo
    update_info_cls = _UpdateInfo

    def init_transfer_engine(self, init_info: object) -> None:
        """No state lasts from one update to the next, so either side may restart."""

    def start_weight_update(self) -> None:
        """`receive_weights` does all the work."""

    def finish_weight_update(self) -> None:
        """`receive_weights` has done all the work."""

    def shutdown(self) -> None:
        """Nothing is held between updates."""

    def _abandon(self) -> None:
        """Gives each layer its parameters back, unchanged."""
        for layer in self.model.modules():
            info = get_layerwise_info(layer)
            info.loaded_weights.clear()
            if info.can_load():
                info.load_numel = info.load_numel_total = 0
        reload.finalize_layerwise_processing(self.model, self.model_config)

    def _prepare(self, envelope: bytes) -> Callable[[], None]:
        """Checks every key and shape, and returns the function that writes."""
        state = peermap.torch.receive_state_dict(envelope)
        reload.initialize_layerwise_reload(self.model, defer_processing=True)
        try:
            self.model.load_weights(state.items())
        except BaseException:
            self._abandon()
            raise

        def write() -> None:
            reload.finalize_layerwise_reload(self.model, self.model_config)
            # The trainer's tensors are in use until then.
            synchronize(self.device)
            state.clear()

        return write

    def update_weights(self, update_info: dict[str, Any]) -> None:
        self.receive_weights(self.parse_update_info(update_info))

    @torch.no_grad()
    def receive_weights(self, update_info: _UpdateInfo) -> None:
        envelope = base64.b64decode(update_info.envelope, validate=True)
        loader = _loader_of(self.model)
        if loader is None or loader.weights is None:
            self._prepare(envelope)()
            return
        with _updating(loader):
            wrote = loader.weights.update(
                update_info.id, lambda: self._prepare(envelope), update_info.timeout
            )
        if not wrote:
            loader.catch_up()
        synchronize(self.device)


def _loader_of(model: torch.nn.Module) -> Loader | None:
    loader = get_bound_model_loader(model)
    return loader if isinstance(loader, Loader) else None


@contextlib.contextmanager
def _updating(loader: Loader) -> Iterator[None]:
    loader.is_updating = True
    try:
        yield
    finally:
        loader.is_updating = False


@dataclasses.dataclass
class TrainerInitInfo(base.TrainerInitInfo):  # type: ignore[misc]
    """For vLLM's `WeightTransferTrainerFactory.trainer_init`. See `send_weights` for the fields."""

    backend: ClassVar[str] = "peermap"
    dtype: torch.dtype | None = None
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
        options: dict[str, Any] = {"dtype": self._info.dtype, "timeout": self._info.timeout}
        send_weights(self.source.iter_full(), *engines, **options)
