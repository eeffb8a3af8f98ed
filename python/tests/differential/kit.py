"""What the programs share. Without install() nothing here imports peermap."""

import multiprocessing
import os
import time
from dataclasses import dataclass
from multiprocessing.reduction import ForkingPickler

import torch

INSTALLED = os.environ.get("DIFFERENTIAL_MODE") == "installed"
GPU = os.environ.get("PEERMAP_TEST_REAL_GPU") == "1"
DEVICE = "cuda" if GPU else "cpu"
# Of torch.cuda._sleep.
SECOND = 1_700_000_000
SIZE = 1 << 20

context = multiprocessing.get_context("forkserver")


@dataclass(frozen=True)
class Program:
    run: object
    needs_gpu: bool
    # Whether PyTorch's own sharing must get it right, which shows that the program is valid.
    stock_is_right: bool
    # It fills the GPU.
    alone: bool
    # A module besides PyTorch.
    needs: str | None = None


PROGRAMS = {}


def program(*, needs_gpu=False, stock_is_right=True, alone=False, needs=None):
    def register(function):
        PROGRAMS[function.__name__] = Program(
            function, needs_gpu or alone, stock_is_right, alone, needs
        )
        return function

    return register


def place(tensor):
    """A copy on the GPU. Without one, it lies in the host memory that the mode shares."""
    if GPU or not INSTALLED:
        return tensor.to(DEVICE, copy=True)
    import peermap.torch

    memory = peermap.torch.default_client().alloc(max(tensor.nbytes, 1), "host")
    flat = torch.from_dlpack(memory)[: tensor.nbytes]
    return flat.view(tensor.dtype).view(tensor.shape).copy_(tensor)


def full(value, size=SIZE):
    if GPU:
        return torch.full([size], float(value), device=DEVICE)
    return place(torch.full([size], float(value)))


def holds(tensor, value):
    return tensor.min().item() == tensor.max().item() == value


def synchronize():
    if GPU:
        torch.cuda.synchronize()


def delay(seconds):
    """Holds up the current stream."""
    if GPU:
        torch.cuda._sleep(int(seconds * SECOND))


def warm_up():
    """A kernel's first launch waits for the whole GPU, which would hide a missing order."""
    assert holds(full(0).fill_(1).clone(), 1)
    delay(0)
    synchronize()


def written_late(value, seconds=0.5):
    tensor = full(0)
    delay(seconds)
    return tensor.fill_(value)


def free_block(tensor):
    """Takes the storage's block away, as FSDP does. Host memory can only be moved."""
    if GPU:
        tensor.untyped_storage().resize_(0)
    else:
        tensor.share_memory_()


def overwrite_free_blocks():
    if GPU:
        torch.cuda.ipc_collect()
    others = [full(-1) for _ in range(4)]
    synchronize()
    return others


def dumps(value):
    return bytes(ForkingPickler.dumps(value))


def start(function, *arguments):
    """A process, and a pipe whose other end is the function's first argument."""
    near, far = context.Pipe()
    process = context.Process(target=function, args=(far, *arguments), daemon=True)
    process.start()
    far.close()
    return process, near


def eventually(condition):
    deadline = time.monotonic() + 10
    while not condition():
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.01)
