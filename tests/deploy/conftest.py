"""What ./dev package has built, unpacked outside the checkout."""

import shutil
import tempfile
import zipfile
from pathlib import Path

import pytest

from tests.deploy import machine as machines
from tests.deploy import sandbox
from tools import workspace


@pytest.fixture(scope="session")
def scratch():
    """A folder with a short path, which every user can read."""
    with tempfile.TemporaryDirectory(prefix="deploy-") as name:
        Path(name).chmod(0o755)
        yield Path(name)


@pytest.fixture(scope="session")
def dist(scratch):
    """A folder with peermap.tar.gz, peermap.deb and peermap.whl."""
    version = workspace.version()
    (wheel,) = workspace.DIST.glob(f"peermap-{version}-*.whl")
    folder = scratch / "dist"
    folder.mkdir()
    shutil.copy(
        workspace.DIST / f"peermap-{version}-linux-x86_64.tar.gz", folder / "peermap.tar.gz"
    )
    shutil.copy(workspace.DIST / f"peermap_{version}_amd64.deb", folder / "peermap.deb")
    shutil.copy(wheel, folder / "peermap.whl")
    return folder


@pytest.fixture(scope="session")
def tree(scratch, dist):
    """The tarball's."""
    sandbox.run("tar", "-xzf", dist / "peermap.tar.gz", "-C", scratch)
    return (scratch / "peermap").rename(scratch / "moved")


@pytest.fixture(scope="session")
def client(scratch, dist):
    """A folder with client.py, and the wheel's package beside it."""
    folder = scratch / "client"
    with zipfile.ZipFile(dist / "peermap.whl") as wheel:
        wheel.extractall(folder)
    shutil.copy(sandbox.HERE / "client.py", folder)
    sandbox.run("chmod", "-R", "a+rX", folder)
    sandbox.run("chmod", "-R", "a+x", folder / "peermap" / "bin")
    return folder


@pytest.fixture
def machine(dist, client):
    with machines.boot(dist, client) as booted:
        yield booted


@pytest.fixture
def installed(machine):
    """The system's service, on a machine with the .deb."""
    machine.run("dpkg", "--install", "/opt/dist/peermap.deb")
    return machines.Service(machine)
