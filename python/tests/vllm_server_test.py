"""Updates of a real `vllm serve`, the example, and the benchmark."""

import json
import os
import re
import subprocess
import sys
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import REAL_GPU, eventually
from vllm_support import tiny

# isort: split
import torch

import peermap.torch
from peermap import _programs
from peermap.vllm import _server, send_weights

PYTHON = Path(__file__).absolute().parents[1]
sys.path.append(str(PYTHON))

from bench.serving import Server  # noqa: E402

pytest_plugins = ["vllm_support"]
pytestmark = pytest.mark.timeout(900)
PLUGIN = ("--load-format=peermap", '--weight-transfer-config={"backend": "peermap"}')
# It is longer than a block of the prefix cache.
PROMPT = list(range(10, 210))
LONG = 400
# The cache has room for one long request, so a second one is preempted.
CRAMPED = ("--max-model-len=512", "--block-size=128", "--num-gpu-blocks-override=5")


def weights(seed):
    return tiny(seed).to("cuda" if REAL_GPU else "cpu")


@pytest.fixture(scope="module")
def expected(checkpoints):
    with Server(checkpoints[1]) as ordinary:
        return ordinary.generate(PROMPT)


@pytest.fixture(scope="module")
def _running(checkpoints):
    with Server(checkpoints[0], *PLUGIN, "--max-num-seqs=1") as started:
        yield started
    client = peermap.torch.default_client()
    for info in client.list_names():
        if info.persistent:
            client.remove_name(info.name)


@pytest.fixture
def server(_running):
    send_weights(weights(0), _running.url)
    return _running


def is_paused(server):
    return server.call("is_paused", method="GET")["is_paused"]


def test_no_request_sees_both_old_and_new_weights(server, expected):
    from vllm.distributed.weight_transfer import HTTPVLLMWeightSyncClient

    new, old = weights(1), server.generate(PROMPT[:5], LONG)
    assert server.generate(PROMPT) != expected
    with ThreadPoolExecutor() as pool:
        # One runs, and the others wait without a token.
        requests = [pool.submit(server.generate, PROMPT[:5], LONG) for _ in range(3)]
        eventually(lambda: _server.read_queue(server.url).waiting == 2)
        send_weights(new, HTTPVLLMWeightSyncClient(server.url))
        results = {tuple(one.result()) for one in requests}
    assert results == {tuple(old), tuple(server.generate(PROMPT[:5], LONG))}
    assert server.generate(PROMPT) == expected


@pytest.fixture(scope="module")
def _cramped(checkpoints):
    with Server(checkpoints[0], PLUGIN[1], *CRAMPED) as started:
        yield started


@pytest.fixture
def cramped(_cramped):
    send_weights(weights(0), _cramped.url)
    return _cramped


def test_a_preempted_request_ends_on_the_old_weights(cramped):
    # Batching changes the rounding, so old tokens vary. These weights give nothing but token 0.
    new = {"lm_head.weight": torch.zeros_like(weights(0).lm_head.weight)}
    with ThreadPoolExecutor() as pool:
        requests = [pool.submit(cramped.generate, PROMPT[i : i + 5], LONG) for i in (0, 5)]
        eventually(lambda: _server.read_queue(cramped.url).may_have_preempted)
        send_weights(new, cramped.url)
        assert [any(one.result()[LONG - 12 :]) for one in requests] == [True, True]
    assert not any(cramped.generate(PROMPT))


def stream(server, prompt):
    """Yields the parts of a long reply as they arrive."""
    greedy = {"temperature": 0, "max_tokens": LONG, "ignore_eos": True, "detokenize": False}
    body = json.dumps({"token_ids": prompt, "sampling_params": greedy, "stream": True}).encode()
    url, headers = f"{server.url}/inference/v1/generate", {"Content-Type": "application/json"}
    with _server._opener.open(urllib.request.Request(url, body, headers), timeout=300) as reply:
        for line in reply:
            if line.startswith(b"data: {"):
                yield from json.loads(line.removeprefix(b"data: "))["choices"]


def test_without_statistics_a_preempted_request_is_aborted(checkpoints):
    new = {"lm_head.weight": torch.zeros_like(weights(0).lm_head.weight)}
    with Server(checkpoints[0], PLUGIN[1], *CRAMPED, "--disable-log-stats") as server:
        streams = [stream(server, PROMPT[i : i + 5]) for i in (0, 5)]
        begun = [next(one) for one in streams]
        send_weights(new, server.url)
        replies = [[first, *rest] for first, rest in zip(begun, streams, strict=True)]
        assert not any(server.generate(PROMPT))
    for reply in replies:
        tokens = [token for part in reply for token in part["token_ids"] or ()]
        assert any(tokens[-12:])
    assert [reply[-1]["finish_reason"] for reply in replies] == ["length", "abort"]


