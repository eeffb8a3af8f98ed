"""A process group's sends and receives."""

import concurrent.futures
import time
from collections.abc import Callable

import torch
import torch.distributed as dist

from peermap._channels import Channel, Request
from peermap._errors import Error
from peermap._streams import Stream
from peermap.torch._distributed.rendezvous import Rendezvous
from peermap.torch._distributed.work import Helper, HostWork

_ANY_SOURCE_POLL = 1e-4


class _Message:
    def __init__(self, tensor: torch.Tensor, tag: int, *, sends: bool) -> None:
        self.tensor, self.tag, self.sends = tensor, tag, sends
        self.plain = tensor.detach().resolve_conj().resolve_neg().contiguous()

    def post(self, channel: Channel, stream: object, timeout: float) -> Request:
        start = channel.start_send if self.sends else channel.start_receive
        return start(self.plain, stream, tag=self.tag, timeout=timeout)

    def copy_out(self) -> None:
        if not self.sends and self.plain.data_ptr() != self.tensor.data_ptr():
            self.tensor.detach().copy_(self.plain)

    def finish(self, request: Request, seconds: float) -> None:
        moved = request.synchronize(seconds)
        if moved.truncated:
            raise dist.DistBackendError(
                f"peermap: a message of {moved.message_size} bytes was received into {moved.size}"
            )
        self.copy_out()


class _GpuPair:
    """The GPU channel to one rank, which the two ranks open with their first message.

    A thread waits for the other rank meanwhile, so that the calls do not.
    """

    def __init__(self, join: Callable[[], Channel], device: torch.device) -> None:
        self.channel: Channel | None = None
        self._join = join
        self._helper = Helper()
        self._stream = torch.cuda.Stream(device)  # type: ignore[no-untyped-call]
        self._last: concurrent.futures.Future[Request] | None = None

    def post(self, message: _Message, timeout: float) -> "concurrent.futures.Future[Request]":
        posted: concurrent.futures.Future[Request] = concurrent.futures.Future()
        stream = torch.cuda.current_stream(message.tensor.device)
        if torch.cuda.is_current_stream_capturing():
            if self._last is not None:
                self._last.result()
            self.channel = self.channel or self._join()
        if self.channel is not None and (self._last is None or self._last.done()):
            posted.set_result(message.post(self.channel, stream, timeout))
            return posted
        written = stream.record_event()  # type: ignore[no-untyped-call]

        def post_later() -> None:
            try:
                self.channel = self.channel or self._join()
                self._stream.wait_event(written)
                posted.set_result(message.post(self.channel, self._stream, timeout))
            except Exception as error:
                posted.set_exception(error)

        self._last = posted
        self._helper.submit(post_later)
        return posted


class _CapturedMessage(dist.Work):
    def __init__(self, message: _Message, request: Request) -> None:
        super().__init__()
        self._message, self._request = message, request

    def wait(self, timeout: object = None) -> bool:
        self._request.wait(torch.cuda.current_stream())
        self._message.copy_out()
        return True


class Messages:
    def __init__(self, ranks: Rendezvous) -> None:
        self._ranks = ranks
        self._stream = Stream("host")
        self._on_host = [ranks.on_host.channel(rank) for rank in range(ranks.size)]
        self._on_gpu: dict[int, _GpuPair] = {}
        # By tag, so that receives with one tag are matched in order, and hold up no others.
        self._any_source: dict[int, Helper] = {}

    def post(self, tensor: torch.Tensor, peer: int, tag: int, *, sends: bool) -> dist.Work:
        message, timeout = _Message(tensor, tag, sends=sends), self._ranks.timeout
        if tensor.is_cuda:
            posted = self._pair(peer, tensor.device).post(message, timeout)
            if torch.cuda.is_current_stream_capturing():
                return _CapturedMessage(message, posted.result())
        else:
            posted = concurrent.futures.Future()
            posted.set_result(message.post(self._on_host[peer], self._stream, timeout))

        def finish(seconds: float) -> None:
            if not concurrent.futures.wait([posted], seconds).done:
                raise Error("TIMEOUT", f"rank {peer} has not begun to send or receive on its GPU")
            message.finish(posted.result(), seconds)

        work = HostWork(finish, [tensor], timeout)
        work.sender = peer
        return work

    def receive_from_any(self, tensor: torch.Tensor, tag: int) -> dist.Work:
        """The sender is chosen by a thread, since a send does not end until it is received."""
        if tensor.is_cuda:
            raise dist.DistBackendError("peermap: a receive on a GPU must name its source rank")
        message, requests = _Message(tensor, tag, sends=False), list[Request]()

        def finish(seconds: float) -> None:
            deadline = time.monotonic() + seconds
            while not requests:
                sender = self._find_sender(tag)
                if sender is not None:
                    requests.append(message.post(self._on_host[sender], self._stream, seconds))
                    work.sender = sender
                elif time.monotonic() >= deadline:
                    raise Error("TIMEOUT", f"no rank has sent a message with tag {tag}")
                else:
                    time.sleep(_ANY_SOURCE_POLL)
            message.finish(requests[0], max(deadline - time.monotonic(), 0))

        work = HostWork(finish, [tensor], self._ranks.timeout)
        work.follow(self._any_source.setdefault(tag, Helper()))
        return work

    def close(self) -> None:
        self._on_host.clear()
        self._on_gpu.clear()

    def _find_sender(self, tag: int) -> int | None:
        lost = 0
        for rank, channel in enumerate(self._on_host):
            try:
                channel.probe(tag=tag, timeout=0)
            except Error as error:
                lost += error.code == "PEER_LOST"
            else:
                return rank
        if lost >= self._ranks.size - 1:
            raise Error("PEER_LOST", "every other rank has died or left")
        return None

    def _pair(self, peer: int, device: torch.device) -> _GpuPair:
        ranks = self._ranks
        members = sorted({ranks.rank, peer})

        def join() -> Channel:
            own = members.index(ranks.rank)
            pair = ranks.join(f"ranks {members}", own, len(members), gpu_name(device))
            return pair.channel(members.index(peer))

        if peer not in self._on_gpu:
            self._on_gpu[peer] = _GpuPair(join, device)
        return self._on_gpu[peer]


def gpu_name(device: torch.device) -> str:
    return f"{'hip' if torch.version.hip else 'cuda'}:{device.index}"
