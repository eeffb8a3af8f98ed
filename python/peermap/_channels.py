"""Channels and requests."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from peermap import _native
from peermap._common import DEFAULT_TIMEOUT, Access, HandleOwner, MemoryLike, StreamLike
from peermap._token import Token

ANY_TAG = -1


@dataclass(frozen=True)
class Transfer:
    """A completed transfer: `size` bytes were moved, of the `message_size` that were sent."""

    size: int
    message_size: int
    tag: int
    truncated: bool
    staged: bool


class Request(HandleOwner):
    """A send, receive or collective that has been posted. Dropping the request does not stop it."""

    def wait(self, stream: StreamLike) -> None:
        """Makes the stream's later work wait until the transfer is complete."""
        wait_all([self], stream)

    def synchronize(self, timeout: float | None = None) -> Transfer:
        """Waits on the host until the transfer is complete."""
        return Transfer(*_native.request_wait(self._handle, timeout))


def wait_all(requests: Iterable[Request], stream: StreamLike) -> None:
    """Makes the stream's later work wait until all the transfers are complete."""
    _native.requests_hold([request._handle for request in requests], stream)


def wait_any(requests: Sequence[Request], timeout: float | None = None) -> int:
    """Waits on the host, and returns the index of the first request that has ended or failed."""
    return _native.requests_wait_any([request._handle for request in requests], timeout)


class Channel(HandleOwner):
    """One end of a channel. The two ends send each other tagged messages in stream order.

    A message is contiguous memory or a 2D or 3D block of an array, such as `grid[:, 0]`. It is kept
    alive until its transfer is complete. Posting returns at once, unless the other end has not been
    opened yet; `timeout` limits that wait. A receive matches the earliest unmatched send with its
    tag, and truncates a message that does not fit.
    """

    def __init__(self, handle: _native.Handle, device: str, *needs: object) -> None:
        super().__init__(handle, *needs)
        self.device = device

    def export(
        self, *, access: Access | None = None, timeout: float | None = DEFAULT_TIMEOUT
    ) -> Token:
        """Returns the token for `Client.open_channel`. The token can be opened once."""
        return Token(_native.channel_export(self._handle, access, timeout))

    def send(
        self,
        message: MemoryLike,
        stream: StreamLike,
        *,
        tag: int = 0,
        timeout: float | None = DEFAULT_TIMEOUT,
    ) -> Request:
        """Sends after the stream's earlier work. Later work waits until the message is received."""
        return self._post(message, stream, tag, timeout, receives=False, holds=True)

    def receive(
        self,
        into: MemoryLike,
        stream: StreamLike,
        *,
        tag: int = ANY_TAG,
        timeout: float | None = DEFAULT_TIMEOUT,
    ) -> Request:
        """Receives after the stream's earlier work. Later work waits until the message arrives."""
        return self._post(into, stream, tag, timeout, receives=True, holds=True)

    def start_send(
        self,
        message: MemoryLike,
        stream: StreamLike,
        *,
        tag: int = 0,
        timeout: float | None = DEFAULT_TIMEOUT,
    ) -> Request:
        """Like `send`, but the stream does not wait for the transfer until `Request.wait`."""
        return self._post(message, stream, tag, timeout, receives=False, holds=False)

    def start_receive(
        self,
        into: MemoryLike,
        stream: StreamLike,
        *,
        tag: int = ANY_TAG,
        timeout: float | None = DEFAULT_TIMEOUT,
    ) -> Request:
        """Like `receive`, but the stream does not wait for the transfer until `Request.wait`."""
        return self._post(into, stream, tag, timeout, receives=True, holds=False)

    def probe(self, *, tag: int = ANY_TAG, timeout: float | None = None) -> Transfer:
        """Waits for a send that a receive with `tag` would match, without receiving it."""
        return Transfer(*_native.channel_probe(self._handle, tag, timeout))

    def _post(
        self,
        memory: MemoryLike,
        stream: StreamLike,
        tag: int,
        timeout: float | None,
        *,
        receives: bool,
        holds: bool,
    ) -> Request:
        return Request(
            _native.post(self._handle, memory, receives, holds, tag, stream, self.device, timeout),
            self,
        )
