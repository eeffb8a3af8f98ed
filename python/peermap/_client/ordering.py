"""Creating and opening events, timelines, channels and groups."""

from peermap import _native
from peermap._channels import Channel
from peermap._common import DEFAULT_TIMEOUT, DeviceLike
from peermap._errors import Error
from peermap._groups import Group
from peermap._ordering import Event, Timeline
from peermap._token import Token, TokenLike


class OrderingCalls:
    _native: _native.Client

    def open_event(
        self,
        token: TokenLike,
        *,
        device: DeviceLike = None,
        timeout: float | None = DEFAULT_TIMEOUT,
    ) -> Event:
        """Opens an event's token, for the streams of `device`."""
        return Event._opened(
            _native.event_open(self._native, bytes(Token(token)), device, timeout), self
        )

    def create_timeline(self, *, signaller: bool = True) -> Timeline:
        """Creates a timeline with the value 0.

        Only a signaller may signal, and only a signaller's death ends the timeline.
        """
        return Timeline(_native.timeline_create(self._native, signaller), self)

    def open_timeline(
        self, token: TokenLike, *, signaller: bool = False, timeout: float | None = DEFAULT_TIMEOUT
    ) -> Timeline:
        """Opens a timeline's token."""
        return Timeline(
            _native.timeline_open(self._native, bytes(Token(token)), signaller, timeout), self
        )

    def create_channel(self, device: DeviceLike = None) -> Channel:
        """One end of a new channel, for the streams of `device`."""
        device = _native.resolve_device(device)
        return Channel(_native.channel_create(self._native, device), device, self)

    def open_channel(
        self,
        token: TokenLike,
        *,
        device: DeviceLike = None,
        timeout: float | None = DEFAULT_TIMEOUT,
    ) -> Channel:
        """The other end of a channel, for the streams of `device`."""
        device = _native.resolve_device(device)
        return Channel(
            _native.channel_open(self._native, bytes(Token(token)), device, timeout), device, self
        )

    def join_group(
        self,
        name: str,
        *,
        rank: int | None = None,
        size: int | None = None,
        job: str | None = None,
        device: DeviceLike = None,
        timeout: float | None = DEFAULT_TIMEOUT,
    ) -> Group:
        """Joins a group, and waits until every rank has joined.

        `rank` and `size` default to the node-local values from torchrun, mpirun or srun. `job`
        separates the groups of different jobs. It defaults to $PEERMAP_JOB, else the launcher's
        name for the job, else the identity of the parent process.
        """
        if (rank is None) != (size is None) or size == 0:
            raise Error("INVALID_ARGUMENT", "give both a rank and a size above 0, or neither")
        device = _native.resolve_device(device)
        joined = _native.group_join(self._native, name, rank or 0, size or 0, job, device, timeout)
        return Group(*joined, device, self)
