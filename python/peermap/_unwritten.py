"""Handles a sender that died before writing a tensor that this process has received or awaits."""

from collections.abc import Callable
from multiprocessing import util

from peermap._errors import Error

# How many times a sender has died in this way.
count = 0
# Observers run in the main thread, before the exception is raised there.
observers: list[Callable[[], None]] = []
# By the key of `_native.group_alarm`: gives the exception for a group that has lost a collective.
groups: dict[int, Callable[[], Exception | None]] = {}


def note() -> None:
    global count  # noqa: PLW0603
    count += 1
    for observer in observers:
        observer()


def error(message: str) -> Error | None:
    """Returns the exception to raise, or None if the process is exiting.

    An exiting process terminates its daemonic children, and no longer computes with their tensors.
    """
    return None if util.is_exiting() else Error("PEER_LOST", message)


def group_error(key: int) -> Exception | None:
    explain = groups.get(key)
    return None if explain is None or util.is_exiting() else explain()
