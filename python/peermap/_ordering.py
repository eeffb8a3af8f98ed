"""Events and timelines."""

from peermap import _native
from peermap._common import DEFAULT_TIMEOUT, Access, DeviceLike, HandleOwner, StreamLike
from peermap._errors import Error
from peermap._token import Token


class Event(HandleOwner):
    """An interprocess event. It completes when the work before its latest record has ended.

    Any process may record the event, and `Client.export` makes its token. On a GPU, nothing can
    release a stream that waits for an event whose recording process has died. Timelines do not have
    this problem.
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
        """Makes the stream's later work wait until the latest record is complete."""
        _native.event_hold(self._handle, stream)

    def query(self) -> bool:
        """Whether the event is complete. Raises PEER_LOST if it is not and its creator died."""
        return _native.event_query(self._handle)

    def synchronize(self, timeout: float | None = None) -> None:
        """Waits on the host until it is complete."""
        _native.event_wait(self._handle, timeout)


class Timeline(HandleOwner):
    """A counter from 0 to 2**62 - 1 that streams and threads of any process signal and wait on.

    The timeline ends when a signaller dies or the last signaller closes its handle. Waits for
    higher values then raise PEER_LOST, and streams that were waiting are released.
    """

    @property
    def value(self) -> int:
        """The timeline's current value."""
        return _native.timeline_value(self._handle)

    def export(
        self, *, access: Access | None = None, timeout: float | None = DEFAULT_TIMEOUT
    ) -> Token:
        """Returns a token for `Client.open_timeline`.

        The token is stale once the creator has closed its handle.
        """
        return Token(_native.timeline_export(self._handle, access, timeout))

    def set_replay_step(self, step: int) -> None:
        """Lets a CUDA graph capture signals and waits. Each replay adds `step` to their values."""
        _native.timeline_set_replay_step(self._handle, step)

    def signal(self, value: int, *, stream: StreamLike = None) -> None:
        """Advances the timeline to `value`, either now or after the earlier work of `stream`."""
        _native.timeline_signal(self._handle, value, stream)

    def wait(self, value: int, *, timeout: float | None = None, stream: StreamLike = None) -> None:
        """Waits until the timeline has at least `value`.

        With `stream`, the call returns at once and makes the stream wait instead.
        """
        if stream is None:
            _native.timeline_wait(self._handle, value, timeout)
        elif timeout is None:
            _native.timeline_hold(self._handle, value, stream)
        else:
            raise Error(
                "INVALID_ARGUMENT", "a stream's wait cannot time out; give one or the other"
            )
