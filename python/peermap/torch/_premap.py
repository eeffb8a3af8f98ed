"""Exports and maps many tensors' memory in one round trip, ahead of their separate envelopes.

It only warms the caches. So a failure is left for the tensor in question to meet and to report.
"""

import contextlib
from collections import OrderedDict, defaultdict
from typing import Any

import torch

from peermap import _native
from peermap._common import DEFAULT_TIMEOUT
from peermap._errors import Error
from peermap.torch._connection import default_client
from peermap.torch._tensors import own_name

# By the UUID of their device.
Tokens = dict[bytes, list[bytes]]

KINDS = (torch.Tensor, torch.nn.Parameter)
CONTAINERS = (list, tuple, dict)
_OF_INTEREST = frozenset((*KINDS, *CONTAINERS))


def announce(tensors: list[torch.Tensor]) -> Tokens:
    ranges = defaultdict(list)
    for tensor in tensors:
        storage = tensor.untyped_storage()
        if size := storage.nbytes():
            ranges[tensor.get_device()].append((storage.data_ptr(), size))
    uuids = {device: uuid for device, uuid, _ in _native.devices()}
    client, tokens = default_client()._native, {}
    for gpu, some in ranges.items():
        with contextlib.suppress(Error, KeyError):
            uuid = uuids["host" if gpu < 0 else own_name(gpu)]
            tokens[uuid] = _native.export(client, some, None, DEFAULT_TIMEOUT)
    return tokens


def premap(tokens: Tokens) -> None:
    client = default_client()._native
    for device, uuid, _ in _native.devices():
        if uuid in tokens:
            with contextlib.suppress(Error):
                _native.open(client, tokens[uuid], device, False, DEFAULT_TIMEOUT)


def new_ordered_dict(tokens: Tokens) -> OrderedDict[Any, Any]:
    premap(tokens)
    return OrderedDict()


def find_tensors(message: Any) -> list[torch.Tensor]:
    """Those in plain containers, which are sure to be pickled. Other objects may leave some out."""
    found: list[torch.Tensor] = []
    waiting, seen = [message], {id(message)}
    while waiting:
        container = waiting.pop()
        items = tuple(container.values() if type(container) is dict else container)
        if _OF_INTEREST.isdisjoint(map(type, items)):
            continue
        for item in items:
            if type(item) in KINDS:
                found.append(item)
            elif type(item) in CONTAINERS and id(item) not in seen:
                seen.add(id(item))
                waiting.append(item)
    return found
