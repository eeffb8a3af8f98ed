"""The engines that a trainer updates.

An engine's running requests and its prefix cache hold results of the old weights. vLLM drops
neither in an update, so each kind of engine here does that first.
"""

import contextlib
import subprocess
import sys
from typing import Any, Protocol

from peermap.vllm import _server

_MOST_FRUITLESS_PAUSES = 5


class Engine(Protocol):
    def start_weight_update(self) -> None: ...

    def update_weights(self, update_info: dict[str, Any]) -> None: ...

    def finish_weight_update(self) -> None: ...


class _Served:
    def __init__(self, url: str) -> None:
        self._url = url.rstrip("/").removesuffix("/v1")
        self._resumer: subprocess.Popen[str] | None = None

    def drop_old_results(self) -> None:
        # A server that is asleep counts as paused too.
        if _server.call(self._url, "is_paused", method="GET")["is_paused"]:
            self._clear_caches()
            return
        self._resumer = subprocess.Popen(
            [sys.executable, "-I", "-S", _server.__file__, self._url],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        self._finish_requests()

    def _clear_caches(self) -> None:
        """Someone else has paused the server, and may have kept its caches and requests."""
        queue = _server.read_queue(self._url)
        if (queue is not None and queue.may_have_preempted) or not _server.call(
            self._url, "reset_prefix_cache?reset_external=true"
        )["success"]:
            raise RuntimeError(
                f"{self._url} is paused with requests that have begun on the old weights; "
                "resume it, or abort them with its /pause"
            )
        _server.call(self._url, "reset_encoder_cache")

    def _finish_requests(self) -> None:
        """Finishes those that have tokens. The others stay queued, and get the new weights."""
        fewest, tries = sys.maxsize, 0
        while True:
            _server.call(self._url, "pause?mode=wait&clear_cache=false")
            queue = _server.read_queue(self._url)
            if queue is None or not queue.may_have_preempted:
                break
            fewest, tries = (queue.waiting, 0) if queue.waiting < fewest else (fewest, tries + 1)
            if tries == _MOST_FRUITLESS_PAUSES:
                raise RuntimeError(
                    f"{self._url} keeps {queue.waiting} requests queued, and some may have tokens "
                    "of the old weights; send it fewer, or abort them with its /pause first"
                )
            # A pause runs no preempted request. This admits them, and the few that arrive now.
            _server.call(self._url, "resume")
        mode = "abort" if queue is None else "keep"
        _server.call(self._url, f"pause?mode={mode}&clear_cache=true")

    def start_weight_update(self) -> None:
        _server.call(self._url, "start_weight_update")

    def update_weights(self, update_info: dict[str, Any]) -> None:
        _server.call(self._url, "update_weights", {"update_info": update_info})

    def finish_weight_update(self) -> None:
        _server.call(self._url, "finish_weight_update")

    def resume(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        if self._resumer is not None:
            failure = self._resumer.communicate("" if error else "finished")[1]
            if self._resumer.returncode != 0 and error is None:
                raise RuntimeError(f"the server has the update, but stays paused: {failure}")


class _Offline:
    def __init__(self, llm: Any) -> None:
        self._llm = llm

    def drop_old_results(self) -> None:
        if self._llm.llm_engine.has_unfinished_requests():
            raise RuntimeError("the engine has unfinished requests; finish or abort them first")
        if not self._llm.reset_prefix_cache(reset_connector=True):
            raise RuntimeError("vLLM cannot clear its prefix cache")
        self._llm.llm_engine.reset_encoder_cache()

    def start_weight_update(self) -> None:
        self._llm.start_weight_update()

    def update_weights(self, update_info: dict[str, Any]) -> None:
        self._llm.update_weights({"update_info": update_info})

    def finish_weight_update(self) -> None:
        self._llm.finish_weight_update()


def drop_old_results(engine: Engine) -> None:
    if isinstance(engine, _Served | _Offline):
        engine.drop_old_results()


def adapt(given: Any, cleanup: contextlib.ExitStack, *, paused: bool) -> Engine:
    """`cleanup` resumes what `drop_old_results` has paused."""
    if isinstance(given, str):
        url: str | None = given
    else:
        url = None if paused else getattr(given, "base_url", None)
    if url is not None:
        if not url.startswith(("http://", "https://")):
            raise ValueError(f"{url!r} is no URL of a server, such as http://localhost:8000")
        server = _Served(url)
        cleanup.push(server.resume)
        return server
    if hasattr(llm := getattr(given, "llm", given), "llm_engine"):
        return _Offline(llm)
    if not paused:
        raise TypeError(
            f"peermap cannot pause a {type(given).__name__}, so its requests would mix old and new "
            "weights; pause it and clear its prefix cache yourself, and pass paused=True"
        )
    engine: Engine = given
    return engine
