"""Measures the model store on a Llama of 8B parameters, whose files it writes first.

It needs a daemon, and 16 GiB each in $TMPDIR, in host memory and twice on the GPU.
"""

import argparse
import functools
import importlib
import importlib.util
import multiprocessing
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, wait
from typing import Any

import torch
import transformers

import peermap.torch
import peermap.transformers

from .llama import (
    SIZES,
    Checkpoint,
    free_everything,
    peak_bytes,
    temporary_checkpoint,
    used_bytes,
    write,
)
from .report import Row, Sample, print_figure, print_table

_PASSES = 2000


def _synchronize() -> None:
    if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        torch.cuda.synchronize()


def _time(work: Callable[[], object]) -> Sample:
    _synchronize()
    start = time.perf_counter()
    kept = work()
    _synchronize()
    seconds = time.perf_counter() - start
    del kept
    return 0.0, seconds


def _load(checkpoint: Checkpoint) -> str:
    device = "host" if checkpoint.device == "cpu" else "cuda:0"
    return peermap.torch.default_client().load(checkpoint.folder, device=device).name


def _load_and_attach(checkpoint: Checkpoint) -> object:
    return peermap.torch.attach_state_dict(_load(checkpoint))


def _load_with_transformers(checkpoint: Checkpoint) -> object:
    options = {} if checkpoint.device == "cpu" else {"device_map": "cuda"}
    return transformers.LlamaForCausalLM.from_pretrained(checkpoint.folder, **options)


def _load_with_fastsafetensors(checkpoint: Checkpoint) -> object:
    opener = importlib.import_module("fastsafetensors").fastsafe_open
    with opener(checkpoint.files, device="cuda:0", nogds=True) as files:
        return [files.get_tensor(key) for key in files.keys()]  # noqa: SIM118


def _load_with_instanttensor(checkpoint: Checkpoint) -> object:
    opener = importlib.import_module("instanttensor").safe_open
    with opener(checkpoint.files, framework="pt", device="cuda:0") as files:
        return list(files.tensors())


def _pinned_copies(checkpoint: Checkpoint) -> tuple[Sample, Sample]:
    """The time that the checkpoint's size takes to the device and from it."""
    size = min(checkpoint.size, 1 << 30)
    near = torch.ones(size, dtype=torch.uint8, pin_memory=checkpoint.device == "cuda")
    far = near.to(checkpoint.device, copy=True)
    inward, outward = _time(lambda: far.copy_(near)), _time(lambda: near.copy_(far))
    return (0.0, inward[1] * checkpoint.size / size), (0.0, outward[1] * checkpoint.size / size)


def _first_loads(checkpoint: Checkpoint, rounds: int, floor: Sequence[Sample]) -> list[Row]:
    loaders = {"peermap": _load_and_attach, "from_pretrained": _load_with_transformers}
    peers = {
        "fastsafetensors": _load_with_fastsafetensors,
        "instanttensor": _load_with_instanttensor,
    }
    for peer, loader in peers.items() if checkpoint.device == "cuda" else ():
        if importlib.util.find_spec(peer):
            loaders[peer] = loader
        else:
            print(f"{peer} is not installed, and is left out")
    times: dict[str, list[Sample]] = {name: [] for name in loaders}
    for _ in range(rounds + 1):
        for name, loader in loaders.items():
            free_everything()
            times[name].append(_time(functools.partial(loader, checkpoint)))
    own = times.pop("peermap")[1:]
    return [
        Row("first load", own, name, other[1:], 3 if name == "from_pretrained" else 1)
        for name, other in times.items()
    ] + [Row("first load", own, "a pinned copy", floor)]


def _peak_share(checkpoint: Checkpoint) -> float:
    free_everything()
    return peak_bytes(lambda: _load(checkpoint)) / checkpoint.size


def _import_llama() -> None:
    importlib.import_module("transformers.models.llama.modeling_llama")


def _be_later_process(checkpoint: Checkpoint) -> tuple[float, float, list[float]]:
    """Its seconds, its new GPU memory as a share of the weights, and its answer."""
    on_gpu = checkpoint.device == "cuda"
    # Any program pays for its context and for importing its model's class.
    torch.zeros(1, device=checkpoint.device)
    kind = transformers.LlamaForCausalLM
    before = used_bytes() if on_gpu else 0
    start = time.perf_counter()
    options: dict[str, Any] = {"device_map": "cuda"} if on_gpu else {}
    model = peermap.transformers.from_pretrained(checkpoint.folder, model_class=kind, **options)
    _synchronize()
    seconds = time.perf_counter() - start
    added = used_bytes() - before if on_gpu else 0
    return seconds, added / checkpoint.size, checkpoint.answer(model)


def _guard_microseconds(device: str) -> float:
    plain, guarded = (torch.nn.Linear(8, 8, device=device) for _ in range(2))
    peermap.torch.publish_state_dict("guarded", plain)
    guarded.load_state_dict(peermap.torch.attach_state_dict("guarded"), assign=True)
    given = torch.ones(8, device=device)

    def run(module: torch.nn.Module) -> float:
        with torch.no_grad():
            module(given)
            return _time(lambda: [module(given) is None for _ in range(_PASSES)])[1]

    return (run(guarded) - run(plain)) / _PASSES * 1e6


def measure(checkpoint: Checkpoint, rounds: int) -> bool:
    """Returns whether a target was missed."""
    turns = range(rounds)
    processes = [ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) for _ in turns]
    importing = [process.submit(_import_llama) for process in processes]
    expected = write(checkpoint)
    wait(importing)
    inward, outward = zip(*(_pinned_copies(checkpoint) for _ in turns), strict=True)
    rows = _first_loads(checkpoint, rounds, inward)
    peaks = [_peak_share(checkpoint) for _ in turns if checkpoint.device == "cuda"]

    client, name = peermap.torch.default_client(), _load(checkpoint)
    moves = [(_time(lambda: client.sleep(name)), _time(lambda: client.wake(name))) for _ in turns]
    sleeps, wakes = zip(*moves, strict=True)
    rows.append(Row("sleep", sleeps, "a pinned copy", outward, 0.85))
    rows.append(Row("wake", wakes, "a pinned copy", inward, 0.85))
    print_table(f"{checkpoint.size / 2**30:.2f} GiB on {checkpoint.device}", rows)

    later = []
    for process in processes:
        with process:
            later.append(process.submit(_be_later_process, checkpoint).result())
    seconds, added, answers = zip(*later, strict=True)
    if any(answer != expected for answer in answers):
        raise RuntimeError("the attached model computes other logits than the original")

    missed = [row.missed for row in rows]
    missed.append(print_figure("a later process, seconds", seconds, 0.5))
    if peaks:
        missed.append(print_figure("its new GPU memory, times the weights", added, 0.01))
        missed.append(print_figure("peak GPU memory while loading, times the weights", peaks, 1.05))
    guards = [_guard_microseconds(checkpoint.device) for _ in turns]
    missed.append(print_figure("a guard, microseconds", guards, 20))
    return any(missed)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.store", description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="the turns of each contender")
    parser.add_argument("--check", action="store_true", help="fail if a target is missed")
    parser.add_argument("--device", choices=SIZES, default="cuda", help="cpu has a small model")
    options = parser.parse_args()
    with temporary_checkpoint(parser, options.device) as checkpoint:
        missed = measure(checkpoint, max(options.rounds, 1))
    return 1 if missed and options.check else 0


if __name__ == "__main__":
    sys.exit(main())
