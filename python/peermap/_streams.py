"""Streams."""

from collections.abc import Callable

from peermap import _callbacks, _native
from peermap._common import DeviceLike, MemoryLike, StreamLike


def synchronize(stream: StreamLike, timeout: float | None = None) -> None:
    """Waits until a stream's work has ended. The stream may belong to a framework.

    Raises PEER_LOST, once, if the stream was released from a wait for a peer that has died. Until
    the loss has been reported in this way, the stream refuses new signals and messages.
    """
    _native.stream_synchronize(stream, timeout)


class Stream(_native.Stream):
    """A queue of work on one device, by default the current GPU or else the host.

    It does not synchronise with the default stream. Every `stream` parameter also accepts a
    framework's stream.
    """

    def __init__(self, device: DeviceLike = None) -> None:
        self.device = _native.resolve_device(device)
        super().__init__(self.device)

    @property
    def native(self) -> int:
        """The cudaStream_t or hipStream_t, to launch kernels on; 0 on the host."""
        return self._native()

    @property
    def lost_word(self) -> int:
        """The address of a 64-bit word that the stream's kernels can read to detect a lost peer.

        The word is nonzero once the stream has been released from a wait that cannot complete.
        """
        return _native.stream_lost_word(self)

    def copy(self, destination: MemoryLike, source: MemoryLike) -> None:
        """Enqueues a copy of all of `source`.

        Each is contiguous, or a 2D or 3D block of an array. Both are kept alive meanwhile.
        """
        _native.stream_copy(self, destination, source)

    def notify(self, on_done: Callable[[], object]) -> None:
        """Calls back, on the library's thread, when the work now in the stream has ended."""
        _callbacks.call_once(on_done, lambda key: _native.stream_notify(self, key))

    def synchronize(self, timeout: float | None = None) -> None:
        """As `peermap.synchronize`."""
        synchronize(self, timeout)

    def close(self) -> None:
        """Returns at once; queued work still runs."""
        self._close()

    def __enter__(self) -> "Stream":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
