"""The docs' shell snippets, run as they are written on a machine with a real systemd."""

import pytest

from python.tests import pages
from tests.deploy import sandbox
from tests.deploy.machine import Service
from tools import workspace

# The reader is root, in a checkout where ./dev package has run.
PRELUDE = f"""
set -eu
sudo() {{ "$@"; }}
mkdir -p /tmp/reader/dist/peermap /var/cache/apt/archives/partial /var/lib/apt/lists /var/log/apt
cd /tmp/reader
ln -sf /bin/true dev
ln -sf /opt/dist/peermap.deb peermap_{workspace.version()}_amd64.deb
ln -sf /opt/dist/peermap.tar.gz peermap-{workspace.version()}-linux-x86_64.tar.gz
tar -xzf /opt/dist/peermap.tar.gz -C dist/peermap --strip-components=1
"""


def follow(machine, page, *marks):
    """Runs in one shell the snippets that have these texts, and gives what they print."""
    snippets = [one.text for one in pages.snippets("sh") if one.page == page]
    script = PRELUDE
    for mark in marks:
        (text,) = (text for text in snippets if mark in text)
        # -e would overlook a failure before the last command of a list.
        script += f"{text}test $? = 0\n"
    return machine.run("bash", "-c", script).stdout


@pytest.mark.parametrize("install", ["apt install", "tar -xzf"])
def test_an_operator_installs_it_and_restarts_it_without_loss(machine, install):
    sandbox.require("/usr/bin/apt")
    follow(machine, "operations.md", install)
    machine.client("publish", "weights", "the bytes")
    service = Service(machine)
    service.wait_for_store(1)
    pid = service["MainPID"]
    machine.write("/etc/peermap/peermapd.conf", "log-level = debug\n")
    follow(machine, "operations.md", "--check-config")
    assert service["MainPID"] not in ("0", pid)
    assert machine.client("read", "weights").stdout == "the bytes"


def test_a_newcomer_builds_a_program_and_runs_it(machine):
    sandbox.require("/usr/bin/g++")
    machine.write("/tmp/reader/frames.cc", (sandbox.HERE / "projects" / "share.cc").read_text())
    assert follow(machine, "getting-started.md", "./dev package", "g++").endswith("it works\n")


def test_a_newcomer_lists_a_name_and_removes_it(installed):
    machine = installed.machine
    machine.run("python3", "/opt/client/client.py", "publish", "policy", "the bytes")
    assert "policy" in follow(machine, "getting-started.md", "peermap rm")
    assert "policy" not in machine.run("peermap", "ls").stdout
