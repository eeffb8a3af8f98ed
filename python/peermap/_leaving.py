"""What a process does for its receivers when it exits."""

import os
import sys
import threading
from multiprocessing import util

from peermap import _native

# This priority runs after the feeder threads of multiprocessing's queues have sent their messages.
_LAST = -1000


def _find_awaited_threads() -> list[threading.Thread]:
    own = (threading.main_thread(), threading.current_thread())
    return [one for one in threading.enumerate() if not one.daemon and one not in own]


def _finish_after_threads() -> None:
    while threads := _find_awaited_threads():
        threads[0].join()
    _native.finish_sending()


def _finish() -> None:
    if _find_awaited_threads():
        # A child of multiprocessing runs its finalizers before it stops its executors and joins its
        # threads, and those may go on using the tensors.
        threading.Thread(target=_finish_after_threads, name="peermap-exit", daemon=False).start()
    else:
        _native.finish_sending()


def _finish_sending_at_exit(_: object = None) -> None:
    """Uses a multiprocessing finalizer, because multiprocessing's children skip atexit hooks.

    Such finalizers run in the main process too.
    """
    util.Finalize(None, _finish, exitpriority=_LAST)


def watch_exit() -> None:
    _finish_sending_at_exit()
    # A finalizer runs only in the process that created it, and multiprocessing clears the
    # finalizers after a fork.
    os.register_at_fork(after_in_child=_finish_sending_at_exit)
    util.register_after_fork(_native, _finish_sending_at_exit)


def make_room() -> None:
    """Frees GPU memory for copies of the tensors that have not been received yet."""
    if (torch := sys.modules.get("torch")) is not None:
        torch.cuda.empty_cache()
