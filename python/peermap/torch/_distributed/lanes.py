"""Runs a process group's collectives on the host."""

import collections
import time
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from peermap._channels import Request
from peermap._errors import Error
from peermap._groups import Group, Verb
from peermap._streams import Stream
from peermap.torch._distributed.alarm import acknowledge
from peermap.torch._distributed.turns import INTERVAL, Turn
from peermap.torch._distributed.work import Helper, HostWork


class Step(NamedTuple):
    """One collective on contiguous tensors, and what is to follow it."""

    verb: Verb
    tensor: torch.Tensor | None
    out: torch.Tensor | None
    options: dict[str, Any]
    # Each pair is a caller's tensor, and what is then copied into it.
    copies: list[tuple[torch.Tensor, torch.Tensor]]
    # Whether it ends only after the copies of the earlier calls.
    is_barrier: bool = False

    def post(self, group: Group, stream: object, timeout: float, *, keeps: bool) -> Request:
        return group._post(
            self.verb, self.tensor, self.out, stream, keeps=keeps, timeout=timeout, **self.options
        )

    def copy_out(self) -> None:
        for target, source in self.copies:
            target.detach().copy_(source.view(target.shape))


class HostLane:
    def __init__(self, group: Group) -> None:
        self.group = group
        self._stream = Stream("host")
        self._helper = Helper()
        # The asynchronous calls that may not have ended.
        self._unfinished: collections.deque[HostWork] = collections.deque()

    def run(
        self,
        steps: list[Step],
        result: list[torch.Tensor],
        turn: Turn,
        timeout: float,
        *,
        is_async: bool,
    ) -> dist.Work:
        try:
            requests = [step.post(self.group, self._stream, timeout, keeps=True) for step in steps]
        except Error as error:
            if error.code == "TIMEOUT":
                self._give_up()
            raise
        earlier = self._unfinished.copy() if steps[0].is_barrier else ()

        def finish(seconds: float) -> None:
            try:
                for request in requests:
                    self._await(request, turn, seconds)
            except Error as error:
                if error.code == "PEER_LOST":
                    acknowledge(self._stream)
                raise
            for step in steps:
                step.copy_out()
            for other in earlier:
                other.complete()

        work = HostWork(finish, result, timeout, self._give_up)
        if is_async:
            self._unfinished.append(work)
            work.follow(self._helper)
            self._helper.submit(lambda: self._unfinished.remove(work))
        return work

    def _await(self, request: Request, turn: Turn, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while seconds > INTERVAL:
            try:
                request.synchronize(INTERVAL)
                return
            except Error as error:
                if error.code != "TIMEOUT":
                    raise
            try:
                turn.check()
            except Error:
                self._give_up()
                raise
            seconds = max(deadline - time.monotonic(), 0)
        request.synchronize(seconds)

    def _give_up(self) -> None:
        if not self.group.closed:
            self.group.abort()

    def drain(self) -> None:
        for work in self._unfinished.copy():
            work.complete()

    def close(self) -> None:
        self.drain()
        self.group.close()
