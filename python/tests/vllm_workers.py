"""vLLM's workers on the CPU, each in a peer, and the weights that ordinary loading gives them."""

import functools
import json

import pytest
import vllm_engine
from peers import here, keep

import peermap.vllm
from peermap import _native

# These engines are bare workers, which have no requests.
send_weights = functools.partial(peermap.vllm.send_weights, paused=True)


class Engine:
    def __init__(self, spawn, folder, **options):
        self.peer = spawn()
        options = {"load_format": "peermap"} | options
        self.peer(lambda: keep(worker=vllm_engine.start(folder, **options)))

    def digests(self):
        return self.peer(lambda: vllm_engine.digests(here.worker))

    def is_shared(self):
        return self.peer(
            lambda: all(
                _native.holds(one.data_ptr()) for one in here.worker.get_model().parameters()
            )
        )

    def sleep(self):
        self.peer(lambda: here.worker.sleep())

    def wake(self):
        self.peer(lambda: here.worker.wake_up())

    def start_weight_update(self):
        self.peer(lambda: here.worker.start_weight_update())

    def update_weights(self, update_info):
        text = json.dumps(update_info)
        self.peer(lambda: here.worker.update_weights(json.loads(text)))

    def finish_weight_update(self):
        self.peer(lambda: here.worker.finish_weight_update())


def ordinary(spawn, folder, **options):
    engine = Engine(spawn, folder, load_format="auto", **options)
    digests = engine.digests()
    engine.peer.kill()
    return digests


@pytest.fixture(scope="module")
def _known():
    return []


@pytest.fixture
def expected(spawn, checkpoints, _known):
    _known[:] = _known or [ordinary(spawn, folder) for folder in checkpoints]
    assert _known[0]["computed"] != _known[1]["computed"]
    return _known
