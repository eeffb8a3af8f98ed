"""The load format `peermap`."""

import dataclasses
import gc
import logging
import time
import traceback
from typing import Any

import torch
from vllm.model_executor.model_loader import DefaultModelLoader, bind_model_loader
from vllm.model_executor.model_loader.base_loader import get_bound_model_loader
from vllm.model_executor.model_loader.utils import process_weights_after_loading
from vllm.model_executor.utils import weights_already_processed
from vllm.preload.protocol import UnsupportedQuantForIPCError, check_ipc_quant_support
from vllm.preload.utils import record_external_weight_charge
from vllm.utils.torch_utils import set_default_torch_dtype

import peermap.torch
from peermap import _native
from peermap._errors import Error
from peermap.torch._sources import describe
from peermap.vllm import _naming, _placing, _ranks, _reloading, _state
from peermap.vllm._model import SharedModel
from peermap.vllm._shared import SharedWeights

_logger = logging.getLogger("vllm.peermap")


class _UnshareableError(Exception):
    """Another engine could not make this model from its tensors, or the daemon refuses them."""


def _obstacle_in(config: Any) -> str | None:
    offload, transfer = config.offload_config, config.weight_transfer_config
    model = config.model_config
    quantizes = model.quantization and not getattr(model.hf_config, "quantization_config", None)
    obstacles = {
        "quantizing them in sleep mode's pool would need room for two copies": (
            quantizes and model.enable_cumem_allocator
        ),
        "expert load balancing moves them": config.parallel_config.enable_eplb,
        "offloading moves them": offload.uva.cpu_offload_gb or offload.prefetch.offload_group_size,
        "another transfer backend writes to them": transfer and transfer.backend != "peermap",
    }
    return next(filter(obstacles.get, obstacles), None)


def _check_shareable(model: torch.nn.Module) -> None:
    try:
        check_ipc_quant_support(model)
    except UnsupportedQuantForIPCError as error:
        raise _UnshareableError(error) from None
    if any(one.is_cpu and one.numel() == 0 for one in model.parameters()):
        raise _UnshareableError("vLLM's CPU kernels have packed them outside the model")


