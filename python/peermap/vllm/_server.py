"""Calls to `vllm serve`.

As a program, `_server.py URL` resumes that server when its standard input ends. So a trainer that
is killed leaves no server paused. It imports nothing of peermap, and so starts quickly.
"""

import contextlib
import json
import re
import sys
import urllib.error
import urllib.request
from typing import Any, NamedTuple

# A pause waits for the running requests.
_MOST_SECONDS = 600
# The server is on this node, so no proxy applies.
_opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def _fetch(url: str, path: str, body: object, method: str) -> bytes:
    data = None if body is None else json.dumps(body).encode()
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(f"{url}/{path}", data, headers, method=method)
    try:
        with _opener.open(request, timeout=_MOST_SECONDS) as reply:
            return bytes(reply.read())
    except urllib.error.HTTPError as error:
        cause = error.read().decode(errors="replace")
        if error.code == 404:
            cause = "it has no such call; start it with VLLM_SERVER_DEV_MODE=1"
        raise RuntimeError(f"{request.full_url} has failed: {cause}") from None
    except OSError as error:
        raise ConnectionError(f"{request.full_url} does not answer: {error}") from None


def call(url: str, path: str, body: object = None, method: str = "POST") -> Any:
    return json.loads(_fetch(url, path, body, method) or "null")


class Queue(NamedTuple):
    waiting: int
    # False only if none of the waiting requests has tokens yet.
    may_have_preempted: bool


def read_queue(url: str) -> Queue | None:
    """Returns None if the server keeps no statistics."""
    metrics = _fetch(url, "metrics", None, "GET").decode()

    def total(name: str) -> int:
        return int(sum(map(float, re.findall(rf"^vllm:{name}\{{.* (\S+)$", metrics, re.MULTILINE))))

    if "vllm:num_requests_waiting{" not in metrics:
        return None
    waiting = total("num_requests_waiting")
    # The second figure counts the preemptions of finished requests, but not of cancelled ones.
    unfinished = total("num_preemptions_total") - total("request_num_preemptions_sum")
    return Queue(waiting, waiting > 0 and unfinished > 0)


def _resume_at_end_of_input(url: str) -> None:
    has_finished = bool(sys.stdin.read())
    if not has_finished:
        # vLLM counts its weights as incomplete until a session has finished.
        for step in ("start_weight_update", "finish_weight_update"):
            with contextlib.suppress(RuntimeError):
                call(url, step)
    call(url, "resume")


if __name__ == "__main__":
    try:
        _resume_at_end_of_input(sys.argv[1])
    except (RuntimeError, OSError) as failure:
        sys.exit(str(failure))
