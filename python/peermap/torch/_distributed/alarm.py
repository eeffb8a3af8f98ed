"""Reports a failure that has released a GPU stream, since PyTorch's own calls cannot."""

import contextlib
import itertools
import time
from collections.abc import Callable

import torch.distributed as dist

from peermap import _native, _unwritten
from peermap._errors import Error
from peermap._groups import Group
from peermap._streams import synchronize

# How many seconds a stream may stay blocked after its group has failed.
GRACE = 10
_keys = itertools.count(1)


def acknowledge(stream: object) -> None:
    """Lets other groups use a stream again that a failure has released."""
    with contextlib.suppress(Error):
        synchronize(stream, GRACE)


class Alarm:
    """Raises an exception in the main thread, once, before a failure releases a stream."""

    def __init__(self, group: Group, is_being_explained: Callable[[], bool]) -> None:
        self.failure = ""
        # By handle, the streams on which the group has been used.
        self.streams: dict[int, object] = {}
        self._is_being_explained = is_being_explained
        self._key = next(_keys)
        _unwritten.groups[self._key] = self._explain
        _native.group_alarm(group._handle, self._key)

    def note(self, cause: object) -> None:
        self.failure = self.failure or f"peermap: {cause}"

    def check(self) -> None:
        if self.failure:
            raise dist.DistBackendError(self.failure)

    def disarm(self) -> None:
        _unwritten.groups.pop(self._key, None)

    def close(self) -> None:
        """Waits for the streams."""
        for stream in list(self.streams.values()):
            acknowledge(stream)
        self.disarm()

    def _explain(self) -> Exception:
        patience = time.monotonic() + 2
        while not self.failure and self._is_being_explained() and time.monotonic() < patience:
            time.sleep(0.01)
        self.note("an operation has failed, since a rank was lost")
        self.disarm()
        self.close()
        return dist.DistBackendError(self.failure)
