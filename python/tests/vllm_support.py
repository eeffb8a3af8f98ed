"""What the tests inside vLLM share. Importing it leaves the process only a loopback network."""

import fcntl
import os
import socket
import struct
from pathlib import Path

import pytest
import tomllib
from support import REAL_GPU, need

os.environ.update(
    VLLM_NO_USAGE_STATS="1",
    DO_NOT_TRACK="1",
    HF_HUB_OFFLINE="1",
    VLLM_HOST_IP="127.0.0.1",
    GLOO_SOCKET_IFNAME="lo",
    NCCL_SOCKET_IFNAME="lo",
    # The engine then runs in the process that a test starts and kills.
    VLLM_ENABLE_V1_MULTIPROCESSING="0",
)
if not REAL_GPU:
    os.environ.update(VLLM_TARGET_DEVICE="cpu", VLLM_CPU_OMP_THREADS_BIND="nobind")

need("vllm")
if os.geteuid() != 0:
    pytest.skip("needs root, for a network namespace", allow_module_level=True)

import torch  # noqa: E402
import transformers  # noqa: E402

TRAINED = {"weight_transfer_config": {"backend": "peermap"}}


def _keep_only_loopback():
    """The peers that are forked from this process share its namespace."""
    if socket.if_nameindex() != [(1, "lo")]:
        os.unshare(os.CLONE_NEWNET)
    with socket.socket() as handle:
        fcntl.ioctl(handle, 0x8914, struct.pack("16sH14x", b"lo", 0x41))


_keep_only_loopback()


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
        parameter.data.normal_(std=0.1 if parameter.dim() > 1 else 1)
    return model


@pytest.fixture(scope="module", autouse=True)
def _entry_points(tmp_path_factory):
    """As the wheel declares them, and the kernels for the CPU. The bundle brings its own."""
    if REAL_GPU:
        yield
        return
    folder = tmp_path_factory.mktemp("site") / "peermap-0.dist-info"
    folder.mkdir()
    (folder / "METADATA").write_text("Name: peermap\nVersion: 0\n")
    group = "vllm.general_plugins"
    plugins = tomllib.loads(Path("pyproject.toml").read_text())["project"]["entry-points"][group]
    plugins["kernels"] = "vllm_cpu:register"
    lines = [f"[{group}]", *(f"{key} = {to}" for key, to in plugins.items())]
    (folder / "entry_points.txt").write_text("\n".join(lines))
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder.parent)
        patch.setenv("PYTHONPATH", f"{folder.parent}:{os.environ['PYTHONPATH']}")
        patch.setenv("VLLM_CACHE_ROOT", str(folder.parent))
        yield


@pytest.fixture
def _no_names(client):
    yield
    for info in client.list_names():
        if info.persistent:
            client.remove_name(info.name)


@pytest.fixture(scope="module")
def checkpoints(tmp_path_factory):
    folders = [tmp_path_factory.mktemp("tiny") for _ in range(2)]
    for seed, folder in enumerate(folders):
        tiny(seed).save_pretrained(folder)
    return folders


def only_name(client):
    (info,) = (one for one in client.list_names() if one.persistent)
    return info
