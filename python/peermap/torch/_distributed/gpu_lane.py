"""Runs a process group's collectives on a GPU.

Its streams wait for each other through peermap, not through events. That passes failures on. Also,
a process whose stream waits for an event behind a collective keeps a shared GPU for a whole time
slice, while the rank that it is waiting for cannot run.
"""

import collections
import datetime
import itertools
import os
import sys
import threading
import time
from typing import Any

import torch
import torch.distributed as dist

from peermap import _pytorch
from peermap._channels import Request
from peermap._errors import Error
from peermap._groups import Group
from peermap._ordering import Timeline
from peermap._streams import synchronize
from peermap.torch._connection import default_client
from peermap.torch._distributed.alarm import GRACE, Alarm
from peermap.torch._distributed.lanes import Step
from peermap.torch._distributed.turns import Turn
from peermap.torch._distributed.work import backend_error

_WATCH_INTERVAL = 0.1


class StreamWork(dist.Work):
    """Collectives that have been enqueued on the stream with the handle `stream`."""

    def __init__(
        self, lane: "GpuLane", request: Request, stream: int, result: list[torch.Tensor]
    ) -> None:
        super().__init__()
        self._lane, self._request, self._stream, self._result = lane, request, stream, result
        # For asynchronous work: the caller's stream, the tensors that are kept until that stream
        # has waited, and the end of any copies behind the work.
        self.caller = stream
        self.kept: list[Step] = []
        self.copied: Any = None

    def wait(self, timeout: datetime.timedelta | None = None) -> bool:
        self._lane.alarm.check()
        current = self._lane.current_stream()
        try:
            if current != self._stream:
                self._request.wait(self._lane.use(current))
            if current == self.caller:
                self.kept.clear()
            if self.copied is not None:
                self.copied.wait(torch.cuda.current_stream(self._lane.device))
            if timeout:
                self._request.synchronize(timeout.total_seconds())
        except Error as error:
            raise backend_error(error) from None
        return True

    def is_completed(self) -> bool:
        try:
            self._request.synchronize(0)
        except Error as error:
            return error.code != "TIMEOUT"
        return self.copied is None or bool(self.copied.query())

    def is_success(self) -> bool:
        return not self._lane.alarm.failure

    def result(self) -> list[torch.Tensor]:
        return self._result

    def get_future(self) -> "torch.futures.Future[Any]":
        future: torch.futures.Future[Any] = torch.futures.Future(devices=[self._lane.device])
        if self._stream == self._lane.side.cuda_stream and not self._lane.shares_gpu:
            with torch.cuda.stream(self._lane.side):
                future.set_result(self._result)
            return future
        # A future's users wait for an event, so on a shared GPU the stream waits at once instead.
        self.wait()
        future.set_result(self._result)
        return future


