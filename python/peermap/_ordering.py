"""Events and timelines."""

from peermap import _native
from peermap._common import DEFAULT_TIMEOUT, Access, DeviceLike, HandleOwner, StreamLike
from peermap._errors import Error
from peermap._token import Token


class Event(HandleOwner):
    """Completes when the work before its latest record, by any process, has ended.

    `Client.export` makes its token. On a GPU nobody can release a stream that waits for an event
    whose recorder has died; a timeline has no such flaw.
    """

    def __init__(self, device: DeviceLike = None) -> None:
        super().__init__(_native.event_create(device))

    @classmethod
    def _opened(cls, handle: _native.Handle, *needs: object) -> "Event":
        event = cls.__new__(cls)
        HandleOwner.__init__(event, handle, *needs)
        return event

    def record(self, stream: StreamLike) -> None:
        """Makes the event incomplete until the work now in `stream` has ended."""
        _native.event_record(self._handle, stream)

    def wait(self, stream: StreamLike) -> None:
        """Holds the stream's later work until the latest record is complete."""
        _native.event_hold(self._handle, stream)

    def query(self) -> bool:
        """Whether it is complete. PEER_LOST if it is not, and its creator has died."""
        return _native.event_query(self._handle)

    def synchronize(self, timeout: float | None = None) -> None:
        """Waits on the host until it is complete."""
        _native.event_wait(self._handle, timeout)


class Timeline(HandleOwner):
    """A counter from 0 to 2**62 - 1 that streams and hosts of any process signal and wait on.

    It ends when a signaller dies or the last one closes. Waits for higher values then raise
    PEER_LOST, and streams that were waiting are released.
    """

    @property
    def value(self) -> int:
        """What it has reached."""
        return _native.timeline_value(self._handle)

    def export(
        self, *, access: Access | None = None, timeout: float | None = DEFAULT_TIMEOUT
    ) -> Token:
        """A token for `Client.open_timeline`. It is stale once the creator has closed its own."""
        return Token(_native.timeline_export(self._handle, access, timeout))

    def signal(self, value: int, *, stream: StreamLike = None) -> None:
        """Raises it to `value`: now, or after the earlier work of `stream`."""
        _native.timeline_signal(self._handle, value, stream)

    def wait(self, value: int, *, timeout: float | None = None, stream: StreamLike = None) -> None:
        """Waits until it has at least `value`; or returns at once, and has `stream` wait."""
        if stream is None:
            _native.timeline_wait(self._handle, value, timeout)
        elif timeout is None:
            _native.timeline_hold(self._handle, value, stream)
        else:
            raise Error(
                "INVALID_ARGUMENT", "a stream's wait cannot time out; give one or the other"
            )
