"""A Llama with random weights, and the GPU memory that its benchmarks use."""

import argparse
import contextlib
import gc
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers

import peermap.torch

SIZES = {
    "cuda": {"hidden_size": 4096, "intermediate_size": 14336, "vocab_size": 128256},
    "cpu": {
        "hidden_size": 256,
        "num_attention_heads": 8,
        "intermediate_size": 512,
        "vocab_size": 1024,
    },
}


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    device: str

    @property
    def files(self) -> list[str]:
        return sorted(map(str, self.folder.glob("*.safetensors")))

    @property
    def size(self) -> int:
        return sum(Path(file).stat().st_size for file in self.files)

    def answer(self, model: Any) -> list[float]:
        with torch.no_grad():
            logits = model(torch.tensor([[5, 17, 29]], device=self.device)).logits
        return list(logits[0, -1, :64].tolist())


def used_bytes() -> int:
    free, total = torch.cuda.mem_get_info()
    return total - free


def peak_bytes(work: Callable[[], object]) -> int:
    """The most that the whole GPU's use rises during the work."""
    before = peak = used_bytes()
    with ThreadPoolExecutor(1) as pool:
        working = pool.submit(work)
        while not working.done():
            peak = max(peak, used_bytes())
            time.sleep(0.001)
        working.result()
    return max(peak, used_bytes()) - before


def free_everything() -> None:
    client = peermap.torch.default_client()
    gc.collect()
    for info in client.list_names():
        client.remove_name(info.name)
    peermap.torch.reclaim()
    torch.cuda.empty_cache()
    # The daemon and its keeper close their descriptors after the call has returned.
    time.sleep(0.2)


def write(checkpoint: Checkpoint) -> list[float]:
    config = transformers.LlamaConfig(num_key_value_heads=8, **SIZES[checkpoint.device])
    with torch.device(checkpoint.device):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.save_pretrained(checkpoint.folder, max_shard_size="5GB")
    return checkpoint.answer(model)


@contextlib.contextmanager
def temporary_checkpoint(parser: argparse.ArgumentParser, device: str) -> Iterator[Checkpoint]:
    if peermap.torch.default_client().list_names():
        parser.error("it removes all your names, so give it a daemon of its own with `peermap run`")
    transformers.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as folder:
        try:
            yield Checkpoint(Path(folder), device)
        finally:
            free_everything()
