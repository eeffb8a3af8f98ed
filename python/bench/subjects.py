"""What is measured. The contenders take turns, and the sender is the calling process."""

import collections
import itertools
import os
import pickle
import time
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch

import peermap.torch

from . import floor, pipelines
from .receiver import Receiver, forget, load_list, take_chunks, take_frame, take_model
from .report import Row, Sample

State = dict[str, torch.Tensor]
Samples = dict[str, list[Sample]]

_FRAMES_A_TURN = 200
_stamps = itertools.cycle(range(1, 200))


@dataclass(frozen=True)
class Contender:
    name: str
    prepare: Callable[[], None]
    send: Callable[[Any], Any]
    rebuild: Callable[[Any], Any]


def _dump(message: object) -> memoryview:
    """As a queue does, it looks the method up each time, since `install` replaces it."""
    return ForkingPickler.dumps(message)


def _dump_list(state: State) -> memoryview:
    return _dump(list(state.values()))


_STOCK = Contender("stock", peermap.torch.uninstall, _dump, pickle.loads)
_INSTALLED = Contender("installed", peermap.torch.install, _dump, pickle.loads)
_STOCK_LIST = Contender("stock list", peermap.torch.uninstall, _dump_list, load_list)
_INSTALLED_LIST = Contender("installed list", peermap.torch.install, _dump_list, load_list)
_FRAME = Contender("own", peermap.torch.uninstall, peermap.torch.share, peermap.torch.receive)
_MODEL = Contender(
    "own", peermap.torch.uninstall, peermap.torch.share_state_dict, peermap.torch.receive_state_dict
)


def _send(contender: Contender, value: object) -> tuple[bytes, float]:
    start = time.perf_counter()
    message = contender.send(value)
    seconds = time.perf_counter() - start
    return bytes(message), seconds


def _frames(receiver: Receiver, rounds: int) -> list[Row]:
    # One each, or PyTorch would find the driver's mapping open in peermap's cache.
    frames = {
        contender: torch.zeros(3, 1080, 1920, device="cuda")
        for contender in (_STOCK, _INSTALLED, _FRAME)
    }
    times: Samples = collections.defaultdict(list)
    for turn, contender, written in itertools.product(range(rounds + 1), frames, (False, True)):
        contender.prepare()
        frame = frames[contender]
        for _ in range(_FRAMES_A_TURN if turn else 20):
            if written:
                frame.add_(1)
            message, sent = _send(contender, frame)
            taken = receiver(take_frame, contender.rebuild, message)
            if turn:
                times[contender.name + "/written" * written].append((sent, taken))
    return [
        Row("frame again, install()", times["installed"], "PyTorch", times["stock"], 10),
        Row("frame again, own calls", times["own"], "PyTorch", times["stock"], 10),
        Row(
            "frame behind a kernel, install()",
            times["installed/written"],
            "PyTorch",
            times["stock/written"],
        ),
        Row(
            "frame behind a kernel, own calls",
            times["own/written"],
            "PyTorch",
            times["stock/written"],
        ),
    ]


def _shapes() -> dict[str, tuple[int, ...]]:
    """The 291 of Llama 3 8B."""
    width, heads, inner, words = 4096, 1024, 14336, 128256
    layer = {
        "self_attn.q_proj": (width, width),
        "self_attn.k_proj": (heads, width),
        "self_attn.v_proj": (heads, width),
        "self_attn.o_proj": (width, width),
        "mlp.gate_proj": (inner, width),
        "mlp.up_proj": (inner, width),
        "mlp.down_proj": (width, inner),
        "input_layernorm": (width,),
        "post_attention_layernorm": (width,),
    }
    layers = {f"model.layers.{n}.{name}": shape for n in range(32) for name, shape in layer.items()}
    shapes = {
        "model.embed_tokens": (words, width),
        **layers,
        "model.norm": (width,),
        "lm_head": (words, width),
    }
    return {f"{name}.weight": shape for name, shape in shapes.items()}


def _make_model() -> tuple[State, int]:
    stamp = next(_stamps)
    state = {
        name: torch.full(shape, stamp, dtype=torch.bfloat16, device="cuda")
        for name, shape in _shapes().items()
    }
    torch.cuda.synchronize()
    # As Module.state_dict gives it.
    return collections.OrderedDict(state), stamp


