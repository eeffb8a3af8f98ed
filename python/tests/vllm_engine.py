"""vLLM's own worker on the CPU. Its wheel has no CPU kernels, so it loads but cannot generate."""

import fcntl
import hashlib
import json
import os
import socket
import struct
import tempfile
import time
import types

os.environ.update(
    VLLM_TARGET_DEVICE="cpu",
    VLLM_NO_USAGE_STATS="1",
    DO_NOT_TRACK="1",
    HF_HUB_OFFLINE="1",
    VLLM_HOST_IP="127.0.0.1",
    GLOO_SOCKET_IFNAME="lo",
)

import torch
import transformers
import vllm.model_executor.models.transformers  # noqa: F401 so that each engine starts sooner
from peers import PATIENCE
from vllm.config import set_current_vllm_config
from vllm.engine.arg_utils import EngineArgs
from vllm.model_executor.model_loader.base_loader import get_bound_model_loader
from vllm.platforms import CpuArchEnum, cpu
from vllm.v1.worker.cpu_worker import CPUWorker

# Only on x86 does vLLM insist on Triton.
cpu.CpuPlatform.get_cpu_architecture = classmethod(lambda _kind: CpuArchEnum.OTHER)
torch.accelerator.empty_cache = lambda: None
torch.accelerator.synchronize = lambda *_device: None
torch.accelerator.current_device_index = lambda: 0
torch.ops._C.init_cpu_memory_env = lambda _nodes: None


def tiny(seed, kind="Llama", **options):
    """Its embeddings and its first projections are large enough for allocations of their own."""
    torch.manual_seed(seed)
    sizes = {"hidden_size": 512, "intermediate_size": 1024, "vocab_size": 4096}
    options = {"attention_bias": True} | options
    config = getattr(transformers, f"{kind}Config")(
        num_hidden_layers=2, num_attention_heads=8, num_key_value_heads=8, **sizes, **options
    )
    model = getattr(transformers, f"{kind}ForCausalLM")(config).bfloat16()
    for parameter in model.parameters():
        parameter.data.normal_()
    return model


def _keep_only_loopback():
    """The peers that are forked from this process share its namespace."""
    os.unshare(os.CLONE_NEWNET)
    with socket.socket() as handle:
        fcntl.ioctl(handle, 0x8914, struct.pack("16sH14x", b"lo", 0x41))


_keep_only_loopback()


def start(folder, rank=0, meeting=None, **options):
    options = {"skip_tokenizer_init": True, "enforce_eager": True, "max_model_len": 64} | options
    config = EngineArgs(model=str(folder), **options).create_engine_config()
    with set_current_vllm_config(config):
        store = f"file://{meeting or tempfile.mkdtemp(dir=folder.parent)}/store"
        worker = CPUWorker(config, rank, rank, store, is_driver_worker=rank == 0)
        worker.init_device()
        worker.load_model()
    return worker


def loader_of(worker):
    return get_bound_model_loader(worker.get_model())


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
        TrainerInitInfo(rank=rank, dtype=torch.bfloat16), client=client, source=ModuleSource(model)
    ).send_weights()
