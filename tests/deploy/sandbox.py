"""Processes in Linux namespaces of their own, which end with the test."""

import contextlib
import functools
import os
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

HERE = Path(__file__).parent
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
# Nothing waits this long unless it has failed.
PATIENCE = 25


def run(*command, check=True, **options):
    """Runs a command to its end. A failure shows what it printed."""
    command = list(map(str, command))
    if "input" not in options:
        options["stdin"] = subprocess.DEVNULL
    result = subprocess.run(
        command, capture_output=True, text=True, timeout=PATIENCE, check=False, **options
    )
    assert not check or result.returncode == 0, f"{command}:\n{result.stdout}{result.stderr}"
    return result


def wait_until(condition, what, seconds=PATIENCE):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting until {what}"
        time.sleep(0.1)
    return value


def require(*programs):
    for program in programs:
        if not shutil.which(program, path=f"{os.environ['PATH']}:{PATH}"):
            pytest.skip(f"{program} is not installed")


@functools.cache
def _refusal():
    if os.geteuid() != 0:
        return "it takes root"
    return run("unshare", "-mpniuCf", "--mount-proc", "true", check=False).stderr


def require_namespaces():
    require("unshare", "nsenter", "setpriv", "pivot_root")
    if refusal := _refusal():
        pytest.skip(f"cannot make namespaces: {refusal}")


def as_user(user, group):
    """The start of a command that runs as a user without capabilities."""
    ids = (f"--reuid={user}", f"--regid={group}", "--clear-groups")
    return ["setpriv", *ids, "--no-new-privs", "--bounding-set=-all", "--inh-caps=-all"]


def with_only(variables):
    return ["env", "-i", *(f"{name}={value}" for name, value in variables.items())]


class Sandbox:
    """A command whose innermost process, once set up, calls `ready` of root.sh."""

    def __init__(self, *command):
        self._folder = tempfile.TemporaryDirectory()
        self.folder = Path(self._folder.name)
        (self.folder / "root").mkdir()
        with (self.folder / "log").open("w") as log:
            self._process = subprocess.Popen(
                ["setpriv", "--pdeathsig=KILL", *map(str, command)],
                env={"PATH": PATH, "SANDBOX": str(self.folder)},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                umask=0o022,
                start_new_session=True,
            )
        told = self.folder / "pid"
        wait_until(lambda: not self.running or (told.exists() and told.read_text()), "it is set up")
        assert told.exists() and told.read_text(), self.log()
        self.pid = int(told.read_text())

    @property
    def running(self):
        return self._process.poll() is None

    def log(self):
        return (self.folder / "log").read_text()

    def enter(self, namespaces="mpniu"):
        """The start of a command that runs in its namespaces."""
        return ["nsenter", f"--target={self.pid}", *(f"-{kind}" for kind in namespaces)]

    def signal(self, number):
        # The command ends as soon as it has reaped that process.
        if self.running:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def wait(self):
        return self._process.wait(PATIENCE)

    def kill(self):
        self.signal(signal.SIGKILL)
        # nsenter stops when its child does.
        self._process.send_signal(signal.SIGCONT)
        self.wait()

    def close(self):
        self.kill()
        # pytest shows it if the test has failed.
        print(self.log())
        self._folder.cleanup()


def empty_namespaces():
    """PID, network, IPC and host name namespaces, with nothing in them but loopback."""
    require("ip")
    script = f". '{HERE}/root.sh'; ip link set lo up; ready; exec sleep infinity"
    return Sandbox("unshare", "-pniuf", "--kill-child", "bash", "-c", script)
