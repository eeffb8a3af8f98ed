"""What an asynchronous call returns, and the thread that completes it."""

import datetime
import queue
import threading
import time
import weakref
from collections.abc import Callable
from multiprocessing import util
from typing import Any

import torch
import torch.distributed as dist

from peermap._errors import Error


def backend_error(error: Error) -> Exception:
    return dist.DistBackendError(f"peermap: {error}")


_thread = threading.local()
# The helpers' threads that are running a task.
_busy: set[int] = set()
_LONGEST_WAIT_AT_EXIT = 1.0


def _await_helpers() -> None:
    """A thread that is inside PyTorch when the interpreter ends aborts the process."""
    deadline = time.monotonic() + _LONGEST_WAIT_AT_EXIT
    while _busy and time.monotonic() < deadline:
        time.sleep(0.001)


# This priority runs after the groups have been drained.
util.Finalize(None, _await_helpers, exitpriority=-1)


def _serve(tasks: "queue.SimpleQueue[Callable[[], object] | None]") -> None:
    _thread.is_helper = True
    while (task := tasks.get()) is not None:
        _busy.add(threading.get_ident())
        task()
        del task
        if tasks.empty():
            _busy.discard(threading.get_ident())
    _busy.discard(threading.get_ident())


class Helper:
    """Runs tasks in order, on a thread that does not delay the exit of the process."""

    def __init__(self) -> None:
        self._tasks: queue.SimpleQueue[Callable[[], object] | None] | None = None

    def submit(self, task: Callable[[], object]) -> None:
        if self._tasks is None:
            self._tasks = queue.SimpleQueue()
            weakref.finalize(self, self._tasks.put, None)
            threading.Thread(target=_serve, args=[self._tasks], name="peermap", daemon=True).start()
        self._tasks.put(task)


class HostWork(dist.Work):
    """An operation that the host waits for.

    `finish` waits at most for the given seconds, and is not called again once it has succeeded.
    The operation stays posted after its timeout, so `on_timeout` must make later calls fail. They
    would otherwise be paired with the wrong calls of the other ranks.
    """

    def __init__(
        self,
        finish: Callable[[float], object],
        result: list[torch.Tensor],
        timeout: float,
        on_timeout: Callable[[], object],
    ) -> None:
        super().__init__()
        self._finish: Callable[[float], object] | None = finish
        self._result, self._on_timeout = result, on_timeout
        self._deadline = time.monotonic() + timeout
        self._lock = threading.Lock()
        self._future: torch.futures.Future[Any] = torch.futures.Future()
        self._error: Exception | None = None
        self._followed = False
        self.sender = -1

    def _try(self, finish: Callable[[float], object], seconds: float | None) -> bool:
        left = max(self._deadline - time.monotonic(), 0)
        try:
            finish(left if seconds is None else min(seconds, left))
        except Error as error:
            if error.code == "TIMEOUT" and seconds is not None and seconds < left:
                return False
            if error.code == "TIMEOUT":
                self._on_timeout()
            self._error = backend_error(error)
        except RuntimeError as error:
            self._error = error
        self._finish = None
        return True

    def _advance(self, seconds: float | None = None) -> bool:
        """Returns whether it has ended. It fails when its own deadline passes."""
        if not self._lock.acquire(timeout=-1 if seconds is None else seconds):
            return self._finish is None
        try:
            if self._finish is None:
                return True
            if not self._try(self._finish, seconds):
                return False
        finally:
            self._lock.release()
        if self._error is None:
            self._future.set_result(self._result)
        else:
            self._future.set_exception(self._error)
        return True

    def complete(self) -> None:
        """Waits for its end, and leaves any error to its own caller."""
        self._advance()

    def follow(self, helper: Helper) -> None:
        """Has it completed even if nobody waits for it."""
        if not self._followed:
            self._followed = True
            helper.submit(self._advance)

    def wait(self, timeout: datetime.timedelta | None = None) -> bool:
        if not self._advance(timeout.total_seconds() if timeout else None):
            raise dist.DistBackendError(f"peermap: the operation has not ended after {timeout}")
        if self._error is not None:
            raise self._error
        return True

    def is_completed(self) -> bool:
        return self._advance(0)

    def is_success(self) -> bool:
        return self._error is None

    def exception(self) -> Exception | None:
        return self._error

    def result(self) -> list[torch.Tensor]:
        return self._result

    def get_future(self) -> "torch.futures.Future[Any]":
        if hasattr(_thread, "is_helper"):
            # This is another future's callback. If it waited, nothing would complete this future.
            self._advance()
        self.follow(Helper())
        # C++ would take an exception that was set from Python for the result. One that a callback
        # raises is an error there too.
        return self._future.then(lambda done: done.value())

    def _source_rank(self) -> int:
        return self.sender
