"""The MPI layer, inside each real MPI."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import install

# What one rank of the case Once sends.
ONCE = 400_000
# One rank's block in the collectives of the cases Paths.
BLOCK = 12
USUAL = "-Threads.*:Reset.*"


def only(*names):
    return pytest.mark.parametrize("mpi", names, indirect=True)


def test_every_case_passes_with_gpu_buffers(mpi):
    mpi.passes(USUAL)


@only("openmpi", "mpich")
def test_the_same_cases_pass_with_host_buffers_and_no_layer(mpi):
    mpi.passes("-Threads.*:Reset.*:Memory.*:Streams.*", "--host", layer=False)


@only("openmpi", "mpich")
def test_threads_may_call_at_once(mpi):
    mpi.passes("Threads.*:Messages.Random*:Messages.ALong*", "--threads", ranks=2)


@only("openmpi")
def test_ranks_may_use_different_gpus(mpi):
    mpi.passes("Messages.Go*:Collectives.Reductions", ranks=2, PEERMAP_TEST_DEVICES="2")


@only("mpich")
def test_gpu_buffers_end_the_job_without_the_layer(mpi):
    mpi.passes("Once.*", "--host", layer=False)
    job = mpi.run("Once.*", layer=False)
    assert job.status != 0
    assert "PASSED" not in job.output


@only("mpich")
def test_the_daemon_knows_the_ranks(mpi, tmp_path):
    top = tmp_path / "top"
    mpi.passes("Once.*", ranks=2, PEERMAP_TEST_COMMAND=f"peermap top --once >'{top}'")
    assert set(re.findall(r"mpich_test.*rank (\d+)", top.read_text())) == {"0", "1"}


# A collective counts the blocks of both of a rank's buffers, and rank 0 is the root.
@only("openmpi", "mpich")
@pytest.mark.parametrize(
    ("case", "reports"),
    [
        ("World", [{"direct": ONCE, "own_collectives": ONCE}] * 2),
        ("Idup", [{"direct": ONCE, "staged_calls": ONCE}] * 2),
        ("FromGroup", [{"staged": ONCE, "staged_calls": ONCE}] * 2),
        ("Replace", [{"staged": ONCE}] * 2),
        ("Copies", [{"own_collectives": 18 * BLOCK}, {"own_collectives": 14 * BLOCK}]),
        ("Reductions", [{"own_collectives": 5 * BLOCK}, {"own_collectives": 4 * BLOCK}]),
    ],
)
def test_the_bytes_take_their_documented_paths(mpi, case, reports):
    job = mpi.passes(f"Paths.{case}", ranks=2)
    assert [job.paths(rank) for rank in (0, 1)] == reports


@only("mpich")
def test_collectives_outlast_a_driver_that_refuses_overlapping_handles(mpi):
    traffic = mpi.passes("Collectives.BuffersThatAreFreed*", FAKE_GPU_CLASHES="1").traffic(0)
    assert traffic["staged_calls"] == 0 < traffic["own_collectives"]


@only("openmpi")
def test_the_report_counts_the_gpu_bytes_of_stream_calls(mpi):
    started = mpi.passes("Streams.StartedMessages*").traffic(0)
    assert (started["enqueued"], started["own_collectives"]) == ((8 + 2) * 4, 8 * 4)
    assert mpi.passes("Streams.EveryRank*").traffic(0)["enqueued"] == 100 * 8 * 4


@only("mpich")
def test_no_stream_is_created_behind_an_enqueued_receive(mpi):
    traffic = mpi.passes("Streams.OrdinaryCalls*", FAKE_GPU_NEW_STREAMS_WAIT="1").traffic(0)
    assert (traffic["own_collectives"], traffic["staged_calls"]) == (8 * 8, 2 * 8)


@only("openmpi")
def test_sums_of_characters_stay_on_the_gpu(mpi):
    assert mpi.passes("Collectives.Characters*").traffic(0)["own_collectives"] == 16


@only("mpich")
def test_freed_sends_give_their_offers_back(mpi):
    assert mpi.passes("Messages.FreedSendsEnd").traffic(0)["staged"] == 0


@only("openmpi")
def test_a_cancelled_receive_is_no_truncation_under_ucx(mpi):
    ucx = {"OMPI_MCA_pml": "ucx", "UCX_TLS": "self,posix", "OMPI_MCA_opal_common_ucx_tls": "any"}
    mpi.passes("Messages.ACancelled*", OMPI_MCA_opal_common_ucx_devices="any", **ucx)


@only("mpich")
def test_a_failure_of_the_mpis_own_request_is_reported(mpi):
    layer = str(mpi.tree / "lib/libpeermap_mpi.so")
    mpi.passes("Messages.ATruncationIs*", layer=False, LD_PRELOAD=layer, PEERMAP_SOCKET="/run/none")


@only("mpich")
def test_a_preloaded_layer_starts_a_daemon(mpi):
    layer = str(mpi.tree / "lib/libpeermap_mpi.so")
    job = mpi.passes("Once.*", layer=False, LD_PRELOAD=layer)
    assert job.traffic(0)["own_collectives"] == ONCE


@only("mpich")
def test_without_a_daemon_all_is_staged(mpi):
    layer = str(mpi.tree / "lib/libpeermap_mpi.so")
    job = mpi.passes("Once.*", layer=False, LD_PRELOAD=layer, PEERMAP_SOCKET="/run/none")
    assert "will be staged through the host" in job.output
    assert job.traffic(0)["staged"] == job.traffic(0)["staged_calls"] == ONCE


@only("mpich")
def test_the_installation_may_have_a_space_in_its_path(mpi, tmp_path):
    mpi.tree = install(tmp_path / "my programs")
    assert mpi.passes("Once.*").traffic(0)["own_collectives"] == ONCE


@only("openmpi", "mpich")
def test_a_rank_without_the_layer_ends_the_job_at_once(mpi):
    program = mpi.command("Once.*", "--host")
    ranks = ["-n", 1, *program, ":", "-n", 1, "env", "-u", "LD_PRELOAD", *program]
    job = mpi.launch(*ranks, PEERMAP_MPI_INIT_TIMEOUT="1")
    assert job.status != 0
    assert re.search("MPI_Init: some ranks have not answered.*libpeermap_mpi.so", job.output)


@only("openmpi", "system-openmpi", "mpich")
def test_each_of_two_nodes_has_a_daemon_and_the_mpi_carries_the_rest(mpi):
    job = mpi.passes("Once.*", ranks=4, nodes=2)
    assert [job.traffic(rank)["staged"] for rank in range(4)] == [0, ONCE, 0, ONCE]
    assert [job.traffic(rank)["staged_calls"] for rank in range(4)] == [ONCE] * 4


# The MPI's own code can read managed memory, so it serves as an MPI that knows GPUs.
@only("mpich")
def test_an_mpi_that_accepts_gpu_memory_is_given_it_between_nodes(mpi):
    program = ["env", "PEERMAP_MPI_HOST_KNOWS_GPUS=1", *mpi.command("Once.*", "--managed")]
    job = mpi.launch("-hosts", "first:2,second:2", "-n", 4, *program, nodes=2)
    assert (job.status, job.output.count("PASSED")) == (0, 4), job.output
    assert [job.traffic(rank)["passed"] for rank in range(4)] == [0, ONCE, 0, ONCE]


# The report does not count a collective that the MPI is given.
@only("mpich")
@pytest.mark.parametrize(
    ("case", "knows_gpus", "paths"),
    [("Copies", 1, []), ("Copies", 0, ["staged_calls"]), ("Reductions", 1, ["staged_calls"])],
)
def test_such_an_mpi_is_given_the_collectives_that_only_move_data(mpi, case, knows_gpus, paths):
    variable = f"PEERMAP_MPI_HOST_KNOWS_GPUS={knows_gpus}"
    program = ["env", variable, *mpi.command(f"Paths.{case}", "--managed")]
    job = mpi.launch("-hosts", "first,second", "-n", 2, *program, nodes=2)
    assert (job.status, job.output.count("PASSED")) == (0, 2), job.output
    assert [list(job.paths(rank)) for rank in (0, 1)] == [paths] * 2


# Here the MPI crashes if it is given any of the GPU's memory.
@only("mpich")
def test_such_an_mpi_is_given_no_datatype_that_joins_host_and_gpu_memory(mpi):
    cases = "Datatypes.AbsoluteAddressesMayJoinHostAndGpuMemory"
    program = ["env", "PEERMAP_MPI_HOST_KNOWS_GPUS=1", *mpi.command(cases)]
    job = mpi.launch("-n", 3, *program)
    assert (job.status, job.output.count("PASSED")) == (0, 3), job.output


@only("openmpi", "mpich")
@pytest.mark.parametrize("order", [1, -1])
def test_another_profiling_library_sees_each_call_once(mpi, order):
    both = [mpi.tree / "lib/libpeermap_mpi.so", Path("tests/mpi/libother_profiler.so").absolute()]
    job = mpi.passes("Once.*", ranks=2, layer=False, LD_PRELOAD=":".join(map(str, both[::order])))
    assert re.findall(r"the profiler saw (\d+)", job.output) == [str(ONCE // 4)] * 2
    assert job.traffic(0)["own_collectives"] == ONCE


@only("openmpi")
def test_the_example_gives_the_serial_result(mpi):
    program = [sys.executable, "examples/jacobi.py", "--host", "--size=32", "--steps=50"]
    library = mpi.launcher.parent.parent / "lib/libmpi.so"
    job = mpi.launch("-n", 3, *program, MPI4PY_LIBMPI=str(library))
    assert "3 ranks match the serial result" in job.output


@only("openmpi")
def test_messages_and_collectives_cross_nodes(mpi):
    mpi.passes("Messages.Random*:Messages.Comm*:Collectives.*", ranks=3, nodes=2)


@only("openmpi")
def test_the_device_may_be_reset(mpi):
    mpi.passes("Reset.*", ranks=2)


@only("openmpi", "system-openmpi", "mpich")
def test_mpi4py_runs_as_it_does_alone_and_takes_gpu_buffers(mpi):
    library = mpi.libraries or mpi.launcher.parent.parent / "lib/libmpi.so"
    program = [sys.executable, "tests/mpi/program.py"]
    mpi.passes_program(*program, layer=False, MPI4PY_LIBMPI=str(library))
    mpi.passes_program(*program, MPI4PY_LIBMPI=str(library))
    job = mpi.passes_program(*program, "gpu", MPI4PY_LIBMPI=str(library))
    assert job.traffic(0)["own_collectives"] == 16


# Only the system's compiler is sure to read the system's modules.
@pytest.mark.parametrize(
    ("mpi", "bindings"),
    [("openmpi", "CLASSIC"), ("mpich", "CLASSIC"), ("system-openmpi", "MODERN")],
    indirect=["mpi"],
)
def test_fortran_takes_gpu_buffers(mpi, bindings, tmp_path):
    compiler = shutil.which("gfortran")
    if compiler is None:
        pytest.skip("gfortran is not installed")
    wrapper = "/usr/bin/mpifort.openmpi" if mpi.libraries else mpi.launcher.with_name("mpifort")
    source = ["-cpp", "-w", "-fallow-argument-mismatch", f"-D{bindings}", "tests/mpi/program.f90"]
    driver = Path("tests/fake_gpu/cuda/libcuda.so.1").resolve()
    linking = f"-Wl,--allow-shlib-undefined,-rpath,{mpi.launcher.parent.parent}/lib"
    subprocess.run(
        [wrapper, *source, driver, linking, "-o", tmp_path / "program"],
        env={"PATH": "/usr/bin:/bin", "HOME": tmp_path, "OMPI_FC": compiler, "MPICH_FC": compiler},
        check=True,
    )
    traffic = mpi.passes_program(tmp_path / "program").traffic(0)
    assert traffic["direct"] == traffic["own_collectives"] == 8


@only("openmpi", "mpich")
def test_the_layer_wraps_every_call_of_the_hosts_that_takes_a_buffer(mpi):
    headers = (mpi.launcher.resolve().parents[1] / "include").glob("mpi*.h")
    text = "".join(header.read_text() for header in headers)
    takes_buffer = {
        name
        for name, parameters in re.findall(r"\bint\s+(MPIX?_\w+)\s*\(([^)]*)\)", text)
        if re.search(r"void\s*\*\s*\w*(buf|addr)", parameters) and not name.startswith("MPI_T_")
    }
    symbols = subprocess.check_output(["nm", "-D", mpi.tree / "lib/libpeermap_mpi.so"], text=True)
    assert {"MPI_Send", "MPI_Put", "MPI_File_write"} <= takes_buffer
    assert takes_buffer - set(symbols.split()) == set()


def test_an_unknown_mpi_that_python_has_loaded_keeps_its_calls(tree):
    program = "import ctypes; print(ctypes.CDLL('tests/mpi/libother_mpi.so').CallBoth())"
    done = subprocess.run(
        [sys.executable, "-c", program],
        env={"LD_PRELOAD": tree / "lib/libpeermap_mpi.so"},
        capture_output=True,
        text=True,
        check=True,
    )
    assert done.stdout == "73\n"
    assert "runs without the MPI layer" in done.stderr
