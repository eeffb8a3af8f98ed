"""The second process. It calls the functions that it is sent, and answers with their seconds."""

import functools
import multiprocessing
import pickle
import select
import socket
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import torch

import peermap.torch

from . import floor

_link: socket.socket


def _next_message(pipe: Connection) -> Any:
    """It spins, since a core that has slept is slow for a while, for every contender alike."""
    while not select.select([pipe], [], [], 0)[0]:
        pass
    return pickle.loads(pipe.recv_bytes())


def _serve(pipe: Connection, link: socket.socket) -> None:
    global _link  # noqa: PLW0603
    _link = link
    torch.zeros(1, device="cuda").item()
    while (call := _next_message(pipe)) is not None:
        pipe.send(call())


class Receiver:
    def __init__(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, far = context.Pipe()
        self.link, far_link = socket.socketpair()
        self._process = context.Process(target=_serve, args=(far, far_link), daemon=True)
        self._process.start()
        far.close()

    def start(self, function: Callable[..., float], *arguments: object) -> None:
        self._pipe.send(functools.partial(function, *arguments))

    def finish(self) -> float:
        return float(_next_message(self._pipe))

    def __call__(self, function: Callable[..., float], *arguments: object) -> float:
        self.start(function, *arguments)
        return self.finish()

    def close(self) -> None:
        self._pipe.send(None)
        self._process.join()


def load_list(message: bytes) -> dict[int, torch.Tensor]:
    return dict(enumerate(pickle.loads(message)))


def take_frame(rebuild: Callable[[bytes], torch.Tensor], message: bytes) -> float:
    """Dropping it counts too."""
    start = time.perf_counter()
    rebuild(message)
    return time.perf_counter() - start


def take_model(
    rebuild: Callable[[Any], dict[str, torch.Tensor]], message: object, stamp: int
) -> float:
    start = time.perf_counter()
    state = rebuild(message)
    seconds = time.perf_counter() - start
    corners = torch.stack([tensor.view(-1)[-1] for tensor in state.values()])
    if corners.tolist() != [stamp] * len(state):
        raise RuntimeError("a tensor has arrived with the wrong contents")
    return seconds


def take_chunks(sizes: list[int]) -> float:
    return floor.open_chunks(sizes, _link)


def forget() -> float:
    """Closes every mapping, so that the next open is a first one."""
    client = peermap.torch.default_client()
    torch.cuda.synchronize()
    time.sleep(0.05)
    client.trim()
    return 0
