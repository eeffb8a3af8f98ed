"""The docs' shell snippets, run as they are written on a machine with a real systemd."""

import shutil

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
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_rmaps_base_oversubscribe=1
export PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe OMPI_MCA_plm_rsh_agent=false
"""

# What the guide leaves to its reader. Each rank signs its buffer, and prints its neighbour's.
EXCHANGE = """
#include <mpi.h>
#include <peermap.h>
#include <stdio.h>

#define use(theirs, size) \\
  *(int*)data = rank; \\
  MPI_Barrier(MPI_COMM_WORLD); \\
  printf("%d read %d in %zu bytes\\n", rank, *(int*)theirs, size)

int main(void) {
  int rank;
  MPI_Init(NULL, NULL);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  const int left = (rank + 3) % 4, right = (rank + 1) % 4;
  const size_t bytes = 4096;
  const peermap_timeout timeout = PEERMAP_SECONDS(10);
  SNIPPET
  return MPI_Finalize();
}
"""
EXCHANGED = [f"{rank} read {(rank - 1) % 4} in 4096 bytes" for rank in range(4)]

# A rank that holds memory until it is told to go.
RANK = """#!/usr/bin/env python3
import os, time, peermap
with peermap.connect() as client:
    client.share(client.empty(1024, "uint8", "host"))
    open(f"ready.{os.getpid()}", "w").close()
    while not os.path.exists("go"):
        time.sleep(0.05)
"""


def snippet(page, mark, language="sh"):
    (found,) = (one for one in pages.snippets(language) if one.page == page and mark in one.text)
    return found.text


def shell(machine, *parts):
    """Runs them in one shell, and gives what they print."""
    # -e would overlook a failure before the last command of a list.
    script = PRELUDE + "".join(f"{part}\ntest $? = 0\n" for part in parts)
    return machine.run("bash", "-c", script).stdout


def shell_with_pip(machine, *parts):
    """The same in a new virtual environment, with the wheel in dist/."""
    if machine.run("python3", "-c", "import ensurepip", check=False).returncode != 0:
        pytest.skip("Python's venv is not installed")
    return shell(
        machine,
        f"cp /opt/dist/peermap.whl dist/peermap-{workspace.version()}-py3-none-any.whl",
        "python3 -m venv venv && source venv/bin/activate && export PIP_NO_INDEX=1",
        *parts,
    )


def follow(machine, page, *marks):
    """Runs the snippets that have these texts."""
    return shell(machine, *(snippet(page, mark) for mark in marks))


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


def test_a_newcomer_runs_the_exchange_under_mpi(machine):
    sandbox.require("/usr/bin/mpicc", "/usr/bin/mpirun")
    core = snippet("getting-started.md", "MPI_Sendrecv", "c")
    machine.write("/tmp/reader/exchange.c", EXCHANGE.replace("SNIPPET", core))
    printed = shell(
        machine,
        snippet("getting-started.md", "./dev package"),
        snippet("getting-started.md", "mpicc"),
        "cp exchange app",
        snippet("cli.md", "mpirun"),
    )
    assert sorted(line for line in printed.splitlines() if line in EXCHANGED) == sorted(
        EXCHANGED * 2
    )


def test_a_newcomer_runs_it_with_the_mpi_layer_by_the_flag_and_by_linking(machine):
    sandbox.require("/usr/bin/mpicc", "/usr/bin/mpirun")
    core = snippet("getting-started.md", "MPI_Sendrecv", "c")
    machine.write("/tmp/reader/exchange.c", EXCHANGE.replace("SNIPPET", core))
    printed = shell(
        machine,
        snippet("getting-started.md", "./dev package"),
        "exec 2>&1; export PEERMAP_MPI_REPORT=1",
        "mpicc exchange.c $flags -o app",
        snippet("mpi.md", "mpirun"),
        "mpicc exchange.c $flags -include peermap_mpi.h -lpeermap_mpi -o linked",
        "peermap run -- mpirun -n 4 ./linked",
    )
    assert [printed.count(line) for line in EXCHANGED] == [2] * 4
    assert printed.count("bytes of GPU buffers") == 8


def test_a_newcomer_installs_the_wheel_and_sees_the_demo(machine):
    printed = shell_with_pip(machine, snippet("python.md", "pip install"))
    assert "Every byte was right" in printed


def test_a_newcomer_watches_a_job_from_another_shell(machine):
    sandbox.require("/usr/bin/mpirun")
    *install, job, top = snippet("README.md", "peermap top").splitlines()
    machine.write("/tmp/reader/app", RANK)
    printed = shell_with_pip(
        machine,
        *install,
        f"chmod +x app; ({job}\n) & job=$!",
        "until ready=(ready.*); test ${#ready[@]} = 4; do kill -0 $job; sleep 0.1; done",
        top.partition("#")[0] + "--once",
        "touch go; wait $job",
    )
    assert "Processes: 4" in printed


def test_an_operator_reads_the_metrics_in_both_ways(machine):
    serve, save = snippet("metrics.md", "--metrics-listen").splitlines()
    get = "import urllib.request as r; print(r.urlopen('http://127.0.0.1:9464/metrics').read())"
    printed = shell(
        machine,
        "PATH=$PWD/dist/peermap/bin:$PATH; export PEERMAP_SOCKET=/tmp/reader/peermap.sock",
        f"(exec {serve}\n) >log 2>&1 &",
        f'until python3 -c "{get}" 2>/dev/null && peermap health; do sleep 0.1; done',
        save,
    )
    assert "peermap_clients" in printed
    assert "peermap_clients" in machine.path("/tmp/reader/peermap.prom").read_text()


def test_grpcurl_reads_the_dump_and_the_health(installed):
    sandbox.require("grpcurl")
    machine = installed.machine
    shutil.copy(shutil.which("grpcurl"), machine.path("/usr/bin"))
    machine.client("publish", "policy", "the bytes")
    printed = shell(
        machine, "PEERMAP_SOCKET=/run/peermap/peermap.sock", snippet("protocol.md", "grpcurl")
    )
    assert "STATE_PERSISTENT" in printed
    assert "SERVING" in printed
