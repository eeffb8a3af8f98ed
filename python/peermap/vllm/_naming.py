"""The name of one worker's weights, and the removal of the names that it replaces."""

import contextlib
import dataclasses
import hashlib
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

_MOST_MODEL_BYTES = 120
_KERNEL_SWITCHES = ("VLLM_USE_", "VLLM_ROCM_USE_", "VLLM_MOE_")
# The keeper closes its copy of the memory just after a removal has returned.
_FREEING_SECONDS = 0.2


def name_for(config: Any) -> str:
    """Such as "vllm/org/model:bfloat16:tp1of2@GPU-5f3c1a9e#0a1b2c3d4e5f"."""
    model = config.model_config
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
    words.append(config.weight_transfer_config and "trained")
    on_gpu = config.device_config.device.type != "cpu"
    place = f"@GPU-{get_current_device_uuid().removeprefix('GPU-')[:8]}" if on_gpu else ""
    facts = (
        key,
        words,
        model.hf_config.to_json_string(),
        config.parallel_config.all2all_backend,
        getattr(model.multimodal_config, "mm_encoder_tp_mode", None),
        sorted(item for item in os.environ.items() if item[0].startswith(_KERNEL_SWITCHES)),
        (model.runner_type, model.convert_type, model.model_impl, config.lora_config is None),
        (vllm.__version__, torch.__version__, on_gpu and torch.cuda.get_device_capability()),
    )
    digest = hashlib.sha256(ascii(facts).encode()).hexdigest()[:12]
    text = os.fsencode(key["checkpoint"])[-_MOST_MODEL_BYTES:].decode(errors="ignore").lstrip("/")
    return f"vllm/{':'.join(filter(None, [text, *words]))}{place}#{digest}"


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
            elif info.name != name:
                is_stale = info.attachments == 0
            else:
                is_stale = info.state == "torn" or (
                    outdated_generation(client, name, describe(files), None) != 0
                )
            if is_stale:
                client.remove_name(info.name)
                time.sleep(_FREEING_SECONDS)
            elif info.name == name and info.device not in (None, "host"):
                kept = info.size
    return kept
