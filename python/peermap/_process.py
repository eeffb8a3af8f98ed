"""Calls that concern the whole process."""

from dataclasses import dataclass

from peermap import _native


@dataclass(frozen=True)
class DeviceInfo:
    """`device` is as this process numbers them, such as "cuda:0". `uuid` is the same in all."""

    device: str
    uuid: bytes
    name: str


def devices() -> list[DeviceInfo]:
    """The host, and then every GPU that this process can see. It makes no context."""
    return [DeviceInfo(*fields) for fields in _native.devices()]


def take_progress() -> int:
    """Takes the background threads' job onto the application's, for good.

    From now on peermap calls drivers and callbacks only inside the application's calls. Call
    `progress` whenever the descriptor that this returns is readable, and now and then while
    envelopes are outstanding. The descriptor stays the library's.
    """
    return _native.take_progress()


def progress() -> None:
    """Does what is due after `take_progress`: closes, callbacks, and freeing what has returned."""
    _native.progress()
