"""Runs a process group's collectives on the host."""

from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from peermap._channels import Request
from peermap._errors import Error
from peermap._groups import Group, Verb
from peermap._streams import Stream
from peermap.torch._distributed.alarm import acknowledge
from peermap.torch._distributed.work import Helper, HostWork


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
        for target, source in self.copies:
            target.detach().copy_(source.view(target.shape))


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
            try:
                for request in requests:
                    request.synchronize(seconds)
            except Error as error:
                if error.code == "PEER_LOST":
                    acknowledge(self._stream)
                raise
            for step in steps:
                step.copy_out()

        work = HostWork(finish, result, timeout)
        if is_async:
            work.follow(self._helper)
        return work

    def close(self) -> None:
        self.group.close()
