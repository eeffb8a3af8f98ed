"""The client that is used where none is given."""

import os
import threading

from peermap._client import Client, connect

_client: Client | None = None
_lock = threading.Lock()


def default_client() -> Client:
    """The process's own client, as from `peermap.connect()`. Its `outstanding` and `withdraw` reach
    what queues have sent. A forked child gets a new one, and so does a caller that has closed it.
    """
    global _client  # noqa: PLW0603
    if _client is None or _client._native.closed():
        with _lock:
            if _client is None or _client.closed:
                _client = connect()
    return _client


def _forget() -> None:
    global _client, _lock
    _client, _lock = None, threading.Lock()


os.register_at_fork(after_in_child=_forget)
