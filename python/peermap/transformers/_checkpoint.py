"""Finds a model's files, and reads which tensors they have."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers


def find_file(model: str, name: str, hub: dict[str, Any]) -> Path | None:
    """Downloads the file if need be."""
    # The keyword tells a missing file from a failure of the network.
    found = transformers.utils.cached_file(
        model, name, _raise_exceptions_for_missing_entries=False, **hub
    )
    return Path(found) if found else None


@dataclass
class Checkpoint:
    # The one file, or the index.
    path: Path
    shards: list[Path]

    @classmethod
    def find(cls, model: str, variant: str | None, hub: dict[str, Any]) -> "Checkpoint | None":
        """None if the model has no safetensors."""
        tag = f".{variant}" if variant else ""
        if single := find_file(model, f"model{tag}.safetensors", hub):
            return cls(single, [single])
        index = find_file(model, f"model.safetensors.index{tag}.json", hub)
        if index is None:
            return None
        shards, _ = transformers.utils.hub.get_checkpoint_shard_files(model, index, **hub)
        return cls(index, [Path(shard) for shard in shards])

    def read_headers(self) -> dict[str, torch.Tensor]:
        """Its tensors on the meta device."""
        read = transformers.modeling_utils.load_state_dict
        return {key: one for shard in self.shards for key, one in read(shard, "meta").items()}


def read_base_of_adapter(model: str, hub: dict[str, Any]) -> str | None:
    """The base model, if `model` has a peft adapter. A whole model's folder is its own base."""
    adapter = find_file(model, "adapter_config.json", hub)
    if adapter is None:
        return None
    if Path(model, "config.json").exists():
        return model
    return str(json.loads(adapter.read_bytes())["base_model_name_or_path"])
