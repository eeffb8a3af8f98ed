"""Runs MPI jobs on the fake GPU, in namespaces of their own."""

import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

_ISOLATE = ("unshare", "--map-root-user", "--net", "--uts", "--pid", "--kill-child", "--mount-proc")
_SETTINGS = {
    "HOME": "/run/local",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    # There may be more ranks than CPUs.
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": "slot:oversubscribe",
    "PRTE_MCA_hwloc_default_binding_policy": "none",
    "MPIR_CVAR_CH4_PROGRESS_THROTTLE": "1",
    # The transports that need no hardware. UCX and the accelerator would want a real driver.
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader,tcp",
    "OMPI_MCA_accelerator": "null",
    "OMPI_MCA_osc": "^ucx",
    "UCX_TLS": "self,posix,tcp",
    "PEERMAP_MPI_REPORT": "1",
}


@dataclass
class Job:
    status: int
    output: str

    def traffic(self, rank):
        """The bytes that the rank has reported, by their path."""
        line = re.search(f"peermap: rank {rank}, bytes of GPU buffers: (.*)", self.output)
        assert line, self.output
        return {path: int(size) for path, size in re.findall(r"(\w+)=(\d+)", line[1])}

    def paths(self, rank):
        """The same, without the paths that no byte took."""
        return {path: size for path, size in self.traffic(rank).items() if size}


@dataclass
class Mpi:
    name: str
    launcher: Path
    program: Path
    tree: Path
    libraries: Path | None = None

    def launch(self, *arguments, layer=True, nodes=1, timeout=110, **variables):
        """Runs the launcher. With `layer`, that is under `peermap run --mpi`."""
        folders = ["tests/fake_gpu/cuda", self.tree / "lib"]
        environment = {
            **os.environ,
            **_SETTINGS,
            "LD_LIBRARY_PATH": ":".join(str(Path(folder).absolute()) for folder in folders),
            "PATH": f"{self.tree}/bin:/usr/sbin:/sbin:{os.environ['PATH']}",
            "NODES": str(nodes),
            **variables,
        }
        for name in ("XML_OUTPUT_FILE", "TESTBRIDGE_TEST_ONLY", "TEST_PREMATURE_EXIT_FILE"):
            environment.pop(name, None)
        run = ["peermap", "run", "--mpi", "--"] if layer else []
        command = [*_ISOLATE, "tests/mpi/cluster.sh", *run, self.launcher, *map(str, arguments)]
        done = subprocess.run(
            command,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=timeout,
            check=False,
        )
        return Job(done.returncode, done.stdout)

    def passes_program(self, *command, **options):
        """Runs another program than the usual one, on two ranks."""
        job = self.launch("-n", 2, *command, **options)
        assert (job.status, job.output.count("PASSED")) == (0, 2), job.output
        return job

    def command(self, cases, *flags):
        """The test program's command line, with the launcher's own libmpi."""
        loader = "/lib64/ld-linux-x86-64.so.2"
        preload = [loader, "--preload", self.libraries] if self.libraries else []
        return [*preload, self.program, f"--gtest_filter={cases}", *flags]

    def run(self, cases, *flags, ranks=3, **options):
        hosts = []
        if options.get("nodes") == 2:
            hosts = ["-host" if "openmpi" in self.name else "-hosts", "first:2,second:2"]
        return self.launch(*hosts, "-n", ranks, *self.command(cases, *flags), **options)

    def passes(self, cases, *flags, ranks=3, **options):
        job = self.run(cases, *flags, ranks=ranks, **options)
        assert job.status == 0, job.output
        assert job.output.count("PASSED") == ranks, job.output
        return job


def install(root):
    """Lays the build out as it is installed."""
    built = Path("integrations/mpi")
    for part in ("bin", "lib"):
        shutil.copytree(f"python/site/peermap/{part}", root / part)
    shutil.copy(built / "libpeermap_mpi.so", root / "lib")
    shutil.copytree(built / "peermap", root / "lib/peermap")
    shutil.copy(built / "calls/openmpi.conf", root / "lib/peermap")
    return root


@pytest.fixture(scope="session")
def tree(tmp_path_factory):
    if subprocess.run([*_ISOLATE, "true"], capture_output=True, check=False).returncode != 0:
        pytest.skip("it needs user namespaces")
    return install(tmp_path_factory.mktemp("installed"))


@pytest.fixture(params=["openmpi", "system-openmpi", "mpich", "abi"])
def mpi(request, tree):
    name = request.param
    program = Path(f"tests/mpi/{name.removeprefix('system-')}_test").absolute()
    if name != "system-openmpi":
        launcher = Path(f"external/{'mpich' if name == 'abi' else name}/bin/mpiexec")
        return Mpi(name, launcher.resolve(), program, tree)
    launcher = Path("/usr/bin/mpiexec.openmpi")
    if not launcher.exists():
        pytest.skip("the system's Open MPI is not installed")
    return Mpi(name, launcher, program, tree, Path("/usr/lib/x86_64-linux-gnu/libmpi.so.40"))
