"""A server is killed, and its successor is back on the same weights without loading them.

    python examples/restart.py

The first server loads its model straight into memory that outlives it, and publishes that by name.
The weights are random here, so a successor that loaded its own would give other outputs.
"""

import contextlib
import multiprocessing
import os
import time
from multiprocessing.connection import Connection

import torch

import peermap.torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
WORDS, WIDTH = 8192, 512


class Model(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = torch.nn.Embedding(WORDS, WIDTH)
        self.layers = torch.nn.Sequential(*(torch.nn.Linear(WIDTH, WIDTH) for _ in range(8)))
        self.head = torch.nn.Linear(WIDTH, WORDS, bias=False)
        self.head.weight = self.embedding.weight

    def forward(self, words: torch.Tensor) -> torch.Tensor:
        scores: torch.Tensor = self.head(self.layers(self.embedding(words)))
        return scores


def load() -> Model:
    print("loading the model", flush=True)
    # Without a GPU there is no pool, and publishing makes a copy.
    pool = (
        torch.cuda.use_mem_pool(peermap.torch.mem_pool())
        if DEVICE == "cuda"
        else contextlib.nullcontext()
    )
    with pool, torch.device(DEVICE):
        return Model()


@torch.no_grad()
def serve(name: str, requests: Connection) -> None:
    with torch.device("meta"):
        model = Model()
    torch.zeros(1, device=DEVICE)  # The driver's start is not to count.
    start = time.perf_counter()
    model.load_state_dict(peermap.torch.attach_state_dict(name, create=load), assign=True)
    print(
        f"server {os.getpid()} has its weights after {time.perf_counter() - start:.3f} s",
        flush=True,
    )
    while True:
        requests.send(model(torch.tensor(requests.recv(), device=DEVICE)).tolist())


def ask_a_new_server_and_kill_it(name: str) -> object:
    context = multiprocessing.get_context("spawn")
    near, far = context.Pipe()
    server = context.Process(target=serve, args=(name, far), daemon=True)
    server.start()
    far.close()
    near.send([1, 2, 3])
    outputs = near.recv()
    server.kill()
    server.join()
    return outputs


def main() -> None:
    name = f"examples/restart/{os.getpid()}"
    first = ask_a_new_server_and_kill_it(name)
    try:
        second = ask_a_new_server_and_kill_it(name)
    finally:
        peermap.torch.default_client().remove_name(name)
    if first != second:
        raise SystemExit("the second server's outputs differ from the first's")
    print(f"the outputs are identical on {DEVICE}")


if __name__ == "__main__":
    main()
