"""Keeps the ranks of one engine, each with a name of its own, on the same update."""

import contextlib
import logging
from typing import Any

import torch
from vllm.distributed import get_world_group

import peermap.torch
from peermap._errors import Error
from peermap.vllm._state import stamp_of

_logger = logging.getLogger("vllm.peermap")


def _gather(value: object) -> list[Any]:
    """From all ranks of the engine. For a mixture of experts that includes data-parallel ones."""
    group = get_world_group()
    values = [value] * group.world_size
    if group.world_size > 1:
        torch.distributed.all_gather_object(values, value, group.cpu_group)
    return values


def drop_unless_all_agree(name: str) -> None:
    """A rank whose name is lost reads the checkpoint, so the others must do that too."""
    stamp = stamp_of(name) if get_world_group().world_size > 1 else 0
    if len(set(_gather(stamp))) > 1 and stamp != 0:
        _logger.warning("The ranks have different updates, so all read the checkpoint again")
        with contextlib.suppress(Error):
            peermap.torch.default_client().remove_name(name)


def stop_unless_all_agree(was_applied: bool) -> None:
    if len(set(_gather(was_applied))) > 1:
        raise SystemExit("peermap: the engine stops, since only some of its ranks have the update")
