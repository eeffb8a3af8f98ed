"""A process group's sends and receives."""

import concurrent.futures
import contextlib
import threading
import time
import weakref

import torch
import torch.distributed as dist

from peermap._channels import Channel, Request, Transfer
from peermap._errors import Error
from peermap._groups import Group
from peermap._streams import Stream
from peermap.torch._distributed.alarm import Alarm
from peermap.torch._distributed.rendezvous import PASSING, Rendezvous
from peermap.torch._distributed.steps import unwrap
from peermap.torch._distributed.work import Helper, HostWork

_ANY_SOURCE_POLL = 1e-4
_POSTING_SLICE = 0.01

_Lock = contextlib.AbstractContextManager[object]
_NO_LOCK: _Lock = contextlib.nullcontext()


class _Message:
    # The messages that have a request. Each request keeps one of its channel's slots.
    _unsettled: "weakref.WeakValueDictionary[int, _Message]" = weakref.WeakValueDictionary()

    def __init__(self, tensor: torch.Tensor, tag: int, *, sends: bool) -> None:
        self.given = tensor
        self.tensor, self.tag, self.sends = unwrap(tensor), tag, sends
        self.plain = self.tensor.detach().resolve_conj().resolve_neg().contiguous()
        self.request: Request | None = None
        self._moved: Transfer | None = None

    def post(
        self, channel: Channel, stream: object, timeout: float, lock: _Lock = _NO_LOCK
    ) -> None:
        """It holds the lock only for one try at a time."""
        start = channel.start_send if self.sends else channel.start_receive
        deadline = time.monotonic() + timeout
        while self.request is None:
            try:
                with lock:
                    self.request = start(self.plain, stream, tag=self.tag, timeout=_POSTING_SLICE)
            except Error as error:
                if error.code not in PASSING or time.monotonic() >= deadline:
                    raise
                for reference in self._unsettled.valuerefs():
                    if (other := reference()) is not None:
                        with contextlib.suppress(Error):
                            other._settle(0)
        self._unsettled[id(self)] = self

    def _settle(self, seconds: float) -> None:
        if (request := self.request) is not None:
            self._moved = request.synchronize(seconds)
            self.request = None
            self._unsettled.pop(id(self), None)

    def copy_out(self) -> None:
        if not self.sends and self.plain.data_ptr() != self.tensor.data_ptr():
            self.tensor.detach().copy_(self.plain)

    def finish(self, seconds: float) -> None:
        self._settle(seconds)
        if (moved := self._moved) is not None and moved.truncated:
            raise dist.DistBackendError(
                f"peermap: a message of {moved.message_size} bytes was received into {moved.size}"
            )
        self.copy_out()


class _GpuPair:
    """The GPU channel to one rank, which the two ranks open with their first message.

    A thread waits for the other rank meanwhile, so that the calls do not.
    """

    def __init__(self, ranks: Rendezvous, peer: int, device: torch.device) -> None:
        self._ranks, self._peer, self._device = ranks, peer, device
        self._group: Group | None = None
        self._channel: Channel | None = None
        self._alarm: Alarm | None = None
        self._helper = Helper()
        self._stream = torch.cuda.Stream(device)  # type: ignore[no-untyped-call]
        self._last: concurrent.futures.Future[None] | None = None

    def _open(self) -> Channel:
        if self._channel is None:
            members = sorted({self._ranks.rank, self._peer})
            self._group = self._ranks.join(f"ranks {members}", members, gpu_name(self._device))
            # Nothing on the host waits for a message in a graph.
            self._alarm = Alarm(self._group, lambda: False)
            self._channel = self._group.channel(members.index(self._peer))
        return self._channel

    def post(self, message: _Message, timeout: float) -> "concurrent.futures.Future[None]":
        posted: concurrent.futures.Future[None] = concurrent.futures.Future()
        stream = torch.cuda.current_stream(message.tensor.device)
        if torch.cuda.is_current_stream_capturing():
            if self._last is not None:
                self._last.result()
            self._open()
        if self._channel is not None and (self._last is None or self._last.done()):
            message.post(self._channel, stream, timeout)
            posted.set_result(None)
            return posted
        written = stream.record_event()  # type: ignore[no-untyped-call]

        def post_later() -> None:
            try:
                channel = self._open()
                self._stream.wait_event(written)
                message.post(channel, self._stream, timeout)
                posted.set_result(None)
            except Exception as error:
                posted.set_exception(error)

        self._last = posted
        self._helper.submit(post_later)
        return posted

    def close(self) -> None:
        if self._alarm is not None:
            self._alarm.disarm()


