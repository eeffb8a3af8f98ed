"""Memory that is found by name, and can outlive its owner."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from peermap import _native
from peermap._common import DEFAULT_TIMEOUT, BytesLike, Closable, HandleOwner, StreamLike
from peermap._memory import Memory, Tensor
from peermap._streams import synchronize


@dataclass(frozen=True)
class NameInfo:
    """A snapshot of a name's state.

    `generation` increases with every publish and commit. `size` is the total size of the
    allocations that contain the ranges. `device` is the first range's device, as the publisher
    numbers it. `time_to_live` is the remaining time, and `writer_pid` is the process that is
    filling or updating the name.
    """

    name: str
    user: int
    state: Literal["absent", "filling", "ready", "updating", "torn", "asleep"]
    generation: int
    range_count: int
    size: int
    metadata_size: int
    device: str | None
    persistent: bool
    time_to_live: float | None
    attachments: int
    writer_pid: int | None


def to_bytes(metadata: BytesLike) -> bytes:
    """Converts to bytes. Unlike `bytes`, it rejects an integer instead of making zeros."""
    return memoryview(metadata).tobytes()


class Attachment(Closable):
    """A mapping of the memory that a name pointed to.

    It stays mapped whatever happens to the name, its publisher or the daemon. Only a guarded
    attachment is unmapped when its name is put to sleep.
    """

    def __init__(self, native: _native.Attachment, *needs: object) -> None:
        self._native = native
        self._needs = needs

    @property
    def ranges(self) -> list[Memory]:
        """The ranges, in the order in which they were published."""
        return [Memory(array) for array in self._native.ranges()]

    @property
    def metadata(self) -> bytes:
        """The metadata as it was at the attach or at the latest remap."""
        return self._native.metadata()

    @property
    def info(self) -> NameInfo:
        """The latest state of this memory that the process received. Does not ask the daemon."""
        return NameInfo(*self._native.info())

    @property
    def closed(self) -> bool:
        """Whether it has been closed."""
        return self._native.closed()

    def tensors(self) -> dict[str, Tensor]:
        """The tensors of a name that `Client.publish_dict` has published."""
        arrays = self._native.tensors(_native.ARRAYS)
        return {name: Tensor(array) for name, array in arrays.items()}

    def set_guarded(self, guarded: bool = True, timeout: float | None = DEFAULT_TIMEOUT) -> None:
        """Says whether this process uses the memory only under `guard`."""
        self._native.set_guarded(guarded, timeout)

    @contextlib.contextmanager
    def guard(self, *streams: StreamLike, timeout: float | None = None) -> Iterator[None]:
        """Keeps updates and sleeps away until the block's work in the streams has ended.

        The block first waits for an update that is under way. Updates wait only for the guards of
        an attachment that is `guarded`. Raises PEER_LOST if the memory is torn, and UNREACHABLE if
        the name is asleep.
        """
        if not streams and self.info.device not in (None, "host"):
            raise TypeError("name the streams that use the GPU memory; 0 is the default stream")
        guard = self._native.guard(False, timeout)
        try:
            yield
        finally:
            guard.release(list(streams))

    def release(self, timeout: float | None = None) -> None:
        """Waits for the memory's known streams, then unmaps the memory but keeps its addresses.

        The attachment's ranges and tensors still exist, but using them faults until `remap`.
        """
        self._native.release(timeout)

    def remap(self, timeout: float | None = None) -> None:
        """Maps the name's current memory at the same addresses, so the tensors are valid again."""
        self._native.remap(timeout)

    def close(self) -> None:
        """Stops the callback. The memory is unmapped once its ranges and tensors are dropped."""
        self._native.close()
        self._needs = ()


class Watch(HandleOwner):
    """Calls back about a name until it is closed or collected."""


class Claim(HandleOwner):
    """The right to publish a name that others wait for. Publish the name, then close the claim."""


class Update(HandleOwner):
    """An in-place update of a name's memory. Closing it without a commit leaves the name torn.

    A `with` block commits at its end, unless the block raises. `generation` is then the name's new
    generation. Set `whole` if the update writes every byte of the name's memory. Only such an
    update repairs a torn name.
    """

    def __init__(
        self, handle: _native.Handle, stream: StreamLike, whole: bool, *needs: object
    ) -> None:
        super().__init__(handle, *needs)
        self.whole = whole
        self._stream = stream
        self.generation: int | None = None

    def commit(
        self, metadata: BytesLike | None = None, *, timeout: float | None = DEFAULT_TIMEOUT
    ) -> int:
        """Waits for the update's stream, marks the name as ready, and returns its generation.

        Raises PEER_LOST if the name was torn before this update and the update is not `whole`.
        """
        replacement = None if metadata is None else to_bytes(metadata)
        if self._stream is not None:
            synchronize(self._stream)
        self.generation = _native.update_commit(self._handle, replacement, self.whole, timeout)
        self.close()
        return self.generation

    def cancel(self) -> None:
        """Ends an update that has written nothing, and leaves the name as it was."""
        _native.update_cancel(self._handle)
        self.close()

    def __exit__(self, *exception: object) -> None:
        try:
            if exception[0] is None and not self.closed:
                self.commit()
        finally:
            self.close()
