"""Exports and maps many tensors' memory in one round trip, ahead of their separate envelopes.

It only warms the caches. So a failure is left for the tensor in question to meet and to report.
"""

import contextlib
from collections import OrderedDict, defaultdict
from typing import Any

import torch

from peermap import _native
from peermap._common import DAEMON_TIMEOUT
from peermap._errors import Error
from peermap.torch._connection import default_client
from peermap.torch._tensors import own_name

# By the UUID of their device.
Tokens = dict[bytes, list[bytes]]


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
            tokens[uuid] = _native.export(client, some, None, DAEMON_TIMEOUT)
    return tokens


def new_ordered_dict(tokens: Tokens) -> OrderedDict[Any, Any]:
    client = default_client()._native
    for device, uuid, _ in _native.devices():
        if uuid in tokens:
            with contextlib.suppress(Error):
                _native.open(client, tokens[uuid], device, False, DAEMON_TIMEOUT)
    return OrderedDict()