class _CapturedMessage(dist.Work):
    def __init__(self, message: _Message) -> None:
        super().__init__()
        self._message = message

    def wait(self, timeout: object = None) -> bool:
        if (request := self._message.request) is not None:
            request.wait(torch.cuda.current_stream())
        self._message.copy_out()
        return True


class Messages:
    def __init__(self, ranks: Rendezvous) -> None:
        self._ranks = ranks
        self._stream = Stream("host")
        self._on_host = [ranks.on_host.channel(rank) for rank in range(ranks.size)]
        self._on_gpu: dict[int, _GpuPair] = {}
        # By tag, so that receives with one tag are matched in order, and hold up no others.
        self._any_source = weakref.WeakValueDictionary[int, Helper]()
        # Held from finding a send until its receive is posted, so that no other receive takes it.
        self._receiving = threading.Lock()
        self._has_timed_out = False

    def _begin(self, tensor: torch.Tensor, tag: int, *, sends: bool) -> _Message:
        if self._has_timed_out:
            raise dist.DistBackendError(
                "peermap: an earlier message has timed out, and this one could be matched in its "
                "place; make a new group"
            )
        return _Message(tensor, tag, sends=sends)

    def _give_up(self) -> None:
        self._has_timed_out = True

    def _work_for(
        self, message: _Message, posted: "concurrent.futures.Future[None]", delay: str
    ) -> HostWork:
        """`delay` says why the message may not have been posted in time."""

        def finish(seconds: float) -> None:
            if not concurrent.futures.wait([posted], seconds).done:
                raise Error("TIMEOUT", delay)
            posted.result()
            message.finish(seconds)

        return HostWork(finish, [message.given], self._ranks.timeout, self._give_up)

    def post(self, tensor: torch.Tensor, peer: int, tag: int, *, sends: bool) -> dist.Work:
        message, timeout = self._begin(tensor, tag, sends=sends), self._ranks.timeout
        if tensor.is_cuda:
            if peer not in self._on_gpu:
                self._on_gpu[peer] = _GpuPair(self._ranks, peer, tensor.device)
            posted = self._on_gpu[peer].post(message, timeout)
            if torch.cuda.is_current_stream_capturing():
                return _CapturedMessage(message)
        else:
            lock = _NO_LOCK if sends else self._receiving
            message.post(self._on_host[peer], self._stream, timeout, lock)
            posted = concurrent.futures.Future()
            posted.set_result(None)
        delay = f"rank {peer} has not begun to send or receive on its GPU"
        work = self._work_for(message, posted, delay)
        work.sender = peer
        return work

    def receive_from_any(self, tensor: torch.Tensor, tag: int) -> dist.Work:
        """The sender is chosen by a thread, since a send does not end until it is received."""
        if tensor.is_cuda:
            raise dist.DistBackendError("peermap: a receive on a GPU must name its source rank")
        message = self._begin(tensor, tag, sends=False)
        helper = self._any_source.setdefault(tag, Helper())
        posted: concurrent.futures.Future[None] = concurrent.futures.Future()
        work = self._work_for(message, posted, f"no rank has sent a message with tag {tag}")
        deadline = time.monotonic() + self._ranks.timeout

        def choose(_kept_until_the_end: Helper = helper) -> None:
            try:
                while time.monotonic() < deadline:
                    with self._receiving:
                        if (sender := self._find_sender(tag)) is not None:
                            message.post(self._on_host[sender], self._stream, self._ranks.timeout)
                            work.sender = sender
                            posted.set_result(None)
                            return
                    time.sleep(_ANY_SOURCE_POLL)
            except Exception as error:
                posted.set_exception(error)

        helper.submit(choose)
        work.follow(helper)
        return work

    def close(self) -> None:
        self._on_host.clear()
        while self._on_gpu:
            self._on_gpu.popitem()[1].close()

    def _find_sender(self, tag: int) -> int | None:
        lost = 0
        for rank, channel in enumerate(self._on_host):
            try:
                channel.probe(tag=tag, timeout=0)
            except Error as error:
                lost += error.code == "PEER_LOST"
            else:
                return rank
        if lost >= len(self._on_host) - 1:
            raise Error("PEER_LOST", "every other rank has died or left")
        return None


def gpu_name(device: torch.device) -> str:
    return f"{'hip' if torch.version.hip else 'cuda'}:{device.index}"
