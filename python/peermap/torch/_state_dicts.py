"""Whole state dicts: lent in an envelope, or published under a name."""

import contextlib
import fnmatch
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch

from peermap import _native, _pooled
from peermap._client import Client
from peermap._common import DEFAULT_TIMEOUT, Access, BytesLike, DeviceLike, StreamLike
from peermap._errors import Error
from peermap._names import Attachment, Claim, NameInfo
from peermap.torch._connection import default_client
from peermap.torch._extras import pack
from peermap.torch._guards import Reader
from peermap.torch._loading import ModuleState
from peermap.torch._sources import Source, describe
from peermap.torch._tensors import own_name

# If the state is a module, its parameters arrive as Parameters, and `load_state_dict(assign=True)`
# makes tied weights a single Parameter again. If the state is a plain state dict, tied weights
# become two Parameters that share one storage.
State = torch.nn.Module | Mapping[str, Any]


def is_small(tensor: torch.Tensor) -> bool:
    """Whether a published tensor that is no weight is kept in the name's metadata."""
    return tensor.nbytes <= 64 << 10


def _copy_privately(tensors: dict[str, torch.Tensor], patterns: str | Iterable[str]) -> None:
    copies: dict[int, torch.Tensor] = {}
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        keys = fnmatch.filter(tensors, pattern) + fnmatch.filter(tensors, f"{pattern}#*")
        if not keys:
            raise Error("INVALID_ARGUMENT", f"no tensor matches the private pattern {pattern!r}")
        for tensor in map(tensors.__getitem__, keys):
            if id(tensor) not in copies:
                copy = tensor.detach().clone()
                is_parameter = isinstance(tensor, torch.nn.Parameter)
                copies[id(tensor)] = (
                    torch.nn.Parameter(copy, tensor.requires_grad) if is_parameter else copy
                )
    # Tied weights stay tied.
    tensors.update({key: copies[id(one)] for key, one in tensors.items() if id(one) in copies})


class AttachedStateDict(ModuleState):
    """A name's tensors, which keep its memory mapped. `attachment.info` describes the name."""

    def __init__(
        self,
        attachment: Attachment,
        *,
        guarded: bool = False,
        writable: bool = False,
        private: str | Iterable[str] = (),
    ) -> None:
        reader = Reader(attachment, guarded=guarded, writable=writable)
        tensors = attachment._native.tensors(_native.TORCH)
        shared = list(tensors.values())
        extras = _native.notes_of(attachment.metadata)[1]
        if private:
            with reader.guard():
                _copy_privately(tensors, private)
        # A user's processes trust each other.
        super().__init__(tensors, extras, trusted=attachment.info.user == os.geteuid())
        self._reader, self._shared = reader, shared
        self.attachment = attachment

    def guard(self, timeout: float | None = None) -> contextlib.AbstractContextManager[None]:
        """Keeps updates and sleeps away until the block's work on the current stream has ended.

        Using it is a promise to use the tensors only in such blocks, or in the forward passes of a
        module that has been given them.
        """
        assert self._reader is not None
        return self._reader.guard_explicitly(timeout)


def current_gpu() -> DeviceLike:
    """Returns PyTorch's current GPU, or None to let the library choose if there is at most one."""
    return own_name(torch.cuda.current_device()) if torch.cuda.device_count() > 1 else None


def share_state_dict(
    state: State,
    *,
    opens: int = 1,
    stream: StreamLike = None,
    take_within: float | None = None,
    copy: bool = False,
    access: Access | None = None,
    client: Client | None = None,
    timeout: float | None = DEFAULT_TIMEOUT,
) -> bytes:
    """Lends a module's state or a state dict, in one envelope. See `Client.share`."""
    tensors, extras = pack(state, lambda tensor: tensor.is_cpu and (is_small(tensor) or not copy))
    native = (client or default_client())._native
    notes = b"", extras.encode()
    return _native.share(
        native, tensors, True, opens, stream, take_within, copy, access, notes, timeout
    )


def receive_state_dict(
    envelope: BytesLike,
    *,
    device: DeviceLike = None,
    read_only: bool = False,
    client: Client | None = None,
    timeout: float | None = DEFAULT_TIMEOUT,
) -> dict[str, Any]:
    """Returns the state in an envelope from `share_state_dict`, each tensor as `receive` would.

    As with `torch.load(weights_only=True)`, entries that are no tensors may only be of harmless
    types, or of those given to `torch.serialization.add_safe_globals`.
    """
    native = (client or default_client())._native
    tensors: dict[str, torch.Tensor] = _native.receive(
        native, envelope, True, _native.TORCH, own_name(device), read_only, timeout
    )
    extras = _native.notes_of(envelope)[1]
    return ModuleState(tensors, extras, trusted=False) if extras else tensors