class GpuLane:
    """A failure raises an exception in the main thread, before the stream goes on."""

    def __init__(self, group: Group, device: torch.device, timeout: float) -> None:
        self.group, self.device = group, device
        self.side = torch.cuda.Stream(device)  # type: ignore[no-untyped-call]
        self._default = torch.cuda.default_stream(device)
        own = str(torch.cuda.get_device_properties(device).uuid).encode()
        everyones = bytearray(len(own) * group.size)
        group.all_gather(own, everyones, self.side).synchronize(timeout)
        self.shares_gpu = everyones.count(own) > 1
        # For each of the caller's streams: how the side stream follows it.
        self._timelines: dict[int, tuple[Timeline, itertools.count[int]]] = {}
        self._last_on_side: Request | None = None
        # Each request that may be unfinished, with its turn, its deadline and what must outlive it.
        self._pending: collections.deque[tuple[Request, Turn, float, object]] = collections.deque()
        self._closed = threading.Event()
        self.alarm = Alarm(group, lambda: bool(self._pending))
        self.use(self.side.cuda_stream)
        threading.Thread(target=self._watch, name="peermap-watchdog", daemon=True).start()

    def current_stream(self) -> int:
        if _pytorch.current_stream is None:
            return int(torch.cuda.current_stream(self.device).cuda_stream)
        return _pytorch.current_stream(self.device.index)

    def use(self, handle: int) -> object:
        """Notes that the group uses the stream, and returns it in a form that names its GPU."""
        return self.alarm.streams.setdefault(handle, handle or self._default)

    def run(
        self,
        steps: list[Step],
        result: list[torch.Tensor],
        turn: Turn,
        timeout: float,
        *,
        is_async: bool,
    ) -> dist.Work:
        self.alarm.check()
        stream = caller = self.current_stream()
        named = self.use(caller)
        captured = torch.cuda.is_current_stream_capturing()
        on_side = is_async and not captured
        if on_side:
            stream = self._follow(caller)
        elif self._last_on_side is not None and not captured:
            self._last_on_side.wait(named)
        requests = [step.post(self.group, stream, timeout, keeps=False) for step in steps]
        work = StreamWork(self, requests[-1], stream, result)
        if on_side:
            work.caller, work.kept, work.copied = caller, list(steps), self._copy_on_side(steps)
        else:
            for step in steps:
                step.copy_out()
        if not captured:
            self._last_on_side = requests[-1] if on_side else None
            deadline = time.monotonic() + timeout
            self._pending.extend([(one, turn, deadline, work.kept) for one in requests])
        return work

    def _follow(self, stream: int) -> int:
        """Makes the side stream wait for that one, and returns the side stream."""
        if stream not in self._timelines:
            self._timelines[stream] = default_client().create_timeline(), itertools.count(1)
        timeline, values = self._timelines[stream]
        value, side = next(values), int(self.side.cuda_stream)
        timeline.signal(value, stream=self.use(stream))
        timeline.wait(value, stream=side)
        return side

    def _copy_on_side(self, steps: list[Step]) -> Any:
        if not any(step.copies for step in steps):
            return None
        with torch.cuda.stream(self.side):
            for step in steps:
                step.copy_out()
                for tensor in itertools.chain(*step.copies):
                    tensor.record_stream(self.side)
        return self.side.record_event()  # type: ignore[no-untyped-call]

    def drain(self) -> None:
        """Waits on the host for the current stream and for the asynchronous collectives."""
        try:
            synchronize(self.side)
            synchronize(self.use(self.current_stream()))
        except Error as error:
            self.alarm.note(error)
        self.alarm.check()

    def close(self) -> None:
        if not self.alarm.failure:
            self.side.synchronize()
            torch.cuda.current_stream(self.device).synchronize()
        self.alarm.close()
        self._closed.set()
        self.group.close()

    def abort(self) -> None:
        self.alarm.note("the group has been aborted")
        if threading.current_thread() is threading.main_thread():
            self.alarm.disarm()
        self.group.abort()

    def _watch(self) -> None:
        # Work that is still pending keeps its tensors, even after the group has been closed.
        while not self._closed.is_set() or self._pending:
            time.sleep(_WATCH_INTERVAL)
            while self._pending and self._check(*self._pending[0][:3]):
                self._pending.popleft()

    def _check(self, request: Request, turn: Turn, deadline: float) -> bool:
        """Returns whether it has ended."""
        try:
            request.synchronize(0)
        except Error as error:
            late = time.monotonic() - deadline
            if error.code == "TIMEOUT" and late < 0:
                self._abort_if_ranks_disagree(turn)
                return False
            self.alarm.note(error)
            if error.code != "TIMEOUT":
                return True
            if not self._closed.is_set():
                self.group.abort()
            if late > GRACE:
                # Nothing can free the main thread from the driver. NCCL's watchdog does the same.
                print(self.alarm.failure, file=sys.stderr, flush=True)
                os._exit(1)
            return False
        return True

    def _abort_if_ranks_disagree(self, turn: Turn) -> None:
        try:
            turn.check()
        except Error as error:
            self.alarm.note(error)
            if not self._closed.is_set():
                self.group.abort()
