"""Orders a queue's tensors after the streams that were current at `put`.

The queue's feeder thread pickles the message later, and that thread's current streams are the
default streams. So `put` records an event on every current stream that is not a default stream, and
the feeder thread waits for those events when it finds a GPU tensor in the message.
"""

import functools
import os
import threading
import weakref
from collections.abc import Callable
from multiprocessing.queues import JoinableQueue, Queue
from typing import Any

import torch

from peermap import _pytorch, _unwritten
from peermap._errors import Error


def spoilt_error() -> Error:
    return Error(
        "PEER_LOST",
        "the message is not sent: its tensors may have been computed from one whose sender died "
        "before writing it",
    )


class Spoilt:
    """Stands in for an event, to fail a message that was put before a sender's death was known."""

    def query(self) -> bool:
        return False

    def synchronize(self) -> None:
        raise spoilt_error()


Events = list[torch.cuda.Event | Spoilt]

# Maps the id of each message that has not been pickled yet to one list of events for each `put`.
posted: dict[int, list[Events]] = {}
_lock = threading.RLock()
_in_use: weakref.WeakSet[Any] = weakref.WeakSet()


def _start_afresh() -> None:
    global _lock  # noqa: PLW0603
    _lock = threading.RLock()
    posted.clear()


def _spoil_waiting_messages() -> None:
    with _lock:
        for queue in list(_in_use):
            for message in tuple(queue._buffer):
                posted.setdefault(id(message), [[]])[0].append(Spoilt())


os.register_at_fork(after_in_child=_start_afresh)
_unwritten.observers.append(_spoil_waiting_messages)


def _mark_side_streams() -> Events:
    if _pytorch.current_stream is None or not torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        return []
    busy = [gpu for gpu in range(torch.cuda.device_count()) if _pytorch.current_stream(gpu)]
    if not busy or torch.cuda.is_current_stream_capturing():
        return []
    return [
        torch.cuda.current_stream(gpu).record_event(torch.cuda.Event(blocking=True))  # type: ignore[no-untyped-call]
        for gpu in busy
    ]


def _marking(stock: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(stock)
    def put(self: object, obj: object, *arguments: Any, **keywords: Any) -> None:
        if self not in _in_use:
            with _lock:
                _in_use.add(self)
        events = _mark_side_streams()
        if not events and id(obj) not in posted:
            return stock(self, obj, *arguments, **keywords)
        with _lock:
            posted.setdefault(id(obj), []).append(events)
        try:
            return stock(self, obj, *arguments, **keywords)
        except BaseException:
            forget(obj)
            raise

    return put


def _events_of(message: object) -> Events:
    return [event for events in tuple(posted.get(id(message), ())) for event in events]


def check_unspoilt(message: object) -> None:
    for event in _events_of(message):
        if isinstance(event, Spoilt):
            event.synchronize()


def await_streams(message: object) -> None:
    for event in _events_of(message):
        event.synchronize()


def forget(message: object) -> None:
    """Ends one `put` of the message. It is unknown which, so the others inherit its events."""
    with _lock:
        puts = posted.get(id(message), [])
        if len(puts) > 1:
            puts[1] += [event for event in puts[0] if not event.query()]
            del puts[0]
        else:
            posted.pop(id(message), None)


_PUTS = {kind: (kind.put, _marking(kind.put)) for kind in (Queue, JoinableQueue)}


def install() -> None:
    for kind, (stock, marking) in _PUTS.items():
        if kind.put is stock:
            kind.put = marking  # type: ignore[method-assign]


def uninstall() -> None:
    for kind, (stock, marking) in _PUTS.items():
        if kind.put is marking:
            kind.put = stock  # type: ignore[method-assign]
