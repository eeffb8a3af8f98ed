"""Finds a collective that some ranks have called with CPU tensors, and others with GPU tensors.

The two kinds are separate sequences, so each side would wait for the other until its timeout. A
rank that has waited for long says in the store how many calls of each kind came before. If a rank
that is waiting on the other kind says the same, they disagree.
"""

import contextlib
import threading
import time
from typing import Any

from peermap._errors import Error

# In seconds. A notice of a wait that has ended is too old before another wait can be due.
INTERVAL = 1.0
_NOTICE_LASTS = 3.0
_PATIENCE = 5.0
_KINDS = ("CPU", "GPU")


class Turns:
    """Counts a rank's collectives in one group."""

    def __init__(self, store: Any, prefix: str, rank: int) -> None:
        self._store, self._rank = store, rank
        self._keys = [f"{prefix}/waits on {kind}" for kind in _KINDS]
        self._calls = [0, 0]

    def take(self, *, on_gpu: bool) -> "Turn":
        turn = Turn(self, on_gpu, self._calls.copy())
        self._calls[on_gpu] += 1
        return turn

    def find_rival(self, earlier: list[int], *, on_gpu: bool) -> int | None:
        """Posts the notice of a wait, and returns a rank that waits on the other kind instead."""
        if self._calls[not on_gpu] != earlier[not on_gpu]:
            return None
        other = self._keys[not on_gpu]
        # The store ends with the rank that serves it, and that death is reported anyway.
        with contextlib.suppress(RuntimeError):
            self._store.set(self._keys[on_gpu], f"{earlier};{self._rank};{time.time()}")
            if self._store.check([other]):
                calls, rank, posted = self._store.get(other).decode().split(";")
                if calls == str(earlier) and time.time() - float(posted) < _NOTICE_LASTS:
                    return int(rank)
        return None


class Turn:
    """One collective's place among them."""

    __slots__ = ("_due", "_earlier", "_on_gpu", "_turns")

    def __init__(self, turns: Turns, on_gpu: bool, earlier: list[int]) -> None:
        self._turns, self._on_gpu, self._earlier = turns, on_gpu, earlier
        # Only the main threads' calls have an order that all ranks must share.
        is_main = threading.current_thread() is threading.main_thread()
        self._due = time.monotonic() + _PATIENCE if is_main else float("inf")

    def check(self) -> None:
        """Call it at least every INTERVAL while the collective waits. Raises if ranks disagree."""
        if time.monotonic() < self._due:
            return
        self._due = time.monotonic() + INTERVAL
        rival = self._turns.find_rival(self._earlier, on_gpu=self._on_gpu)
        if rival is not None:
            raise Error(
                "INVALID_ARGUMENT",
                f"the ranks disagree: this one called a collective with {_KINDS[self._on_gpu]} "
                f"tensors, and rank {rival} called one with {_KINDS[not self._on_gpu]} tensors",
            )
