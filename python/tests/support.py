"""What the tests share. PEERMAP_TEST_BACKEND is "host", or "cuda" for a real or the fake GPU."""

import contextlib
import json
import os
import re
import subprocess
import sys
import textwrap
import threading
import time

import pytest

import peermap
from peermap import _programs

DEVICE = "cuda:0" if os.environ.get("PEERMAP_TEST_BACKEND") == "cuda" else "host"
REAL_GPU = os.environ.get("PEERMAP_TEST_REAL_GPU") == "1"
PATIENCE = 20

needs_gpu = pytest.mark.skipif(DEVICE == "host", reason="needs a GPU")
needs_real_gpu = pytest.mark.skipif(not REAL_GPU, reason="needs a real GPU")
needs_fake_gpu = pytest.mark.skipif(DEVICE == "host" or REAL_GPU, reason="needs the fake GPU")


def need(module):
    return pytest.importorskip(module, reason=f"{module} is not installed")


@contextlib.contextmanager
def refused(code, cause=""):
    """Unlike pytest.raises, it keeps no traceback, and so nothing that the call was given."""
    try:
        yield
    except peermap.Error as error:
        error.__traceback__ = None
        assert error.code == code and re.search(cause, error.message), str(error)
    else:
        pytest.fail(f"it did not fail with {code}")


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.005)
    return result


def copy(destination, source, device):
    with peermap.Stream(device) as stream:
        stream.copy(destination, source)
        stream.synchronize(PATIENCE)


def read(memory):
    data = bytearray(memory.nbytes if isinstance(memory, peermap.Tensor) else memory.size)
    copy(data, memory, memory.device)
    return bytes(data)


def filled(client, data, device=DEVICE):
    buffer = client.alloc(len(data), device)
    copy(buffer, data, device)
    return buffer


class Gate:
    """Holds a stream until it is opened, or for so long that the test will have failed."""

    def __init__(self, client, stream):
        self._timeline = client.create_timeline()
        self._timeline.wait(1, stream=stream)
        self._timer = threading.Timer(PATIENCE, self._timeline.signal, [1])
        self._timer.daemon = True
        self._timer.start()

    def open(self):
        self._timer.cancel()
        self._timeline.signal(1)


def dump(variables=None):
    command = [_programs.CLI, "dump", "--json"]
    return json.loads(
        subprocess.run(command, env=variables, capture_output=True, check=True).stdout
    )


def loans_of(pid):
    owned = [one for one in dump()["allocations"] + dump()["ranges"] if one["owner"]["pid"] == pid]
    return [loan for one in owned for loan in one.get("loans", [])]


def start_script(text, variables=None, launcher=()):
    return subprocess.Popen(
        [*launcher, sys.executable, "-c", textwrap.dedent(text)],
        env=variables,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def run_script(text, variables=None):
    """Its output. It must exit with 0, and without a word on standard error."""
    with start_script(text, variables) as process:
        try:
            output, errors = process.communicate(timeout=3 * PATIENCE)
        finally:
            process.kill()
    assert (process.returncode, errors) == (0, "")
    return output


@contextlib.contextmanager
def daemon(socket):
    ready, tell = os.pipe()
    command = [
        _programs.DAEMON,
        "--socket",
        socket,
        "--log-level",
        "error",
        "--ready-fd",
        str(tell),
    ]
    with subprocess.Popen(command, pass_fds=[tell]) as process:
        os.close(tell)
        try:
            assert os.read(ready, 1), "the daemon did not start"
            yield process
        finally:
            os.close(ready)
            process.terminate()
