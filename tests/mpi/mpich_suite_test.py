"""MPICH's own GPU and stream tests, from Debian's source package."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.mpi.mpich_suite import Builder, has_passed, list_cases

# The first release of Debian whose MPICH has the stream tests.
RELEASE = "trixie"
KEYS = Path("/usr/share/keyrings/debian-archive-keyring.gpg")
SETTINGS = {
    # Open MPI's vectorised sums of bytes saturate, without the layer too.
    "OMPI_MCA_op": "^avx",
    # Up to 12 ranks share the CPUs.
    "MPIR_CVAR_CH4_PROGRESS_THROTTLE_NO_PROGRESS_COUNT": "16",
}
# The fake GPU runs no code, so the CPU runs the tests' one kernel, in the order of its stream.
KERNEL_RUNNER = """
#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <cmath>
#include <vector>
#include <cuda_runtime_api.h>
using std::abs, std::max;
#define __global__
struct { int x; } blockIdx, blockDim, threadIdx;
template <typename Kernel>
auto Launch(Kernel kernel, int blocks, int threads, int, cudaStream_t stream = nullptr) {
  return [=](int count, float factor, float* from, float* to) {
    std::vector<float> x(count), y(count);
    cudaMemcpyAsync(x.data(), from, count * sizeof factor, cudaMemcpyDefault, stream);
    cudaMemcpyAsync(y.data(), to, count * sizeof factor, cudaMemcpyDefault, stream);
    cudaStreamSynchronize(stream);
    for (threadIdx.x = 0; threadIdx.x < blocks * threads; ++threadIdx.x)
      kernel(count, factor, x.data(), y.data());
    cudaMemcpyAsync(to, y.data(), count * sizeof factor, cudaMemcpyDefault, stream);
    cudaStreamSynchronize(stream);
  };
}
"""


class BuilderForFakeGpu(Builder):
    def compile_cuda(self, source, program):
        text = re.sub(r"(\w+)<<<(.*)>>>", r"Launch(\1, \2)", source.read_text())
        copy = program.with_suffix(".cc")
        copy.write_text(KERNEL_RUNNER + text)
        self._run("g++", "-w", "-include", "peermap_mpi.h", copy, "-o", program, *self.flags)


@pytest.fixture(scope="session")
def suite(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mpich")
    listing = ["apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian"]
    mirrors = subprocess.check_output(listing, text=True).split() if KEYS.exists() else []
    if not mirrors:
        pytest.skip("it needs Debian's package lists")
    (folder / "lists/partial").mkdir(parents=True)
    (folder / "list").write_text(f"deb-src [signed-by={KEYS}] {mirrors[0]} {RELEASE} main\n")
    places = {
        "Etc::SourceList": "list",
        "Etc::SourceParts": "none",
        "State::Lists": "lists",
        "Cache": ".",
    }
    apt = ["apt-get", "-qq", *(f"-oDir::{key}={folder / to}" for key, to in places.items())]
    for command in ([*apt, "update"], [*apt, "source", "--download-only", "mpich"]):
        subprocess.run(command, cwd=folder, check=True)
    archive = next(folder.glob("*.orig.tar.*"))
    subprocess.run(["tar", "-xf", archive, "--wildcards", "*/test/mpi"], cwd=folder, check=True)
    return next(folder.glob("*/test/mpi"))


def own_share(cases):
    """The part that falls to this one of Bazel's shards."""
    Path(os.environ["TEST_SHARD_STATUS_FILE"]).touch()
    return cases[int(os.environ["TEST_SHARD_INDEX"]) :: int(os.environ["TEST_TOTAL_SHARDS"])]


def sends_from_gpu(case):
    """The report counts a message only at its sender. A test without options picks GPU memory."""
    kinds = re.findall(r"-(?:sendmem|evenmemtype|oddmemtype)=(\w+)", " ".join(case.arguments))
    return not kinds or not {"device", "shared"}.isdisjoint(kinds)


@pytest.mark.timeout(1500)
@pytest.mark.parametrize("mpi", ["openmpi", "mpich"], indirect=True)
def test_they_pass(mpi, suite, tmp_path):
    here, prefix = Path("tests/mpi").absolute(), mpi.launcher.parent.parent
    flags = [
        f"-I{one}"
        for one in (
            here / "runtime",
            prefix / "include",
            Path("integrations/mpi/include").absolute(),
        )
    ]
    for folder in (here, mpi.tree / "lib", prefix / "lib"):
        flags += [f"-L{folder}", f"-Wl,-rpath={folder}"]
    flags += ["-Wl,--allow-shlib-undefined", "-lpeermap_mpi", "-lmpi", "-l:libcudart.so.12"]
    flags += ["-Wl,--no-as-needed", f"-L{here.parent}/fake_gpu/cuda", "-l:libcuda.so.1"]
    builder = BuilderForFakeGpu(suite, tmp_path, flags)
    failures, cases = [], own_share(list_cases(suite))
    # Open MPI itself misplaces partitions of a derived datatype, without the layer too.
    if mpi.name == "openmpi":
        cases = [case for case in cases if case.test != "part/pingping"]
    for case in cases:
        # The largest count takes minutes on the fake GPU.
        arguments = [one.removesuffix(",65530") for one in case.arguments]
        program = builder.program(case.test)
        job = mpi.launch("-n", case.ranks, program, *arguments, timeout=400, **SETTINGS)
        if not has_passed(job.status, job.output):
            failures.append(f"{case}:\n{job.output[-1500:]}")
            continue
        moved = sum(sum(job.traffic(rank).values()) for rank in range(case.ranks))
        if bool(moved) != sends_from_gpu(case):
            failures.append(f"{case} has moved {moved} bytes of GPU buffers")
    assert cases
    assert not failures, "\n".join(failures)
