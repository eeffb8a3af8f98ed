"""Gets a model's weights from the daemon, publishing them first if nobody has."""

import gc
import hashlib
import itertools
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

import peermap
from peermap._client import Client
from peermap.torch import AttachedStateDict, attach_state_dict
from peermap.torch._tensors import own_name

_ALIGNMENT = 512
_LONGEST_TITLE = 200


def _move(model: torch.nn.Module, client: Client, device: torch.device) -> torch.nn.Module:
    """Puts the weights straight into persistent memory, so that the GPU never has them twice."""
    tensors = list(itertools.chain(model.parameters(), model.buffers()))
    sizes = [-(-tensor.nbytes // _ALIGNMENT) * _ALIGNMENT for tensor in tensors]
    buffer = client.alloc(max(sum(sizes), 1), device=own_name(device))
    for tensor, start in zip(tensors, itertools.accumulate(sizes, initial=0), strict=False):
        if tensor.numel() == 0:
            tensor.data = tensor.data.to(device)
            continue
        dtype = str(tensor.dtype).removeprefix("torch.")
        place = buffer[start : start + tensor.nbytes].tensor(tuple(tensor.shape), dtype)
        tensor.data = torch.utils.dlpack.from_dlpack(place).copy_(tensor.data)
    return model


@dataclass
class Store:
    client: Client
    device: torch.device
    name: str | None
    private: list[str]

    def _attach(self, name: str, **options: object) -> AttachedStateDict:
        with torch.cuda.device(self.device if self.device.type == "cuda" else -1):
            return attach_state_dict(
                name,
                private=self.private,
                guarded=True,
                client=self.client,
                **options,  # type: ignore[arg-type]
            )

    def get_checkpoint(self, path: Path) -> AttachedStateDict:
        """The tensors as they are in the files, which `peermap load` publishes too."""
        while True:
            info = self.client.load(path, name=self.name, device=own_name(self.device))
            state = self._attach(info.name)
            # Otherwise another process may have loaded other files under that name meanwhile.
            if state.attachment.info.generation == info.generation:
                return state
            again = self.client.load(path, name=self.name, device=own_name(self.device))
            if state.attachment.metadata == self._attach(again.name).attachment.metadata:
                return state

    def get_converted(
        self, model: str, how: str, files: Sequence[Path | str], load: Callable[[], torch.nn.Module]
    ) -> AttachedStateDict:
        """The state of the model that `load` returns on the CPU. `how` is all that decides it."""
        uuid = next(
            one.uuid for one in peermap.devices() if one.device == _library_name(self.device)
        )
        title = os.path.realpath(model) if os.path.exists(model) else model
        digest = hashlib.sha256(ascii((title, how, uuid)).encode()).hexdigest()
        short = title.encode(errors="replace")[-_LONGEST_TITLE:].decode(errors="ignore")
        made = False

        def create() -> torch.nn.Module:
            nonlocal made
            made = True
            return _move(load(), self.client, self.device)

        name = self.name or f"{short}#{digest[:8]}"
        state = self._attach(name, create=create, source=[*files, f"sha256:{digest}"])
        if made:
            # The name cannot sleep while the first model's cycles keep its memory.
            gc.collect()
        return state


def _library_name(device: torch.device) -> str:
    return "host" if device.type == "cpu" else str(own_name(device))
