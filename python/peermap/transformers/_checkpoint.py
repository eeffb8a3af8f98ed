"""Finds a model's files, and whether their tensors can be its parameters as they are."""

import collections
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors
import torch
import transformers

_DTYPES = {"F16": torch.float16, "BF16": torch.bfloat16, "F32": torch.float32, "F64": torch.float64}
# The share of a model's bytes that may need converting, and so be a copy in each process.
_MOST_CONVERTED = 0.01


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

    def suits(self, empty: torch.nn.Module, dtype: torch.dtype | None) -> bool:
        """Whether it has a tensor of the right shape and dtype for nearly every parameter."""
        stored: collections.Counter[tuple[Any, ...]] = collections.Counter()
        for shard in self.shards:
            with safetensors.safe_open(shard, "pt") as file:
                for key in file.keys():  # noqa: SIM118
                    tensor = file.get_slice(key)
                    kind = (_DTYPES.get(tensor.get_dtype()), *tensor.get_shape())
                    stored[kind] += 1
        dtype = dtype or next((kind[0] for kind in stored if kind[0]), None)
        needed = collections.Counter((dtype, *one.shape) for one in empty.parameters())

        def size(counts: collections.Counter[tuple[Any, ...]]) -> int:
            return sum(torch.Size(kind[1:]).numel() * count for kind, count in counts.items())

        return size(needed - stored) <= _MOST_CONVERTED * size(needed)


def read_base_of_adapter(model: str, hub: dict[str, Any]) -> str | None:
    """The base model, if `model` has a peft adapter. A whole model's folder is its own base."""
    adapter = find_file(model, "adapter_config.json", hub)
    if adapter is None:
        return None
    if Path(model, "config.json").exists():
        return model
    return str(json.loads(adapter.read_bytes())["base_model_name_or_path"])
