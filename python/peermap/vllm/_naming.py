"""The name of one worker's weights, and the removal of the names that it replaces."""

import contextlib
import dataclasses
import hashlib
import logging
import os
import time
from typing import Any

import torch
import vllm
from vllm.preload.protocol import get_current_device_uuid
from vllm.preload.utils import build_weight_cache_key

import peermap.torch
from peermap._errors import Error
from peermap.torch._sources import describe
from peermap.torch._state_dicts import outdated_generation
from peermap.vllm._state import stamp_of

_logger = logging.getLogger("vllm.peermap")
_MOST_MODEL_BYTES = 120
# The variables that can decide which weights a rank has, or their layout.
_SWITCHES = (
    "VLLM_USE_",
    "VLLM_ROCM_USE_",
    "VLLM_MOE_",
    "VLLM_PP_LAYER_",
    "VLLM_DCP_",
    "VLLM_REPLICATE_",
)
# `vllm serve` sets the first one by itself.
_OTHER_SWITCHES = ("VLLM_USE_RUST_", "VLLM_USE_FLASHINFER_SAMPLER", "VLLM_USE_FASTOKENS")
_TRAINED = "trained"
# The keeper closes its copy of the memory just after a removal has returned.
_FREEING_SECONDS = 0.2


def name_for(config: Any) -> str:
    """Such as "vllm/org/model:bfloat16:tp1of2@GPU-5f3c1a9e#0a1b2c3d4e5f"."""
    model, parallel = config.model_config, config.parallel_config
    key = dataclasses.asdict(build_weight_cache_key(config, model))
    # A change of the files makes the same name anew.
    key["checkpoint"] = os.path.realpath(model.model) if os.path.isdir(model.model) else model.model
    words = [str(model.dtype).removeprefix("torch."), model.quantization]
    words += [
        f"{kind}{key[f'{kind}_rank']}of{key[f'{kind}_size']}"
        for kind in ("tp", "pp", "dp")
        if key[f"{kind}_size"] > 1
    ]
    # Weights that a trainer changes are never served as the checkpoint's.
    words.append(config.weight_transfer_config and _TRAINED)
    on_gpu = config.device_config.device.type != "cpu"
    place = f"@GPU-{get_current_device_uuid().removeprefix('GPU-')[:8]}" if on_gpu else ""
    facts = (
        key,
        words,
        model.hf_config.to_json_string(),
        parallel.all2all_backend,
        (parallel.decode_context_parallel_size, parallel.prefill_context_parallel_size),
        bool(parallel.dcp_q_replicate),
        getattr(model.multimodal_config, "mm_encoder_tp_mode", None),
        sorted(
            (name, value)
            for name, value in os.environ.items()
            if name.startswith(_SWITCHES) and not name.startswith(_OTHER_SWITCHES)
        ),
        (model.runner_type, model.convert_type, model.model_impl, config.lora_config is None),
        (vllm.__version__, torch.__version__, on_gpu and torch.cuda.get_device_capability()),
    )
    digest = hashlib.sha256(ascii(facts).encode()).hexdigest()[:12]
    text = os.fsencode(key["checkpoint"])[-_MOST_MODEL_BYTES:].decode(errors="ignore").lstrip("/")
    return f"vllm/{':'.join(filter(None, [text, *words]))}{place}#{digest}"


def _is_trained(name: str) -> bool:
    return name.rpartition("#")[0].partition("@GPU-")[0].endswith(f":{_TRAINED}")


def outlasts(name: str, files: list[str]) -> bool:
    """Whether the files have changed, but the name stays since it may be an update's only copy."""
    client = peermap.torch.default_client()
    try:
        is_older = (
            _is_trained(name) and outdated_generation(client, name, describe(files), None) != 0
        )
    except Error as error:
        if error.code not in ("NOT_FOUND", "PEER_LOST"):
            raise
        return False
    return is_older and stamp_of(name) != 0


def make_room(name: str, files: list[str]) -> int:
    """Removes what `name` would replace, and returns the bytes that it already has on a GPU.

    A GPU rarely has room for two versions of a model.
    """
    client = peermap.torch.default_client()
    family = name.rpartition("#")[0]
    kept = 0
    for info in client.list_names():
        if info.user != os.geteuid() or info.name.rpartition("#")[0] != family:
            continue
        with contextlib.suppress(Error):
            if not info.persistent or info.state in ("filling", "updating"):
                is_stale = False
            elif info.name != name and _is_trained(name):
                _logger.warning(
                    "%s is for other options or releases, so this engine does not get its updates. "
                    "It may be their only copy, and stays until you remove it with `peermap rm`.",
                    info.name,
                )
                is_stale = False
            elif info.name != name:
                is_stale = info.attachments == 0
            else:
                is_stale = info.state == "torn" or (
                    outdated_generation(client, name, describe(files), None) != 0
                    and not outlasts(name, files)
                )
            if is_stale:
                client.remove_name(info.name)
                time.sleep(_FREEING_SECONDS)
            elif info.name == name and info.device not in (None, "host"):
                kept = info.size
    return kept
