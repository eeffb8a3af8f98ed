"""Jobs under a real Slurm, whose one node is a throwaway machine with only a loopback."""

import json
import re
import shutil

import pytest

from python.tests import pages
from tests.deploy import machine as machines
from tests.deploy import sandbox
from tests.deploy.machine import USER
from tests.deploy.sandbox import wait_until
from tools import workspace

(EPILOG,) = re.findall(r"Epilog=[\w/]+", (pages.ROOT / "docs" / "slurm.md").read_text())
# Each step has a cgroup, and ends with all its processes, as on a real cluster.
SETTINGS = f"""
ClusterName=test
SlurmctldHost=node(127.0.0.1)
AuthType=auth/none
CredType=cred/none
SlurmUser=root
StateSaveLocation=/run/slurm
SlurmdSpoolDir=/run/slurm
SlurmctldLogFile=/run/slurm/log
SlurmdLogFile=/run/slurm/log
ProctrackType=proctrack/cgroup
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
{EPILOG}
NodeName=node NodeAddr=127.0.0.1 CPUs=8
PartitionName=all Nodes=node Default=YES
"""
CLIENT = "python3 /opt/client/client.py"


@pytest.fixture(scope="module")
def node(dist, client):
    sandbox.require("/usr/sbin/slurmd", "/usr/sbin/slurmctld", "/usr/bin/srun")
    with machines.boot(dist, client, "freezer") as machine:
        machine.run("dpkg", "--install", "/opt/dist/peermap.deb")
        machine.run("useradd", "--uid", USER, "--user-group", "--home-dir=/tmp", "tester")
        machine.run("hostname", "node")
        # Slurm resolves no IPv4 address while 127.0.0.1 is the machine's only one.
        machine.run("ip", "address", "add", "127.0.0.2/8", "dev", "lo")
        machine.write("/etc/hosts", "127.0.0.1 localhost node\n")
        machine.write("/etc/slurm/slurm.conf", SETTINGS)
        # Slurm's plug-in for version 2 refuses a kernel that has any hierarchy of version 1.
        mount = ("mount", "--mkdir", "-t", "cgroup", "-o", "freezer", "none", "/run/v1/freezer")
        machine.run("nsenter", "--target=1", "--cgroup", *mount)
        machine.write("/etc/slurm/cgroup.conf", "CgroupPlugin=cgroup/v1\nCgroupMountpoint=/run/v1")
        machine.write("/run/slurm/log", "")
        for server in ("slurmctld", "slurmd"):
            machine.run("systemd-run", f"--unit=test-{server}", server, "-D")
        try:
            wait_until(lambda: "idle" in machine.run("sinfo", check=False).stdout, "it is idle")
            yield machine
        finally:
            print(machine.path("/run/slurm/log").read_text()[-4000:])


@pytest.fixture
def with_service(node):
    node.run("systemctl", "start", "peermap.socket")
    return node


@pytest.fixture
def without_service(node):
    node.run("systemctl", "stop", "peermap.socket", "peermap.service")
    node.run("rm", "-f", "/run/peermap/peermap.sock")
    return node


class Job:
    """A batch job. Its script may call `pause`, which returns after `finish`."""

    def __init__(self, node, script, tasks=2):
        self._node = node
        pause = 'pause() { echo paused; until [ -e "/tmp/go$SLURM_JOB_ID" ]; do sleep 0.1; done; }'
        node.write("/tmp/job", f"#!/bin/bash -e\n{pause}\n{script}\necho ended\n")
        options = ("--parsable", f"--ntasks={tasks}", "--chdir=/tmp", "--output=/tmp/%j.out")
        self.id = node.run("sbatch", *options, "/tmp/job", user=USER).stdout.strip()

    def _output(self):
        return self._node.run("cat", f"/tmp/{self.id}.out", check=False).stdout

    def _is_listed(self):
        return self.id in self._node.run("squeue", "--noheader", "--format=%i").stdout.split()

    def wait_for_pause(self):
        wait_until(lambda: "paused" in self._output() or not self._is_listed(), "it pauses")
        assert self._output().endswith("paused\n"), self._output()

    def finish(self):
        """Returns what it has printed, once its epilog has run."""
        self._node.write(f"/tmp/go{self.id}", "")
        wait_until(lambda: not self._is_listed(), "it has ended", 60)
        assert self._output().endswith("ended\n"), self._output()
        return self._output().removesuffix("ended\n").replace("paused\n", "")


def listed(node, *arguments):
    return json.loads(node.run("peermap", *arguments, "--json").stdout)


def test_the_tasks_of_a_step_are_a_group_apart_from_other_steps_and_jobs(with_service):
    # A wrapper gives each task its own parent.
    step = f"srun --overlap bash -c '{CLIENT} gather $SLURM_JOB_ID.$SLURM_STEP_ID; true'"
    jobs = [Job(with_service, f"{step} & {step}; wait", tasks=3) for _ in range(2)]
    for job in jobs:
        expected = [f"{rank} of 3: " + 3 * f"{job.id}.{n} " for rank in range(3) for n in (0, 1)]
        assert sorted(job.finish().splitlines()) == expected