def _start_afresh(receiver: Receiver) -> None:
    """Once the last model has gone, gives its memory back to the driver."""
    client = peermap.torch.default_client()
    receiver(forget)
    for envelope in client.outstanding():
        client.wait_returned(envelope, 10)
    torch.cuda.ipc_collect()  # type: ignore[no-untyped-call]
    torch.cuda.empty_cache()
    client.trim()
    client.ping()
    time.sleep(0.05)


def _floor(receiver: Receiver) -> Sample:
    state, _ = _make_model()
    pieces = floor.find_pieces(state.values())
    if os.environ["PYTORCH_CUDA_ALLOC_CONF"].endswith("True"):
        receiver.start(take_chunks, list(pieces.values()))
        return floor.export_chunks(pieces, receiver.link), receiver.finish()
    handles, seconds = floor.export_legacy(pieces)
    return seconds, receiver(floor.open_legacy, handles)


def _send_model(receiver: Receiver, contender: Contender, times: Samples) -> None:
    contender.prepare()
    state, stamp = _make_model()
    for which in ("first", "again", "again"):
        message, sent = _send(contender, state)
        times[f"{contender.name}/{which}"].append(
            (sent, receiver(take_model, contender.rebuild, message, stamp))
        )
        time.sleep(0.03)


def _attach(receiver: Receiver, rounds: int, reserve: int | None) -> list[Sample]:
    """The model is made in a pool with that reserve; or without one it is copied."""
    name = f"bench/{os.getpid()}"
    _start_afresh(receiver)
    if reserve is None:
        state, stamp = _make_model()
    else:
        pool = peermap.torch.mem_pool(reserve)
        with torch.cuda.use_mem_pool(pool):
            state, stamp = _make_model()
    peermap.torch.publish_state_dict(name, state, copy=reserve is None, time_to_live=60)
    del state
    samples = []
    for _ in range(rounds):
        receiver(forget)
        samples.append((0.0, receiver(take_model, peermap.torch.attach_state_dict, name, stamp)))
    peermap.torch.default_client().remove_name(name)
    return samples


def _models(receiver: Receiver, rounds: int) -> list[Row]:
    times: Samples = collections.defaultdict(list)
    # The driver's first opens vary by half from turn to turn, so rows with a target get more turns.
    for turn in range(3 * rounds):
        others = () if turn % 3 else (_STOCK_LIST, _INSTALLED_LIST)
        for contender in (_STOCK, _MODEL, _INSTALLED, *others):
            _start_afresh(receiver)
            _send_model(receiver, contender, times)
        _start_afresh(receiver)
        times["floor"].append(_floor(receiver))
    opening = [(0.0, taken) for _, taken in times["stock/first"]]
    size = 2 * sum(torch.Size(shape).numel() for shape in _shapes().values())
    return [
        Row("model, first time", times["own/first"], "PyTorch", times["stock/first"], 1),
        Row("model, first time", times["own/first"], "the driver", times["floor"], 1 / 1.5),
        Row("model again", times["own/again"], "PyTorch", times["stock/again"], 10),
        Row(
            "model, first time, install()",
            times["installed/first"],
            "PyTorch",
            times["stock/first"],
        ),
        Row("model again, install()", times["installed/again"], "PyTorch", times["stock/again"], 8),
        Row(
            "list, first time, install()",
            times["installed list/first"],
            "PyTorch",
            times["stock list/first"],
        ),
        Row(
            "list again, install()",
            times["installed list/again"],
            "PyTorch",
            times["stock list/again"],
        ),
        Row(
            "attach, published by copy",
            _attach(receiver, rounds, None),
            "its first open",
            opening,
            5,
        ),
        Row(
            "attach, from a reserved pool",
            _attach(receiver, rounds, size),
            "its first open",
            opening,
            5,
        ),
        Row("attach, from a plain pool", _attach(receiver, rounds, 0), "its first open", opening),
    ]


SUBJECTS = ("frames", "models", "pipelines", "collectives")


def measure(subjects: list[str], rounds: int) -> tuple[str, list[Row]]:
    receiver = Receiver()
    rows = _frames(receiver, rounds) if "frames" in subjects else []
    rows += _models(receiver, rounds) if "models" in subjects else []
    receiver.close()
    rows += pipelines.measure(rounds) if "pipelines" in subjects else []
    if "collectives" in subjects:
        # Only it needs CuPy.
        from . import collectives

        rows += collectives.measure(rounds)
    return f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}", rows
