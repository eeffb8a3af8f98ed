"""Measures the vLLM plug-in on a Llama of 8B parameters, whose files it writes first.

It needs vLLM, a daemon, 16 GiB in $TMPDIR, and 48 GiB on the GPU.
"""

import argparse
import contextlib
import functools
import importlib
import itertools
import multiprocessing
import os
import re
import signal
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers

import peermap.vllm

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
from .serving import VARIABLES, Program, Server

_PROMPT = list(range(10, 26))
_PLUGIN = "peermap"
_PRELOADED = "ipc_cache"

# Its children have vLLM imported already, which would take half of each start.
_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["vllm.entrypoints.llm", "bench.llama"])


@contextlib.contextmanager
def _process() -> Iterator[ProcessPoolExecutor]:
    """A process that is killed at the end."""
    with ProcessPoolExecutor(1, _context) as process:
        pid = process.submit(os.getpid).result()
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)


@dataclass(frozen=True)
class _Start:
    # vLLM's own figure, which includes building the model's layers.
    loading: Sample
    # The part of that which goes into reading the weights, or into attaching them.
    weights: Sample | None
    peak_bytes: int
    tokens: list[int]


def _run_engine(checkpoint: Checkpoint, load_format: str) -> tuple[str, list[int]]:
    """Returns its log, and its greedy tokens."""
    os.environ.update(VARIABLES, VLLM_ENABLE_V1_MULTIPROCESSING="0")
    vllm = importlib.import_module("vllm")
    with tempfile.NamedTemporaryFile() as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
        engine = vllm.LLM(
            str(checkpoint.folder),
            load_format=load_format,
            model_loader_extra_config={"fallback": False} if load_format == _PRELOADED else {},
            skip_tokenizer_init=True,
            enforce_eager=True,
            max_model_len=1024,
            max_num_seqs=8,
            gpu_memory_utilization=0.4,
            kv_cache_memory_bytes=256 << 20,
        )
        greedy = vllm.SamplingParams(
            temperature=0, max_tokens=12, ignore_eos=True, detokenize=False
        )
        (result,) = engine.generate([{"prompt_token_ids": _PROMPT}], greedy, use_tqdm=False)
        return Path(log.name).read_text(errors="replace"), list(result.outputs[0].token_ids)


def _start(checkpoint: Checkpoint, load_format: str) -> _Start:
    _settled_bytes(checkpoint, 0.5)
    with _process() as process:
        run = functools.cache(lambda: process.submit(_run_engine, checkpoint, load_format).result())
        peak = peak_bytes(run) if checkpoint.device == "cuda" else 0
        log, tokens = run()
    (loading,) = re.findall(r"Model loading took .* and ([\d.]+) seconds", log)
    weights = re.findall(r"(?:Loading weights took|generation \d+, in) ([\d.]+) sec", log)
    return _Start(
        (0.0, float(loading)), (0.0, float(weights[-1])) if weights else None, peak, tokens
    )


def _restarts(checkpoint: Checkpoint, rounds: int) -> tuple[list[Row], list[float]]:
    """Also returns the first engine's peaks, as multiples of the default loader's."""
    default, own, peaks = [], [], []
    for _ in range(rounds):
        free_everything()
        plain, first = _start(checkpoint, "auto"), _start(checkpoint, _PLUGIN)
        again = _start(checkpoint, _PLUGIN)
        if not plain.tokens == first.tokens == again.tokens:
            raise RuntimeError("the plug-in's engines generate other tokens than an ordinary one")
        default.append(plain)
        own.append(again)
        if plain.peak_bytes:
            peaks.append(first.peak_bytes / plain.peak_bytes)
    free_everything()
    weights, usual = ([one.weights for one in side if one.weights] for side in (own, default))
    loading, whole = [one.loading for one in own], "  with building the layers"
    rows = [
        Row("a restart's weights", weights, "the default loader", usual, 10),
        Row(whole, loading, "the default loader", [one.loading for one in default]),
    ]
    if checkpoint.device == "cuda":
        helper = ["preload", f"--model={checkpoint.folder}", "--weight-cache-health-host=127.0.0.1"]
        with Program(helper, "--weight-cache-health-port", {}):
            preloaded = [_start(checkpoint, _PRELOADED).loading for _ in range(rounds)]
        rows.append(Row(whole, loading, "vllm preload", preloaded, 1))
    return rows, peaks