def test_a_queue_that_never_shrinks_refuses_the_update_and_loses_no_request(server, monkeypatch):
    old = server.generate(PROMPT[:5], LONG)
    with ThreadPoolExecutor() as pool:
        requests = [pool.submit(server.generate, PROMPT[:5], LONG) for _ in range(2)]
        eventually(lambda: _server.read_queue(server.url).waiting == 1)
        monkeypatch.setattr(_server, "read_queue", lambda _url: _server.Queue(9, True))
        with pytest.raises(RuntimeError, match="keeps 9 requests queued"):
            send_weights(weights(1), server.url)
        assert [one.result() for one in requests] == [old] * 2
    assert server.generate(PROMPT[:5], LONG) == old


@pytest.mark.parametrize("last_call", ["pause", "start_weight_update", "update_weights"])
def test_it_serves_again_after_its_trainer_was_killed(server, expected, peer, last_call):
    url, before = server.url, server.generate(PROMPT)

    def train():
        call = _server.call

        def then_die(url, path, *rest, **options):
            answer = call(url, path, *rest, **options)
            if path.startswith(last_call):
                os.kill(os.getpid(), 9)
            return answer

        _server.call = then_die
        send_weights(weights(1), url)

    with pytest.raises(EOFError):
        peer(train)
    eventually(lambda: not is_paused(server))
    assert server.generate(PROMPT) == (expected if last_call == "update_weights" else before)


def test_a_refused_update_says_why_and_leaves_it_serving(server):
    before = server.generate(PROMPT)
    with pytest.raises(RuntimeError, match="absent"):
        send_weights({"model.absent.weight": torch.ones(3)}, f"{server.url}/v1/")
    assert server.generate(PROMPT) == before
    with pytest.raises(ValueError, match="no URL"):
        send_weights(weights(1), "localhost:8000")


def test_a_pause_that_fails_ends_the_update(server, monkeypatch):
    call, before = _server.call, server.generate(PROMPT)

    def time_out(url, path, *rest, **options):
        answer = call(url, path, *rest, **options)
        if path.startswith("pause"):
            raise ConnectionError("timed out")
        return answer

    monkeypatch.setattr(_server, "call", time_out)
    with pytest.raises(ConnectionError):
        send_weights(weights(1), server.url)
    assert server.generate(PROMPT) == before


@pytest.mark.parametrize(
    ("stop", "go_on"),
    [("pause", "resume"), ("pause?clear_cache=false", "resume"), ("sleep?level=0", "wake_up")],
)
def test_a_pause_of_the_callers_own_lasts_and_keeps_no_old_result(server, expected, stop, go_on):
    assert server.generate(PROMPT) != expected
    server.call(stop)
    send_weights(weights(1), server.url)
    assert is_paused(server)
    server.call(go_on)
    assert server.generate(PROMPT) == expected


def test_a_pause_that_has_frozen_a_request_refuses_the_update(server):
    old = server.generate(PROMPT[:5], LONG)
    with ThreadPoolExecutor() as pool:
        requests = [pool.submit(server.generate, PROMPT[:5], LONG) for _ in range(2)]
        eventually(lambda: _server.read_queue(server.url).waiting == 1)
        server.call("pause?mode=keep&clear_cache=false")
        try:
            with pytest.raises(RuntimeError, match="have begun on the old weights"):
                send_weights(weights(1), server.url)
        finally:
            server.call("resume")
        assert [one.result() for one in requests] == [old] * 2


def test_the_example_learns_although_both_sides_are_killed():
    example = PYTHON.parent / "examples" / "vllm_rl.py"
    printed = subprocess.check_output([sys.executable, example], text=True)
    print(printed)
    rewards = [int(one) for one in re.findall(r"(\d+)% of the tokens", printed)]
    assert (len(rewards), printed.count("killed the")) == (12, 2)
    assert min(rewards[-3:]) > rewards[0] + 10


@pytest.mark.skipif(REAL_GPU, reason="is for the host backend")
def test_the_benchmark_measures_each_kind_of_work():
    command = [sys.executable, "-m", "bench.engine", "--device=cpu", "--rounds=1", "--syncs=2"]
    variables = os.environ | {"PATH": f"{os.path.dirname(_programs.CLI)}:{os.environ['PATH']}"}
    # It removes all the names of its daemon.
    printed = subprocess.check_output(["peermap", "run", "--", *command], env=variables, text=True)
    print(printed)
    assert "a full sync" in printed
    assert "\na restart's weights" in printed
