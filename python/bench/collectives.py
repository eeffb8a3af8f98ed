"""All-reduce and DDP between ranks that share a GPU, beside gloo and a one-kernel floor."""

import os
import statistics
import tempfile
import time
from collections.abc import Callable
from typing import Any

import cupy
import torch
import torch.distributed as dist

import peermap.torch

from .report import Row, Sample

_SIZES = {"4 KiB": 4 << 10, "1 MiB": 1 << 20, "64 MiB": 64 << 20}
_SUM = r"""extern "C" __global__ void sum(float4** ranks, int count, long n) {
  const long threads = (long)gridDim.x * blockDim.x;
  for (long i = blockIdx.x * (long)blockDim.x + threadIdx.x; i < n; i += threads) {
    float4 s = ranks[0][i];
    for (int r = 1; r < count; ++r) {
      const float4 v = ranks[r][i];
      s.x += v.x, s.y += v.y, s.z += v.z, s.w += v.w;
    }
    for (int r = 0; r < count; ++r) ranks[r][i] = s;
  }
}"""

_Step = Callable[[], object]


def _gather(value: object) -> list[Any]:
    values: list[Any] = [None] * dist.get_world_size()
    dist.all_gather_object(values, value)
    return values


class _Floor:
    """The first rank runs one kernel over all ranks' tensors, and the others wait on a timeline."""

    def __init__(self, tensor: torch.Tensor) -> None:
        client, self._rank = peermap.torch.default_client(), dist.get_rank()
        self._stream = torch.cuda.current_stream().cuda_stream
        self._own = client.create_timeline()
        self._lines = [client.open_timeline(token) for token in _gather(self._own.export())]
        envelopes = _gather(peermap.torch.share(tensor) if self._rank else None)
        self._turn = 0
        if self._rank == 0:
            self._tensors = [tensor, *map(peermap.torch.receive, envelopes[1:])]
            pointers = cupy.array([one.data_ptr() for one in self._tensors], dtype=cupy.uint64)
            packs = tensor.nbytes // 16
            self._arguments = pointers, cupy.int32(len(self._tensors)), cupy.int64(packs)
            self._blocks = (min(2112, max(1, packs // 256)),)
            self._kernel = cupy.RawKernel(_SUM, "sum")
            self._kernel.compile()

    def __call__(self) -> None:
        self._turn += 1
        if self._rank != 0:
            self._own.signal(self._turn, stream=self._stream)
            self._lines[0].wait(self._turn, stream=self._stream)
            return
        for line in self._lines[1:]:
            line.wait(self._turn, stream=self._stream)
        self._kernel(self._blocks, (256,), self._arguments)
        self._own.signal(self._turn, stream=self._stream)


def _take_turns(steps: dict[str, tuple[_Step, int]], rounds: int) -> dict[str, list[Sample]]:
    """Each turn gives the median of so many steps, with a host sync after each."""
    samples: dict[str, list[Sample]] = {name: [] for name in steps}
    stream = torch.cuda.current_stream()
    for _ in range(rounds + 1):
        for name, (step, count) in steps.items():
            dist.barrier()
            times = []
            for _ in range(count):
                start = time.perf_counter()
                step()
                stream.synchronize()
                times.append(time.perf_counter() - start)
            samples[name].append((0.0, statistics.median(times)))
    return {name: own[1:] for name, own in samples.items()}


def _all_reduce(group: peermap.Group, gloo: Any, label: str, rounds: int) -> list[Row]:
    tensor, scratch = torch.zeros(_SIZES[label] // 4, device="cuda"), torch.zeros(8, device="cuda")
    stream, slow = torch.cuda.current_stream().cuda_stream, 3 if label == "64 MiB" else 10
    plain: dict[str, tuple[_Step, int]] = {
        "own": (lambda: group.all_reduce(tensor, stream), 100),
        "backend": (lambda: dist.all_reduce(tensor), 100),
        "floor": (_Floor(tensor), 100),
        "gloo": (lambda: dist.all_reduce(tensor, group=gloo), slow),
    }
    for step, _ in plain.values():
        tensor.fill_(group.rank + 1)
        step()
        if tensor.mean().item() != group.size * (group.size + 1) / 2:
            raise RuntimeError("an all-reduce has given the wrong sum")
    tensor.zero_()

    def after_kernel(name: str) -> tuple[_Step, int]:
        return lambda: (scratch.add_(1), plain[name][0]()), min(plain[name][1], 30)

    times = _take_turns(
        plain | {f"{name}+": after_kernel(name) for name in ("own", "floor", "gloo")}, rounds
    )
    work = f"all-reduce, {group.size} ranks, {label}"
    return [
        Row(work, times["own"], "the floor", times["floor"], 1 / 1.25),
        Row("  through torch.distributed", times["backend"], "gloo", times["gloo"]),
        Row("  after a kernel in each rank", times["own+"], "the floor", times["floor+"]),
        Row("  the same", times["own+"], "gloo", times["gloo+"]),
    ]


def _ddp(gloo: Any, depth: int, width: int, rounds: int) -> Row:
    def trainer(group: Any) -> _Step:
        layers = [torch.nn.Linear(width, width, device="cuda") for _ in range(depth)]
        model = torch.nn.parallel.DistributedDataParallel(
            torch.nn.Sequential(*layers), process_group=group
        )
        optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
        batch = torch.randn(32, width, device="cuda")

        def step() -> None:
            optimizer.zero_grad()
            model(batch).square().mean().backward()
            optimizer.step()

        return step

    times = _take_turns({"own": (trainer(None), 20), "gloo": (trainer(gloo), 3)}, rounds)
    return Row(
        f"DDP step, 100M parameters in {depth} layers", times["own"], "gloo", times["gloo"], 40
    )


def _rank_main(rank: int, size: int, folder: str, rounds: int) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("peermap", f"file://{folder}/store", rank=rank, world_size=size)
    gloo = dist.new_group(backend="gloo")
    group = peermap.torch.default_client().join_group(folder, rank=rank, size=size, device="cuda:0")
    rows = [row for label in _SIZES for row in _all_reduce(group, gloo, label, rounds)]
    if size == 2:
        rows += [_ddp(gloo, 6, 4096, rounds), _ddp(gloo, 24, 2048, rounds)]
    if rank == 0:
        torch.save(rows, f"{folder}/rows")
    dist.barrier()
    dist.destroy_process_group()


def measure(rounds: int) -> list[Row]:
    rows: list[Row] = []
    for size in (2, 4):
        with tempfile.TemporaryDirectory() as folder:
            torch.multiprocessing.spawn(_rank_main, (size, folder, rounds), size)  # type: ignore[attr-defined,no-untyped-call]
            rows += torch.load(f"{folder}/rows", weights_only=False)
    return rows
