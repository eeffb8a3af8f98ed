"""Runs a process group's collectives on one kind of device."""

import collections
import datetime
import itertools
import os
import sys
import threading
import time
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from peermap import _native, _unwritten
from peermap._channels import Request
from peermap._errors import Error
from peermap._groups import Group, Verb
from peermap._streams import Stream
from peermap.torch._distributed.work import Helper, HostWork

_WATCH_INTERVAL = 0.1
# How long a stream may stay blocked after its group has been aborted.
_GRACE = 10
_keys = itertools.count(1)


class Step(NamedTuple):
    """One collective on contiguous tensors, and what is to follow it."""

    verb: Verb
    tensor: torch.Tensor | None
    out: torch.Tensor | None
    options: dict[str, Any]
    # Each pair is a caller's tensor, and what is then copied into it.
    copies: list[tuple[torch.Tensor, torch.Tensor]]

    def post(self, group: Group, stream: object, timeout: float, *, keeps: bool) -> Request:
        return group._post(
            self.verb, self.tensor, self.out, stream, keeps=keeps, timeout=timeout, **self.options
        )

    def copy_out(self) -> None:
        with torch.no_grad():
            for target, source in self.copies:
                target.copy_(source.view(target.shape))


class HostLane:
    def __init__(self, group: Group) -> None:
        self.group = group
        self._stream = Stream("host")
        self._helper = Helper()

    def run(
        self, steps: list[Step], result: list[torch.Tensor], timeout: float, *, is_async: bool
    ) -> dist.Work:
        requests = [step.post(self.group, self._stream, timeout, keeps=True) for step in steps]

        def finish(seconds: float) -> None:
            for request in requests:
                request.synchronize(seconds)
            for step in steps:
                step.copy_out()

        work = HostWork(finish, result, timeout)
        if is_async:
            work.follow(self._helper)
        return work

    def close(self) -> None:
        self.group.close()


class StreamWork(dist.Work):
    """Collectives that a stream waits for."""

    def __init__(self, requests: list[Request], stream: Any, result: list[torch.Tensor]) -> None:
        super().__init__()
        self._requests, self._stream, self._result = requests, stream, result
        # For work on a stream other than the caller's: its end, and the tensors that it uses.
        self.end: Any = None
        self.kept: object = None

    def wait(self, timeout: datetime.timedelta | None = None) -> bool:
        current = torch.cuda.current_stream(self._stream.device)
        if self.end is not None:
            current.wait_event(self.end)
            self.kept = None
        elif current != self._stream:
            current.wait_stream(self._stream)
        try:
            if current != self._stream and not torch.cuda.is_current_stream_capturing():
                # Unlike an event, this passes a failure on to the stream's later operations.
                self._requests[-1].wait(current)
            if timeout:
                self._requests[-1].synchronize(timeout.total_seconds())
        except Error as error:
            raise dist.DistBackendError(f"peermap: {error}") from None
        return True

    def is_completed(self) -> bool:
        return bool(self.end.query()) if self.end is not None else _has_ended(self._requests[-1])

    def is_success(self) -> bool:
        return True

    def result(self) -> list[torch.Tensor]:
        return self._result

    def get_future(self) -> "torch.futures.Future[Any]":
        future: torch.futures.Future[Any] = torch.futures.Future(devices=[self._stream.device])
        with torch.cuda.stream(self._stream):
            future.set_result(self._result)
        return future


def _has_ended(request: Request) -> bool:
    try:
        request.synchronize(0)
    except Error as error:
        return error.code != "TIMEOUT"
    return True


class GpuLane:
    """A failure raises an exception in the main thread, before the stream goes on."""

    def __init__(self, group: Group, device: torch.device) -> None:
        self.group, self.device = group, device
        self._side = torch.cuda.Stream(device)  # type: ignore[no-untyped-call]
        self._side_has_work = False
        # Each request that may be unfinished, with its deadline and what must outlive it.
        self._pending: collections.deque[tuple[Request, float, StreamWork | None]] = (
            collections.deque()
        )
        self._failure = ""
        self._closed = threading.Event()
        self._key = next(_keys)
        _unwritten.groups[self._key] = self._explain
        _native.group_alarm(group._handle, self._key)
        threading.Thread(target=self._watch, name="peermap-watchdog", daemon=True).start()

    def run(
        self, steps: list[Step], result: list[torch.Tensor], timeout: float, *, is_async: bool
    ) -> dist.Work:
        if self._failure:
            raise dist.DistBackendError(self._failure)
        stream = torch.cuda.current_stream(self.device)
        captured = torch.cuda.is_current_stream_capturing()
        if is_async and not captured:
            self._side.wait_stream(stream)
            stream, self._side_has_work = self._side, True
        elif self._side_has_work and not captured:
            stream.wait_stream(self._side)
            self._side_has_work = False
        handle = stream.cuda_stream
        requests = [step.post(self.group, handle, timeout, keeps=False) for step in steps]
        if any(step.copies for step in steps):
            with torch.cuda.stream(stream):
                for step in steps:
                    step.copy_out()
                    # These copies come after the request has ended.
                    for tensor in itertools.chain(*step.copies) if stream is self._side else ():
                        tensor.record_stream(stream)
        work = StreamWork(requests, stream, result)
        if stream is self._side:
            work.end, work.kept = stream.record_event(), steps
        if not captured:
            deadline = time.monotonic() + timeout
            self._pending.extend((one, deadline, work if is_async else None) for one in requests)
        return work

    def drain(self) -> None:
        """Waits on the host for the current stream and for the asynchronous collectives."""
        self._side.synchronize()
        torch.cuda.current_stream(self.device).synchronize()

    def close(self) -> None:
        self.drain()
        self._closed.set()
        _unwritten.groups.pop(self._key, None)
        self.group.close()

    def _watch(self) -> None:
        while not self._closed.wait(_WATCH_INTERVAL):
            while self._pending and self._check(*self._pending[0][:2]):
                self._pending.popleft()

    def _check(self, request: Request, deadline: float) -> bool:
        """Returns whether it has ended."""
        try:
            request.synchronize(0)
        except Error as error:
            late = time.monotonic() - deadline
            if error.code == "TIMEOUT" and late < 0:
                return False
            self._failure = self._failure or f"peermap: {error}"
            if error.code != "TIMEOUT":
                return True
            self.group.abort()
            if late > _GRACE:
                # Nothing can free the main thread from the driver. NCCL's watchdog does the same.
                print(self._failure, file=sys.stderr, flush=True)
                os._exit(1)
            return False
        return True

    def _explain(self) -> Exception:
        patience = time.monotonic() + 2
        while not self._failure and self._pending and time.monotonic() < patience:
            time.sleep(0.01)
        self._failure = self._failure or "peermap: a collective has failed, since a rank was lost"
        return dist.DistBackendError(self._failure)
