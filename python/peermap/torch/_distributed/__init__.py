"""The "peermap" backend of torch.distributed."""

from collections.abc import KeysView
from typing import Any

import torch.distributed as dist

NAME = "peermap"


class _Plugins(dict[str, Any]):
    """Leaves this backend out of `keys()`.

    If PyTorch finds any key there, it gives a group such as "cpu:gloo" no default backend.
    """

    def keys(self) -> KeysView[str]:  # type: ignore[override]
        return {key: None for key in self if key != NAME.upper()}.keys()


def _create(options: Any, _backend_options: object) -> object:
    from peermap.torch._distributed.process_group import ProcessGroup

    return ProcessGroup(options)


def register() -> None:
    if dist.is_available():
        dist.Backend._plugins = _Plugins(dist.Backend._plugins)
        dist.Backend.register_backend(NAME, _create, extended_api=True, devices=["cpu", "cuda"])
