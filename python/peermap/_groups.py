"""Groups and their collectives."""

import enum
from collections.abc import Sequence

from peermap import _native
from peermap._channels import Channel, Request
from peermap._common import DEFAULT_TIMEOUT, HandleOwner, StreamLike, TensorLike
from peermap._errors import Error


class Verb(enum.IntEnum):
    """These match the numbers in native/binding/collectives.cc."""

    ALL_REDUCE = 0
    REDUCE = 1
    REDUCE_SCATTER = 2
    BROADCAST = 3
    ALL_GATHER = 4
    GATHER = 5
    SCATTER = 6
    ALL_TO_ALL = 7


class Group(HandleOwner):
    """Processes of one user and job that have found each other, from `Client.join_group`.

    Every rank must call the same collectives in the same order. Each call returns at once, and the
    stream's later work waits for the result. The tensors must be contiguous, and are kept alive
    until the collective is complete. `op` is "sum", "product", "min", "max", "average", "and", "or"
    or "xor". `timeout` limits only the posting, which waits if this rank is far ahead of another.
    """

    def __init__(
        self, handle: _native.Handle, rank: int, size: int, device: str, *needs: object
    ) -> None:
        super().__init__(handle, *needs)
        self.rank = rank
        self.size = size
        self.device = device

    def channel(self, rank: int) -> Channel:
        """Returns the channel to `rank`, which may be this process's own rank."""
        return Channel(_native.group_channel(self._handle, rank), self.device, *self._needs)

    def join_subgroup(
        self, ranks: Sequence[int], *, timeout: float | None = DEFAULT_TIMEOUT
    ) -> "Group":
        """Joins a new group of these ranks, numbered in this order. Only they call it."""
        joined = _native.group_join_subgroup(self._handle, list(ranks), timeout)
        return Group(*joined, self.device, *self._needs)

    def abort(self) -> None:
        """Fails every rank's unfinished and later collectives with PEER_LOST."""
        _native.group_abort(self._handle)

    def barrier(self, stream: StreamLike) -> None:
        """Makes the stream's later work wait until every rank's stream has reached its barrier."""
        _native.group_barrier(self._handle, stream, self.device)

    def all_reduce(
        self,
        tensor: TensorLike,
        stream: StreamLike,
        *,
        op: str = "sum",
        out: TensorLike = None,
        timeout: float | None = None,
    ) -> Request:
        """Combines the ranks' tensors, into `out` or else in place."""
        return self._post(
            Verb.ALL_REDUCE, tensor, tensor if out is None else out, stream, op=op, timeout=timeout
        )

    def reduce(
        self,
        tensor: TensorLike,
        root: int,
        stream: StreamLike,
        *,
        op: str = "sum",
        out: TensorLike = None,
        timeout: float | None = None,
    ) -> Request:
        """Like `all_reduce`, but only `root` gets the result."""
        return self._post(
            Verb.REDUCE,
            tensor,
            tensor if out is None else out,
            stream,
            op=op,
            root=root,
            timeout=timeout,
        )

    def reduce_scatter(
        self,
        tensor: TensorLike,
        out: TensorLike,
        stream: StreamLike,
        *,
        op: str = "sum",
        timeout: float | None = None,
    ) -> Request:
        """`tensor` has a block for each rank. `out` gets the reduction of this rank's blocks."""
        return self._post(Verb.REDUCE_SCATTER, tensor, out, stream, op=op, timeout=timeout)

    def broadcast(
        self, tensor: TensorLike, root: int, stream: StreamLike, *, timeout: float | None = None
    ) -> Request:
        """Copies the root's tensor into every other rank's."""
        return self._post(Verb.BROADCAST, tensor, tensor, stream, root=root, timeout=timeout)

    def all_gather(
        self,
        tensor: TensorLike,
        out: TensorLike,
        stream: StreamLike,
        *,
        timeout: float | None = None,
    ) -> Request:
        """`out` gets every rank's tensor, in the order of the ranks."""
        return self._post(Verb.ALL_GATHER, tensor, out, stream, timeout=timeout)

    def gather(
        self,
        tensor: TensorLike,
        out: TensorLike,
        root: int,
        stream: StreamLike,
        *,
        timeout: float | None = None,
    ) -> Request:
        """Like `all_gather`, but only `root` gets the result. Others may pass None as `out`."""
        return self._post(Verb.GATHER, tensor, out, stream, root=root, timeout=timeout)

    def scatter(
        self,
        tensor: TensorLike,
        out: TensorLike,
        root: int,
        stream: StreamLike,
        *,
        timeout: float | None = None,
    ) -> Request:
        """`out` gets this rank's block of the root's tensor. Others may pass None as `tensor`."""
        return self._post(Verb.SCATTER, tensor, out, stream, root=root, timeout=timeout)

    def all_to_all(
        self,
        tensor: TensorLike,
        out: TensorLike,
        stream: StreamLike,
        *,
        counts: Sequence[int] | None = None,
        out_counts: Sequence[int] | None = None,
        timeout: float | None = None,
    ) -> Request:
        """`tensor` has a block for each rank, and `out` gets a block from each rank.

        The blocks are equal, unless `counts` and `out_counts` give their numbers of elements.
        """
        if counts is None and out_counts is None:
            return self._post(Verb.ALL_TO_ALL, tensor, out, stream, timeout=timeout)
        if counts is None or out_counts is None:
            raise Error("INVALID_ARGUMENT", "give both counts and out_counts, or neither")
        uneven = list(counts), list(out_counts)
        return self._post(Verb.ALL_TO_ALL, tensor, out, stream, counts=uneven, timeout=timeout)

    def _post(
        self,
        verb: Verb,
        tensor: TensorLike,
        out: TensorLike,
        stream: StreamLike,
        *,
        op: str = "sum",
        root: int = 0,
        counts: tuple[list[int], list[int]] | None = None,
        keeps: bool = True,
        timeout: float | None,
    ) -> Request:
        arguments = verb.value, tensor, out, op, root, counts, stream, self.device, keeps, timeout
        return Request(_native.collective(self._handle, *arguments), self)
