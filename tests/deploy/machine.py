"""A machine with a real systemd as its PID 1, in namespaces and a cgroup of its own."""

import contextlib
import json
import os
import tempfile
from pathlib import Path

import pytest

from tests.deploy import sandbox
from tests.deploy.sandbox import run, wait_until

USER = 61000


@contextlib.contextmanager
def _cgroup(controller=""):
    """A new one, below that of this process. With a controller it is of version 1."""
    kind = ("-t", "cgroup", "-O", controller) if controller else ("-t", "cgroup2")
    mounts = run("findmnt", "-nr", *kind, "-o", "TARGET", check=False).stdout.split()
    if not mounts:
        pytest.skip(f"no {controller or 'cgroup2'} hierarchy is mounted")
    own = Path("/proc/self/cgroup").read_text().split(f":{controller}:")[1].splitlines()[0]
    try:
        folder = Path(tempfile.mkdtemp(prefix="peermap-test-", dir=mounts[0] + own))
    except OSError as error:
        pytest.skip(f"cannot make a cgroup: {error}")
    try:
        # A user's manager must reach its own below it.
        folder.chmod(0o755)
        yield folder
    finally:
        events = folder / "cgroup.events"
        wait_until(lambda: controller or "populated 0" in events.read_text(), "all have ended")
        for below, _, _ in os.walk(folder, topdown=False):
            os.rmdir(below)


class Machine:
    """It has the packages in /opt/dist, and the tests' client in /opt/client."""

    def __init__(self, box):
        self._box = box

    def path(self, path):
        """Where the test finds one of its files."""
        return Path(f"/proc/{self._box.pid}/root{path}")

    def write(self, path, text):
        self.path(path).parent.mkdir(parents=True, exist_ok=True)
        self.path(path).write_text(text)

    def run(self, *command, user=0, check=True):
        variables = {
            "PATH": sandbox.PATH,
            "XDG_RUNTIME_DIR": f"/run/user/{user}",
            "LANG": "C.UTF-8",
        }
        become = sandbox.as_user(user, user) if user else []
        enter = [*self._box.enter(), *become, *sandbox.with_only(variables)]
        return run(*enter, *command, check=check, umask=0o022)

    def client(self, *arguments, check=True):
        return self.run("python3", "/opt/client/client.py", *arguments, user=USER, check=check)

    def journal(self, *matches):
        self.run("journalctl", "--sync")
        lines = self.run("journalctl", "--output=json", *matches).stdout.splitlines()
        return list(map(json.loads, lines))


class Service:
    """peermap.service, of the system's manager or of a user's."""

    def __init__(self, machine, user=0):
        self.machine = machine
        self._user = user

    def systemctl(self, *arguments, check=True):
        scope = "--user" if self._user else "--system"
        return self.machine.run("systemctl", scope, *arguments, user=self._user, check=check)

    def __getitem__(self, name):
        return self.systemctl("show", "--value", "-p", name, "peermap.service").stdout.strip()

    def drop_in(self, text, unit="peermap.service"):
        scope = "user" if self._user else "system"
        self.machine.write(f"/etc/systemd/{scope}/{unit}.d/test.conf", text)
        self.systemctl("daemon-reload")

    def signal(self, name):
        """Returns the process that it was sent to."""
        pid = self["MainPID"]
        assert pid != "0"
        self.machine.run("bash", "-c", f"kill -{name} {pid}")
        return pid

    def wait_for_successor(self, pid):
        wait_until(
            lambda: self["MainPID"] not in ("0", pid) and self["SubState"] == "running",
            "another daemon runs",
        )

    def wait_for_store(self, count):
        """Besides the keeper's lifeline, which is there unless the service is stopped."""
        lifeline = self["ActiveState"] != "inactive"
        wait_until(
            lambda: self["NFileDescriptorStore"] == str(count + lifeline), f"{count} are stored"
        )


@contextlib.contextmanager
def boot(dist, client, controller=None):
    """With a controller, it also has a cgroup of its own in that hierarchy of version 1."""
    sandbox.require_namespaces()
    sandbox.require("/usr/lib/systemd/systemd", "/usr/bin/python3", "dpkg", "ip")
    if "overlay" not in Path("/proc/filesystems").read_text():
        pytest.skip("the kernel has no overlay file system")
    with contextlib.ExitStack() as cgroups:
        join = []
        for hierarchy in (controller, "") if controller else ("",):
            cgroup = cgroups.enter_context(_cgroup(hierarchy))
            join += ("sh", "-c", 'echo $$ >"$0/cgroup.procs" && exec "$@"', cgroup)
        script = (sandbox.HERE / "boot.sh", dist, "/opt/dist", client, "/opt/client")
        box = sandbox.Sandbox(*join, "unshare", "-mpniuCf", "--kill-child", *script)
        with contextlib.closing(box):
            machine = Machine(box)

            def is_up():
                assert box.running, box.log()
                state = machine.run("systemctl", "is-active", "default.target", check=False)
                return state.returncode == 0

            wait_until(is_up, "systemd has booted")
            try:
                yield machine
            finally:
                print(machine.run("journalctl", "--lines=25", check=False).stdout)