def test_a_name_lasts_from_step_to_step_in_a_daemon_of_the_jobs_own(without_service):
    node = without_service
    script = f"""
        export AUTOSTART=1
        srun -n1 {CLIENT} publish weights "of job $SLURM_JOB_ID"
        pause
        srun -n2 {CLIENT} read weights
        peermap ls --json | grep -c weights
    """
    jobs = [Job(node, script) for _ in range(2)]
    for job in jobs:
        job.wait_for_pause()
    for job in jobs:
        assert job.finish() == 2 * f"of job {job.id}" + "1\n"
    assert node.run("pgrep", "peermap", check=False).stdout == ""
    assert list(node.path(f"/tmp/peermap-{USER}").iterdir()) == []


def path_with_srun(node, before):
    """Returns a PATH whose srun runs those commands first."""
    node.run("rm", "-rf", "/tmp/busy")
    node.run("install", "--directory", "--mode=777", "/tmp/busy")
    node.write("/tmp/busy/srun", f'#!/bin/sh\n{before}\nexec /usr/bin/srun "$@"\n')
    node.run("chmod", "755", "/tmp/busy/srun")
    return "/tmp/busy:$PATH"


@pytest.mark.parametrize(
    ("busy", "is_replaced"), [("exit 1", False), ("sleep 11", False), ("sleep 60", True)]
)
def test_a_name_outlasts_its_step_although_slurm_was_busy(without_service, busy, is_replaced):
    node = without_service
    socket = f"/tmp/peermap-{USER}/job-$SLURM_JOB_ID.sock"
    replace = f"peermapd --take-over --detach --socket {socket} 2>/tmp/busy/log"
    path = path_with_srun(node, f"if mkdir /tmp/busy/asked; then {busy}; fi")
    script = f"""
        export AUTOSTART=1
        srun -n1 bash -ec "PATH={path}; {CLIENT} publish weights kept &
            until [ -e /tmp/busy/asked ]; do sleep 0.1; done
            peermap health --timeout 5 >/dev/null
            {replace if is_replaced else "true"}; wait"
        srun -n1 {CLIENT} read weights
    """
    assert Job(node, script).finish() == "kept"


@pytest.mark.parametrize(
    ("has_srun", "cause"), [(True, "Slurm has not yet granted"), (False, "has no srun")]
)
def test_a_name_that_would_end_with_its_step_needs_consent(without_service, has_srun, cause):
    node = without_service
    path = path_with_srun(node, "exit 1")
    if not has_srun:
        path = "/tmp/busy"
        node.run("ln", "-sf", "/usr/bin/env", "/usr/bin/sleep", "/tmp/busy")
        node.run("rm", "/tmp/busy/srun")
    client = f"env PATH={path} /usr/bin/{CLIENT}"
    script = f"""
        export AUTOSTART=1
        srun -n1 bash -c "! {client} publish weights refused && {client} names"
        echo ,
        PEERMAP_OUTLAST_STEP=off srun -n1 bash -ec "{client} publish short kept; {client} names"
    """
    refusal, names = Job(node, script).finish().split(",\n")
    assert cause in refusal and refusal.endswith("PEERMAP_OUTLAST_STEP=off\n")
    assert names == "short"


def test_the_epilog_removes_a_jobs_names_and_no_others(with_service):
    node = with_service
    node.client("publish", "outside", "the bytes")
    # The kernel knows better than the variable.
    publish = f"srun -n1 env SLURM_JOB_ID=1000 {CLIENT} publish of-$SLURM_JOB_ID bytes"
    script = f"{publish}; pause; srun -n1 {CLIENT} read of-$SLURM_JOB_ID"
    first, second = Job(node, script), Job(node, script)
    first.wait_for_pause()
    second.wait_for_pause()
    (name,) = listed(node, "ls", "--job", first.id)["names"]
    who = name["publisher"]["identity"]
    assert (who["job"], who["step"], who["claimed"]) == (first.id, "0", ["script", "rank"])
    assert first.finish() == "bytes"
    assert node.client("names").stdout == f"of-{second.id} outside"
    assert second.finish() == "bytes"
    assert node.client("names").stdout == "outside"


def test_the_mpi_layer_moves_gpu_buffers_under_srun(without_service):
    sandbox.require("/usr/bin/mpicc")
    node = without_service
    (driver,) = workspace.build("//tests/fake_gpu/cuda:libcuda.so.1")
    node.write("/tmp/gpu/app.c", (sandbox.HERE / "projects" / "ring.c").read_text())
    for library in (driver, workspace.environment() / "lib" / "libstdc++.so.6"):
        shutil.copy(library, node.path("/tmp/gpu"))
    node.run(
        "mpicc",
        "/tmp/gpu/app.c",
        "-L/tmp/gpu",
        "-l:libcuda.so.1",
        "-Wl,-rpath-link=/tmp/gpu",
        "-o",
        "/tmp/app",
    )
    (snippet,) = (one for one in pages.snippets("sh") if "--mpi=pmix" in one.text)
    variables = "PEERMAP_MPI_REPORT=1 LD_LIBRARY_PATH=/tmp/gpu FAKE_GPU_DIR=$(mktemp -d)"
    script = f"export {variables}\n{snippet.text}"
    printed = Job(node, script, tasks=4).finish()
    assert printed.count("the sum of 4 ranks is 6") == 4
    assert len(re.findall(r"staged=0 passed=0 .* own_collectives=[1-9]", printed)) == 4
