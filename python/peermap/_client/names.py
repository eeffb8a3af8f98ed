"""Publishing, finding, attaching and updating names. `user` is the uid that owns the name."""

import os
from collections.abc import Callable, Iterable, Mapping

from peermap import _native, _pooled
from peermap._callbacks import Callback
from peermap._common import (
    DEFAULT_TIMEOUT,
    Access,
    BytesLike,
    DeviceLike,
    MemoryLike,
    StreamLike,
    TensorLike,
)
from peermap._names import Attachment, Claim, NameInfo, Update, Watch, to_bytes

OnChange = Callable[[NameInfo], object]


class NameCalls:
    _native: _native.Client

    def publish(
        self,
        name: str,
        ranges: Iterable[MemoryLike],
        metadata: BytesLike = b"",
        *,
        persistent: bool = False,
        time_to_live: float | None = None,
        access: Access | None = None,
        timeout: float | None = DEFAULT_TIMEOUT,
    ) -> int:
        """Atomically points a name to a list of ranges, and returns the name's generation.

        GPU work on the ranges must have ended. Unless the name is `persistent`, it is removed when
        any range is freed. Persistent memory, from `alloc`, stays until the name is removed or
        expires. It may be freed immediately, but must not be reused.
        """
        if hasattr(ranges, "__dlpack__"):
            raise TypeError("the ranges must be a list; for one, give [memory]")
        return _native.publish(
            self._native,
            name,
            list(ranges),
            to_bytes(metadata),
            persistent,
            time_to_live,
            access,
            timeout,
        )

    def publish_dict(
        self,
        name: str,
        tensors: Mapping[str, TensorLike],
        *,
        copy: bool | None = None,
        stream: StreamLike = None,
        time_to_live: float | None = None,
        access: Access | None = None,
        timeout: float | None = DEFAULT_TIMEOUT,
    ) -> int:
        """Publishes tensors persistently, for `Attachment.tensors`, and returns the generation.

        By default, tensors from `empty` or `peermap.torch.mem_pool` are published in place, and
        other tensors are copied. `copy=True` copies every tensor, and `copy=False` raises an error
        if a tensor would need a copy. The call first waits for `stream`, which defaults to the
        framework's current stream.
        """
        return _native.publish_dict(
            self._native,
            name,
            tensors,
            copy,
            stream,
            time_to_live,
            access,
            _pooled.keep,
            None,
            timeout,
        )

    def load(
        self,
        path: str | os.PathLike[str],
        *,
        name: str | None = None,
        device: DeviceLike = None,
        time_to_live: float | None = None,
        access: Access | None = None,
        timeout: float | None = None,
    ) -> NameInfo:
        """Reads a safetensors file, an index of shards or a model's folder into a persistent name.

        The default name is made from the path and the GPU. If the name already has those very files
        on that device, nothing is read, and the name is woken if it is asleep. The timeout covers
        the wait for another process that is loading the name.
        """
        where = os.fsencode(path)
        return NameInfo(
            *_native.load(self._native, where, name, device, time_to_live, access, timeout)
        )

    def sleep(self, name: str, *, timeout: float | None = DEFAULT_TIMEOUT) -> None:
        """Moves a name to host memory, and waits until its readers have let go of its old memory.

        Raises DENIED while an attachment is not guarded. The timeout does not cover the copy.
        """
        _native.name_move(self._native, name, True, timeout)

    def wake(self, name: str, *, timeout: float | None = DEFAULT_TIMEOUT) -> None:
        """Moves a sleeping name back. Each reader's next guard maps it at the old addresses."""
        _native.name_move(self._native, name, False, timeout)

    def remove_name(
        self, name: str, *, user: int | None = None, timeout: float | None = DEFAULT_TIMEOUT
    ) -> None:
        """Removes a name. Its attachments stay mapped, and are notified."""
        _native.name_remove(self._native, name, user, timeout)

    def name_info(
        self, name: str, *, user: int | None = None, timeout: float | None = DEFAULT_TIMEOUT
    ) -> NameInfo:
        """Asks the daemon for the name's current state.

        Raises NOT_FOUND if the name is absent, or is not shared with this user.
        """
        return NameInfo(*_native.name_info(self._native, name, user, timeout))

    def list_names(self, *, timeout: float | None = DEFAULT_TIMEOUT) -> list[NameInfo]:
        """The names that this user may see."""
        return [NameInfo(*fields) for fields in _native.name_list(self._native, timeout)]

    def wait_name(
        self,
        name: str,
        generation: int = 1,
        *,
        user: int | None = None,
        timeout: float | None = DEFAULT_TIMEOUT,
    ) -> NameInfo:
        """Waits until the name is ready and has at least the given generation.

        Raises PEER_LOST if the name is torn.
        """
        return NameInfo(*_native.name_wait(self._native, name, generation, user, timeout))

    def watch_name(
        self,
        name: str,
        on_change: OnChange,
        *,
        user: int | None = None,
        timeout: float | None = DEFAULT_TIMEOUT,
    ) -> Watch:
        """Calls `on_change` with the name's current state, and again after each change.

        The callback runs on the library's thread.
        """
        callback = Callback(on_change, NameInfo)
        return Watch(
            _native.name_watch(self._native, name, user, callback.key, timeout), self, callback
        )

    def attach(
        self,
        name: str,
        *,
        writable: bool = False,
        wait: bool = False,
        unready: bool = False,
        guarded: bool = False,
        update: Update | None = None,
        device: DeviceLike = None,
        on_change: OnChange | None = None,
        user: int | None = None,
        timeout: float | None = None,
    ) -> Attachment:
        """Maps a name's memory, read-only unless `writable`.

        The call waits while the name is being filled or updated. With `wait`, it also waits while
        the name is absent or asleep. It raises PEER_LOST if the name is torn. With `unready`, it
        attaches a name even if the name is being updated or is torn. An updater passes its `update`
        instead, and gets exactly the memory that the update covers, or STALE.

        `guarded` promises that the memory is used only under `Attachment.guard`. Without that
        promise, other processes' updates are refused.

        `on_change` is called for updates, and when the name no longer points to this memory.
        """
        if update is not None and not isinstance(update, Update):
            raise TypeError(f"the update must be from Client.update, not {type(update).__name__}")
        claim = None if update is None else update._handle
        callback = Callback(on_change, NameInfo)
        native = _native.attach(
            self._native,
            name,
            False,
            user,
            device,
            writable,
            wait,
            unready,
            guarded,
            0,
            claim,
            callback.key,
            timeout,
        )
        assert isinstance(native, _native.Attachment)
        return Attachment(native, self, callback)

    def attach_or_claim(
        self,
        name: str,
        *,
        writable: bool = False,
        guarded: bool = False,
        outdated: int = 0,
        device: DeviceLike = None,
        on_change: OnChange | None = None,
        timeout: float | None = None,
    ) -> Attachment | Claim:
        """Get-or-create. If the name is absent or torn, one caller gets a claim to publish it.

        The other callers wait for the publish. If the claim ends without a publish, one of them
        gets the next claim. The generations up to `outdated` count as absent.
        """
        callback = Callback(on_change, NameInfo)
        native = _native.attach(
            self._native,
            name,
            True,
            None,
            device,
            writable,
            False,
            False,
            guarded,
            outdated,
            None,
            callback.key,
            timeout,
        )
        if isinstance(native, _native.Attachment):
            return Attachment(native, self, callback)
        return Claim(native, self)

    def update(
        self,
        name: str,
        *,
        stream: StreamLike = None,
        whole: bool = False,
        coordinated: bool = False,
        timeout: float | None = None,
    ) -> Update:
        """Waits for other writers and for the readers' guards, then begins an in-place update.

        Raises DENIED while another process has an attachment that is not guarded, unless
        `coordinated` says that the caller keeps such readers away itself. The commit first waits
        for `stream`; any other GPU work on the memory must have ended by then. `whole` declares
        that the update will write every byte.
        """
        claim = _native.update_begin(self._native, name, coordinated, timeout)
        return Update(claim, stream, whole, self)
