import gc
import os
import sys
import tempfile
import uuid

import peers
import pytest
import support

import peermap


@pytest.fixture(scope="session", autouse=True)
def _daemon():
    # pytest's own temporary folders can be too long for a socket's path.
    # The daemon's keeper may put its socket back while the folder is being removed.
    with tempfile.TemporaryDirectory("", "peermap-", "/tmp", ignore_cleanup_errors=True) as folder:
        os.environ.update(
            PEERMAP_SOCKET=f"{folder}/peermap.sock",
            FAKE_GPU_DIR=folder,
            XLA_PYTHON_CLIENT_PREALLOCATE="false",
            # For scripts and peers, wherever they run.
            PYTHONPATH=os.pathsep.join(map(os.path.abspath, sys.path)),
        )
        if support.DEVICE == "host":
            os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
        slow = ("numpy", "peermap.torch", "vllm_support", "vllm_engine", "vllm.entrypoints.llm")
        wanted = [name for name in slow if name in sys.modules]
        peers.context.set_forkserver_preload(["support", *wanted])
        with support.daemon(os.environ["PEERMAP_SOCKET"]):
            yield


@pytest.fixture
def client():
    with peermap.connect() as connected:
        yield connected


@pytest.fixture
def sender():
    """The client through which install() sends."""
    import peermap.torch

    peermap.torch.install()
    with peermap.torch.default_client() as default:
        yield default
    peermap.torch.uninstall()


@pytest.fixture
def spawn():
    """Starts peers, which are killed when the test ends."""
    started = []

    def start(*arguments, **given):
        started.append(peers.Peer(*arguments, **given))
        return started[-1]

    yield start
    for one in started:
        one.kill()


@pytest.fixture
def peer(spawn):
    return spawn()


@pytest.fixture
def name(client):
    chosen = f"test/{uuid.uuid4()}"
    yield chosen
    if any(info.name == chosen for info in client.list_names()):
        client.remove_name(chosen)


@pytest.fixture
def folder():
    with tempfile.TemporaryDirectory("", "peermap-", "/tmp", ignore_cleanup_errors=True) as made:
        yield made


@pytest.fixture(autouse=True)
def _no_collector():
    """Memory must come back by reference counts alone."""
    gc.disable()
    yield
    gc.enable()
