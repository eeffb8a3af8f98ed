"""Reinforcement learning with a trainer and a vLLM server on one GPU, of which each is killed once.

    peermap run -- python examples/vllm_rl.py

A small Llama learns to say even tokens. The server samples, and the trainer learns from the samples
and sends its weights back. Both keep their state in peermap, so a restart loses no step.
"""

import json
import multiprocessing
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path
from typing import Any

import torch
import transformers

import peermap.torch
import peermap.vllm

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
STEPS, KILL_SERVER_AT, KILL_TRAINER_AT = 12, 4, 8
PROMPT, SAMPLES, LENGTH = [1, 2, 3], 16, 8
TRAINER_STATE = "rl/trainer"


def start_server(folder: str, port: int) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-m", "vllm.entrypoints.cli.main", "serve", folder]
    command += ["--load-format=peermap", '--weight-transfer-config={"backend": "peermap"}']
    command += ["--host=127.0.0.1", f"--port={port}", "--skip-tokenizer-init", "--enforce-eager"]
    command += ["--gpu-memory-utilization=0.1", "--kv-cache-memory-bytes=64M", "--max-num-seqs=16"]
    variables = os.environ | {"VLLM_SERVER_DEV_MODE": "1", "VLLM_NO_USAGE_STATS": "1"}
    log = Path(folder, "server.log")
    with log.open("w") as file:
        server = subprocess.Popen(
            command, env=variables, stdout=file, stderr=file, start_new_session=True
        )
    while server.poll() is None:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return server
        time.sleep(0.2)
    raise SystemExit(f"{log.read_text()}\nthe server has not started")


def kill(server: subprocess.Popen[bytes]) -> None:
    if server.poll() is None:
        os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def sample(url: str, count: int, temperature: float) -> list[list[int]]:
    options = {"n": count, "temperature": temperature, "max_tokens": LENGTH, "ignore_eos": True}
    body = json.dumps({"token_ids": PROMPT, "sampling_params": options | {"detokenize": False}})
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(f"{url}/inference/v1/generate", body.encode(), headers)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
        return [choice["token_ids"] for choice in json.load(reply)["choices"]]


def learn(model: Any, answers: torch.Tensor) -> float:
    """One step of REINFORCE. Returns the mean reward."""
    rewards = (answers % 2 == 0).float()
    prompts = torch.tensor([PROMPT] * len(answers), device=DEVICE)
    logits = model(torch.cat([prompts, answers], 1)).logits[:, len(PROMPT) - 1 : -1]
    chosen = logits.log_softmax(2).gather(2, answers.unsqueeze(2)).squeeze(2)
    model.zero_grad()
    (-(rewards - rewards.mean()) * chosen).mean().backward()
    torch.optim.SGD(model.parameters(), lr=0.15).step()
    return float(rewards.mean())


def train(folder: str, url: str, orders: Any) -> None:
    transformers.logging.disable_progress_bar()
    model: Any = transformers.LlamaForCausalLM.from_pretrained(
        folder, dtype=torch.float32, use_kernels=False
    )
    model.to(DEVICE)
    saved = peermap.torch.attach_state_dict(
        TRAINER_STATE, create=lambda: model.state_dict() | {"step": 0}
    )
    step = saved.pop("step")
    model.load_state_dict(saved)
    del saved
    while orders.recv():
        reward = learn(model, torch.tensor(sample(url, SAMPLES, 1), device=DEVICE))
        step += 1
        peermap.torch.publish_state_dict(TRAINER_STATE, model.state_dict() | {"step": step})
        peermap.vllm.send_weights(model, url, dtype=torch.bfloat16)
        orders.send((step, reward))


def start_trainer(folder: str, url: str) -> tuple[Any, Any]:
    near, far = multiprocessing.Pipe()
    context = multiprocessing.get_context("spawn")
    trainer = context.Process(target=train, args=(folder, url, far), daemon=True)
    trainer.start()
    far.close()
    return trainer, near


def run(folder: str, port: int) -> None:
    url = f"http://127.0.0.1:{port}"
    trainer, orders = start_trainer(folder, url)
    server = start_server(folder, port)
    try:
        for expected in range(1, STEPS + 1):
            orders.send(True)
            step, reward = orders.recv()
            print(f"step {step}: {reward:.0%} of the tokens were even", flush=True)
            if step != expected:
                raise SystemExit("the trainer has lost its state")
            if step == KILL_SERVER_AT:
                before = sample(url, 1, 0)
                kill(server)
                print("killed the server", flush=True)
                server = start_server(folder, port)
                if sample(url, 1, 0) != before:
                    raise SystemExit("the server has lost its weights")
            if step == KILL_TRAINER_AT:
                trainer.kill()
                print("killed the trainer", flush=True)
                trainer, orders = start_trainer(folder, url)
        print(f"the run lost none of its {STEPS} steps on {DEVICE}")
    finally:
        trainer.kill()
        kill(server)


def main() -> None:
    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    sizes = {"hidden_size": 256, "intermediate_size": 512, "vocab_size": 64}
    config = transformers.LlamaConfig(
        num_hidden_layers=2, num_attention_heads=4, max_position_embeddings=64, **sizes
    )
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    client = peermap.torch.default_client()
    with tempfile.TemporaryDirectory() as folder:
        transformers.LlamaForCausalLM(config).bfloat16().save_pretrained(folder)
        try:
            run(folder, port)
        finally:
            for info in client.list_names():
                if info.persistent and (info.name == TRAINER_STATE or folder in info.name):
                    client.remove_name(info.name)


if __name__ == "__main__":
    main()