def publish_state_dict(
    name: str,
    state: State,
    *,
    source: Source | None = None,
    copy: bool | None = None,
    stream: StreamLike = None,
    time_to_live: float | None = None,
    access: Access | None = None,
    client: Client | None = None,
    timeout: float | None = DEFAULT_TIMEOUT,
) -> int:
    """Publishes the tensors so that they outlive this process, and returns the name's generation.

    Tensors that were allocated in a `mem_pool` are published in place, and other tensors are
    copied. See `Client.publish_dict`, and `attach_state_dict` for `source`.
    """
    if not isinstance(name, str):
        raise TypeError(f"the name comes first, and must be a str, not {type(name).__name__}")
    described = b"" if source is None else describe(source)
    return _publish(
        client or default_client(),
        name,
        state,
        described,
        (copy, stream, time_to_live, access),
        timeout,
    )


def _publish(
    client: Client,
    name: str,
    state: State,
    source: bytes,
    terms: tuple[bool | None, StreamLike, float | None, Access | None] = (None, None, None, None),
    timeout: float | None = DEFAULT_TIMEOUT,
) -> int:
    tensors, extras = pack(state, is_small)
    notes = source, extras.encode()
    return _native.publish_dict(client._native, name, tensors, *terms, _pooled.keep, notes, timeout)


def _has_source(metadata: bytes, source: bytes) -> bool:
    try:
        return _native.notes_of(metadata)[0] == source
    except Error:
        return False


def outdated_generation(client: Client, name: str, source: bytes, timeout: float | None) -> int:
    """The name's generation if it was made from another source, or 0. It does not wake the name."""
    generation, metadata = _native.name_read_metadata(client._native, name, timeout)
    return 0 if _has_source(metadata, source) else generation


def _wake_if_current(
    client: Client, name: str, source: bytes, timeout: float | None
) -> tuple[int, int]:
    """Wakes the name unless it was made from another source, and returns two generations.

    The first is set if the name sleeps with another source, and the second if the name was awake
    already. Each is otherwise 0.
    """
    try:
        if (info := client.name_info(name)).state != "asleep":
            return 0, info.generation
        # The GPU may have no room for the old version beside the new one.
        if source and (outdated := outdated_generation(client, name, source, timeout)):
            return outdated, 0
        client.wake(name, timeout=timeout)
    except Error as error:
        # If it has been removed or torn meanwhile, the next try claims it.
        if error.code not in ("NOT_FOUND", "PEER_LOST"):
            raise
    return 0, 0


def attach_state_dict(
    name: str,
    *,
    create: Callable[[], State] | None = None,
    source: Source | None = None,
    private: str | Iterable[str] = (),
    guarded: bool = False,
    writable: bool = False,
    wait: bool = False,
    on_change: Callable[[NameInfo], object] | None = None,
    user: int | None = None,
    client: Client | None = None,
    timeout: float | None = None,
) -> AttachedStateDict:
    """Returns a name's state, for `load_state_dict(assign=True)`. See `Client.attach`.

    A module that is given the state takes a guard for each forward pass. Writing to the tensors
    faults unless `writable` is set. Those whose keys match a `private` pattern, such as "*.bias",
    are this process's own copies.

    If the name is absent or torn and `create` is given, one process calls `create` and publishes
    the result, while the other processes wait. That also happens if the name was made from another
    `source`: files and folders as they are now, and any other text, such as a revision or a dtype.
    """
    client = client or default_client()
    terms: dict[str, Any] = {"writable": writable, "guarded": guarded}
    options = {"device": current_gpu(), "on_change": on_change, "timeout": timeout, **terms}
    if create is None:
        if source is not None:
            raise TypeError("a source needs `create`, which makes the name anew")
        attachment = client.attach(name, wait=wait, user=user, **options)
        return AttachedStateDict(attachment, private=private, **terms)
    if user is not None:
        raise TypeError("a name can be created only for the process's own user")
    described = b"" if source is None else describe(source)
    outdated, awake_at = 0, 0
    while True:
        try:
            found = client.attach_or_claim(name, outdated=outdated, **options)
        except Error as error:
            if error.code != "UNREACHABLE":
                raise
            earlier = awake_at
            outdated, awake_at = _wake_if_current(client, name, described, timeout)
            # The first time, another process may have woken it just now.
            if awake_at == earlier != 0:
                raise
            continue
        if isinstance(found, Claim):
            with found:
                _publish(client, name, create(), described)
        elif source is None or _has_source(found.metadata, described):
            return AttachedStateDict(found, private=private, **terms)
        else:
            outdated = found.info.generation
            found.close()
