"""A `vllm serve` on the loopback, for the plug-in's benchmark and tests."""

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

import psutil  # type: ignore[import-untyped]

from peermap.vllm import _server

_opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
VARIABLES = {"VLLM_SERVER_DEV_MODE": "1", "VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1"}
_SERVING = (
    "--host=127.0.0.1",
    "--enforce-eager",
    "--max-model-len=1024",
    "--max-num-seqs=8",
    "--gpu-memory-utilization=0.4",
    "--kv-cache-memory-bytes=256M",
)


class Program:
    """One of vLLM's commands, which is ready once it answers on the port that `port_flag` sets."""

    def __init__(self, arguments: list[str], port_flag: str, variables: dict[str, str]) -> None:
        with socket.create_server(("127.0.0.1", 0)) as unused:
            port = unused.getsockname()[1]
        self.url = f"http://127.0.0.1:{port}"
        self._log = tempfile.NamedTemporaryFile()  # noqa: SIM115
        command = [sys.executable, "-m", "vllm.entrypoints.cli.main", *arguments]
        self._process = subprocess.Popen(
            [*command, "--skip-tokenizer-init", f"{port_flag}={port}"],
            env={**os.environ, **VARIABLES, **variables},
            stdout=self._log,
            stderr=self._log,
            start_new_session=True,
        )

    def __enter__(self) -> Any:
        try:
            while not self._is_ready():
                if self._process.poll() is not None:
                    raise RuntimeError(f"vLLM has not started:\n{self.log[-4000:]}")
                time.sleep(0.2)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        if self._process.returncode is None:
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
            # Its engine is another process of the group, and takes a while to free the GPU.
            while any(map(self._is_member, psutil.process_iter())):
                time.sleep(0.1)
        self._log.close()

    def _is_member(self, process: Any) -> bool:
        try:
            return os.getpgid(process.pid) == self._process.pid and process.status() != "zombie"
        except (OSError, psutil.Error):
            return False

    def _is_ready(self) -> bool:
        try:
            _opener.open(f"{self.url}/health", timeout=10).close()
        except OSError:
            return False
        return True

    @property
    def log(self) -> str:
        return Path(self._log.name).read_text(errors="replace")


class Server(Program):
    def __init__(self, folder: Path, *flags: str, **variables: str) -> None:
        super().__init__(["serve", str(folder), *_SERVING, *flags], "--port", variables)

    def call(self, path: str, body: object = None, method: str = "POST") -> Any:
        return _server.call(self.url, path, body, method)

    def generate(self, prompt: list[int], length: int = 12) -> list[int]:
        greedy = {"temperature": 0, "max_tokens": length, "ignore_eos": True, "detokenize": False}
        reply = self.call("inference/v1/generate", {"token_ids": prompt, "sampling_params": greedy})
        return list(reply["choices"][0]["token_ids"])
