"""How the ranks of a process group find each other."""

import collections
import hashlib
import os
from typing import Any

import torch.distributed as dist

from peermap._errors import Error
from peermap._groups import Group
from peermap.torch._connection import default_client

# How often this process has made a group of each name. torchrun's store outlives its groups.
_made: collections.Counter[str] = collections.Counter()


class Rendezvous:
    """Checks that all ranks share a daemon, and agrees on a job name that no other group has."""

    def __init__(self, options: Any) -> None:
        self.rank: int = options.group_rank
        self.size: int = options.group_size
        self.timeout: float = options.timeout.total_seconds()
        self._client = default_client()
        _made[options.group_id] += 1
        restarts = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
        prefix = f"peermap/{restarts}/{_made[options.group_id]}"
        with self._client.alloc(1, "host") as sample:
            options.store.set(f"{prefix}/{self.rank}", str(self._client.export(sample)))
            tokens = [options.store.get(f"{prefix}/{rank}") for rank in range(self.size)]
            for rank, token in enumerate(tokens):
                self._check(rank, token.decode())
            self._job = hashlib.sha256(tokens[0]).hexdigest()
            self.on_host = self.join("all", self.rank, self.size, "host")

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

    def join(self, name: str, rank: int, size: int, device: str) -> Group:
        return self._client.join_group(
            f"{name} on {device.partition(':')[0]}",
            rank=rank,
            size=size,
            job=self._job,
            device=device,
            timeout=self.timeout,
        )
