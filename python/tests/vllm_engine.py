"""vLLM's own worker on the CPU."""

import hashlib
import json
import tempfile
import time
import types

from vllm_support import tiny

# isort: split
import torch
import vllm.model_executor.models.transformers  # noqa: F401 so that each engine starts sooner
from peers import PATIENCE
from vllm.config import set_current_vllm_config
from vllm.engine.arg_utils import EngineArgs
from vllm.v1.worker.cpu_worker import CPUWorker


def start(folder, rank=0, meeting=None, **options):
    options = {"skip_tokenizer_init": True, "enforce_eager": True, "max_model_len": 64} | options
    config = EngineArgs(model=str(folder), **options).create_engine_config()
    with set_current_vllm_config(config):
        store = f"file://{meeting or tempfile.mkdtemp(dir=folder.parent)}/store"
        worker = CPUWorker(config, rank, rank, store, is_driver_worker=rank == 0)
        worker.init_device()
        worker.load_model()
    return worker


def digests(worker):
    """Of every parameter and buffer, and of what the layers without a kernel compute."""
    model = worker.get_model()
    tensors = dict([*model.named_parameters(remove_duplicate=False), *model.named_buffers()])
    with torch.no_grad():
        for path, layer in model.named_modules():
            if path.endswith("qkv_proj"):
                tensors["computed"] = layer(torch.ones(3, 512, dtype=layer.weight.dtype))[0]
    return {
        key: hashlib.sha256(one.detach().double().numpy().tobytes()).hexdigest()
        for key, one in tensors.items()
    }


def _await(file):
    deadline = time.monotonic() + PATIENCE
    while not file.exists():
        assert time.monotonic() < deadline, f"{file} has not appeared"
        time.sleep(0.05)


def await_update(folder):
    _await(folder / "update")
    return json.loads((folder / "update").read_text())


def train_sharded(store, rank, folder):
    """A rank of two under FSDP2. Its client leaves the update in a file, and waits for "done"."""
    from torch.distributed.fsdp import fully_shard
    from vllm.distributed.weight_transfer import ModuleSource, WeightTransferTrainerFactory
    from vllm.plugins import load_general_plugins

    from peermap.vllm.transfer import TrainerInitInfo

    def update_weights(update_info):
        (folder / "draft").write_text(json.dumps(update_info))
        (folder / "draft").rename(folder / "update")
        _await(folder / "done")

    load_general_plugins()
    torch.distributed.init_process_group("gloo", store, rank=rank, world_size=2)
    model = tiny(1).float()
    fully_shard(model, mesh=torch.distributed.init_device_mesh("cpu", (2,)))
    client = types.SimpleNamespace(
        start_weight_update=int, update_weights=update_weights, finish_weight_update=int
    )
    WeightTransferTrainerFactory.trainer_init(
        TrainerInitInfo(rank=rank, dtype=torch.bfloat16, paused=True),
        client=client,
        source=ModuleSource(model),
    ).send_weights()