class Loader(DefaultModelLoader):  # type: ignore[misc]
    def __init__(self, load_config: Any) -> None:
        super().__init__(dataclasses.replace(load_config, load_format="auto"))
        self.shared: SharedModel | None = None
        self._is_publishing = False
        self._computed: dict[str, torch.Tensor] = {}
        self._source = b""
        self._building_seconds = 0.0

    def _find_files(self, model_config: Any) -> list[str]:
        found = self._prepare_weights(model_config.model, None, model_config.revision, True, None)
        return sorted(found[1])

    def get_external_weight_memory(self, vllm_config: Any) -> int:
        if _obstacle_in(vllm_config):
            return 0
        name = _naming.name_for(vllm_config)
        size = _naming.make_room(name, self._find_files(vllm_config.model_config))
        record_external_weight_charge(name, size)
        return size

    def create_model(self, vllm_config: Any, model_config: Any, prefix: str = "") -> Any:
        start = time.perf_counter()
        if self._is_publishing:
            with _placing.for_each_new_parameter(_placing.make_publishable):
                model = super().create_model(vllm_config, model_config, prefix)
            self._computed = _state.copy_computed_buffers(model)
        else:
            model = super().create_model(vllm_config, model_config, prefix)
        self._building_seconds = time.perf_counter() - start
        return model

    def _build_on(self, state: Any, config: Any, device: torch.device) -> Any:
        with set_default_torch_dtype(config.model_config.dtype):
            with (
                device,
                _placing.StayHollow(),
                _placing.for_each_new_parameter(_placing.make_hollow),
            ):
                model = self.create_model(config, config.model_config)
            _state.install(model, state)
            shared = [one for one in model.parameters() if not one.is_meta]
            with weights_already_processed(), _placing.CopyOnWrite(shared):
                process_weights_after_loading(model, config.model_config, device)
        _state.drop_hollow_parameters(model)
        _reloading.end_first_load(model)
        return model.eval()

    def _load_shared(self, config: Any, loaded: list[Any]) -> Any:
        """`loaded` gets the model if this process has read the checkpoint."""
        load, start = super().load_model, time.perf_counter()

        def create() -> dict[str, Any]:
            if not loaded:
                self._is_publishing = True
                loaded.append(load(config, config.model_config))
            _check_shareable(loaded[0])
            return _state.state_of(loaded[0], self._computed)

        name, files = _naming.name_for(config), self._find_files(config.model_config)
        self._source = describe(files)
        _naming.make_room(name, files)
        is_trained = config.weight_transfer_config is not None
        if is_trained:
            _ranks.drop_unless_all_agree(name)
        source = None if _naming.outlasts(name, files) else files
        if source is None:
            _logger.warning(
                "The checkpoint's files have changed, but %s keeps a trainer's update. To load the "
                "files instead, remove it with `peermap rm`.",
                name,
            )
        try:
            state = peermap.torch.attach_state_dict(
                name, create=create, source=source, guarded=True, writable=is_trained
            )
        except Error as error:
            if not loaded or error.code not in ("EXHAUSTED", "UNSUPPORTED"):
                raise
            # Those frames would keep the weights' first memory beside their private copies.
            traceback.clear_frames(error.__traceback__)
            raise _UnshareableError(error) from None
        device = torch.device(self.load_config.device or config.device_config.device)
        weights = SharedWeights(state, device)
        if loaded:
            # A name can sleep only after its publisher has let go of its own mapping.
            model = loaded[0]
            _state.install(model, state)
            # This marks a model for vLLM's direct reload, which expects the old addresses.
            vars(model).pop("_ckpt_param_names", None)
        else:
            model = self._build_on(state, config, device)
        if not _state.has_same_kernels(model, state):
            if int(state[_state.STAMP]) != 0:
                raise RuntimeError(
                    f"{name} is for other kernels, and has a trainer's update; start with the "
                    "earlier settings, or remove it with `peermap rm`"
                )
            peermap.torch.default_client().remove_name(name)
            raise RuntimeError(f"{name} was for other kernels, and is now removed; start again")
        weights.copies = _state.private_copies(model, state)
        self.shared = SharedModel(model, config, weights)
        _logger.info(
            "%s the weights as %s, generation %d, in %.3f seconds besides building the layers",
            "Published" if loaded else "Attached",
            name,
            state.attachment.info.generation,
            time.perf_counter() - start - self._building_seconds,
        )
        return model

    def load_model(self, vllm_config: Any, model_config: Any, prefix: str = "") -> Any:
        speculation = vllm_config.speculative_config
        is_draft = speculation is not None and model_config is speculation.draft_model_config
        if is_draft or prefix or model_config is not vllm_config.model_config:
            return super().load_model(vllm_config, model_config, prefix)
        if obstacle := _obstacle_in(vllm_config):
            _logger.warning("The weights are not shared, since %s", obstacle)
            return super().load_model(vllm_config, model_config, prefix)
        loaded: list[Any] = []
        try:
            model = self._load_shared(vllm_config, loaded)
        except _UnshareableError as error:
            _logger.warning("The weights are not shared: %s", error)
            (model,) = loaded
            # vLLM's own sleep frees only memory from PyTorch's allocator.
            for parameter in model.parameters():
                if _native.holds(parameter.data_ptr()):
                    parameter.data = parameter.data.clone()
        self._is_publishing, self._computed = False, {}
        if loaded:
            gc.collect()
        torch.cuda.empty_cache()
        bind_model_loader(model, self)
        return model

    def reload_model(self, vllm_config: Any, model_config: Any, model: Any, **options: Any) -> None:
        """Shared weights outlast a sleep of level 2 too, so there is nothing to read again."""
        # vLLM makes a new loader for this call.
        first = get_bound_model_loader(model)
        if not any(_native.holds(one.data_ptr()) for one in model.parameters()):
            super().reload_model(vllm_config, model_config, model, **options)
        elif (
            getattr(first, "shared", None) is None
            or vllm_config.weight_transfer_config
            or describe(self._find_files(model_config)) != first._source
        ):
            raise RuntimeError(
                "shared weights are not reloaded from files; send them with the transfer backend "
                "`peermap`, or remove their name with `peermap rm` and restart the engine"
            )

    def on_sleep(self, level: int) -> None:
        if self.shared is not None:
            self.shared.sleep()

    def on_wake_up(self, tags: list[str] | None) -> None:
        if self.shared is not None and (tags is None or "weights" in tags):
            self.shared.wake()