@functools.cache
def _sender(checkpoint: Checkpoint, url: str, backend: str) -> Any:
    config = transformers.AutoConfig.from_pretrained(checkpoint.folder)
    with torch.device(checkpoint.device):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    if backend == "peermap":
        return functools.partial(peermap.vllm.send_weights, model, url)
    transfer = importlib.import_module("vllm.distributed.weight_transfer")
    packed = importlib.import_module(f"{transfer.__name__}.ipc_engine").IPCTrainerInitInfo(
        rank=0, packed=True
    )
    return transfer.WeightTransferTrainerFactory.trainer_init(
        packed, client=transfer.HTTPVLLMWeightSyncClient(url), source=transfer.ModuleSource(model)
    ).send_weights


def _sync(checkpoint: Checkpoint, url: str, backend: str) -> Sample:
    send = _sender(checkpoint, url, backend)
    start = time.perf_counter()
    send()
    return 0.0, time.perf_counter() - start


def _settled_bytes(checkpoint: Checkpoint, seconds: float = 2) -> int:
    time.sleep(seconds)
    return used_bytes() if checkpoint.device == "cuda" else 0


@contextlib.contextmanager
def _paused_server(checkpoint: Checkpoint, backend: str) -> Iterator[Server]:
    flags = [f'--weight-transfer-config={{"backend": "{backend}"}}']
    flags += [f"--load-format={_PLUGIN}"] * (backend == "peermap")
    insecure = str(int(backend != "peermap"))
    with Server(checkpoint.folder, *flags, VLLM_ALLOW_INSECURE_SERIALIZATION=insecure) as server:
        server.call("pause")
        yield server
    free_everything()


def _syncs(
    checkpoint: Checkpoint, backend: str, count: int, trainers: int = 1
) -> tuple[list[Sample], list[float]]:
    """Their times, and the MiB that each trainer leaves when it is killed in a further one."""
    with _paused_server(checkpoint, backend) as server:
        job = functools.partial(_sync, checkpoint, server.url, backend)
        # The engine's own allocator grows in its first update.
        with ProcessPoolExecutor(1, _context) as trainer:
            trainer.submit(job).result()
        used = [_settled_bytes(checkpoint)]
        for _ in range(trainers):
            with _process() as trainer:
                times = [trainer.submit(job).result() for _ in range(count)]
                trainer.submit(job)
                time.sleep(statistics.median(map(sum, times)) / 2)
            used.append(_settled_bytes(checkpoint))
        return times, [(after - before) / 2**20 for before, after in itertools.pairwise(used)]


def _measure_restarts(checkpoint: Checkpoint, rounds: int) -> bool:
    rows, peaks = _restarts(checkpoint, rounds)
    print_table(f"{checkpoint.size / 2**30:.2f} GiB on {checkpoint.device}", rows)
    missed = peaks and print_figure("the first engine's peak, times the default's", peaks, 1.02)
    return bool(missed) or any(row.missed for row in rows)


def _measure_syncs(checkpoint: Checkpoint, syncs: int) -> bool:
    own, (left, more) = _syncs(checkpoint, "peermap", syncs, trainers=2)
    print(f"a full sync: {statistics.median(map(sum, own)):.3g} s")
    if checkpoint.device != "cuda":
        return False
    leaks = print_figure(f"MiB left after {syncs} syncs and a killed trainer", [left], 0)
    leaks |= print_figure("MiB more after a second such trainer", [more], 0)
    built_in, (its_left,) = _syncs(checkpoint, "ipc", syncs)
    print(f"MiB left by the first with vLLM's ipc: {its_left:.3g}")
    row = Row("a full sync", own, "vLLM's ipc, packed", built_in, 1)
    print_table("Updates", [row])
    return leaks or row.missed


def measure(checkpoint: Checkpoint, rounds: int, syncs: int) -> bool:
    """Returns whether a target was missed."""
    write(checkpoint)
    return any([_measure_restarts(checkpoint, rounds), _measure_syncs(checkpoint, syncs)])


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.engine", description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="the starts of each contender")
    parser.add_argument("--syncs", type=int, default=100, help="the updates of each contender")
    parser.add_argument("--check", action="store_true", help="fail if a target is missed")
    parser.add_argument("--device", choices=SIZES, default="cuda", help="cpu has a small model")
    options = parser.parse_args()
    with temporary_checkpoint(parser, options.device) as checkpoint:
        missed = measure(checkpoint, max(options.rounds, 1), max(options.syncs, 1))
    return 1 if missed and options.check else 0


if __name__ == "__main__":
    sys.exit(main())
