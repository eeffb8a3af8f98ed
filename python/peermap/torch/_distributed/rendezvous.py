"""How the ranks of a process group find each other."""

import hashlib
import os
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch.distributed as dist

from peermap._errors import Error
from peermap._groups import Group
from peermap.torch._connection import default_client
from peermap.torch._distributed.turns import Turns

# What a call gives when its time has run out. It can be made again.
PASSING = ("TIMEOUT", "UNAVAILABLE")
_JOIN_SLICE = 0.2
_UNUSED_TAG = 2**31 - 1


class Rendezvous:
    """Checks that all ranks share a daemon, and agrees on a job name that no other group has."""

    def __init__(self, options: Any) -> None:
        self.rank: int = options.group_rank
        self.size: int = options.group_size
        self.timeout: float = options.timeout.total_seconds()
        self._client = default_client()
        # A store can outlive its groups, and a later group may have the same name.
        prefix = f"peermap/{os.environ.get('TORCHELASTIC_RESTART_COUNT', '0')}/{self.size}"
        prefix += f"/{options.store.add(f'{prefix}/joins of {self.rank}', 1)}"
        self.turns = Turns(options.store, prefix, self.rank)
        with self._client.alloc(1, "host") as sample:
            options.store.set(f"{prefix}/{self.rank}", str(self._client.export(sample)))
            tokens = [options.store.get(f"{prefix}/{rank}") for rank in range(self.size)]
            for rank, token in enumerate(tokens):
                self._check(rank, token.decode())
            self._job = hashlib.sha256(tokens[0]).hexdigest()
            self.on_host = self._join("all", range(self.size), "host", self.timeout)

    def _check(self, rank: int, token: str) -> None:
        try:
            self._client.open(token).close()
        except Error as error:
            # A token is stale if its rank has found the same fault, and has gone.
            if error.code == "STALE":
                return
            raise dist.DistBackendError(
                f"the peermap backend needs all ranks on one node, with one user and daemon, but "
                f"rank {self.rank} cannot reach rank {rank}; use NCCL for a group that spans "
                f"nodes ({error})"
            ) from None

    def join(
        self,
        name: str,
        members: Sequence[int],
        device: str,
        check: Callable[[], None] = lambda: None,
    ) -> Group:
        """Joins a group of these ranks. It gives up if one has died or left, or `check` raises."""
        deadline = time.monotonic() + self.timeout
        while True:
            gone = [rank for rank in members if self._is_gone(rank)]
            try:
                return self._join(name, members, device, _JOIN_SLICE)
            except Error as error:
                if error.code not in PASSING or time.monotonic() >= deadline:
                    raise
            if gone:
                raise Error("PEER_LOST", f"rank {gone[0]} has died or left the group")
            check()

    def _is_gone(self, rank: int) -> bool:
        try:
            self.on_host.channel(rank).probe(tag=_UNUSED_TAG, timeout=0)
        except Error as error:
            return error.code != "TIMEOUT"
        return False

    def _join(self, name: str, members: Sequence[int], device: str, timeout: float) -> Group:
        return self._client.join_group(
            f"{name} on {device.partition(':')[0]}",
            rank=members.index(self.rank),
            size=len(members),
            job=self._job,
            device=device,
            timeout=timeout,
        )
