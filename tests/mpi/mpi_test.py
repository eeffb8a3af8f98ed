"""The MPI layer, inside each real MPI."""

import re

import pytest

# What one rank of the case Once sends.
ONCE = 400_000
EXCEPT_THREADS = "-Threads.*"


def only(*names):
    return pytest.mark.parametrize("mpi", names, indirect=True)


def test_every_case_passes_with_gpu_buffers(mpi):
    mpi.passes(EXCEPT_THREADS)


@only("openmpi", "mpich")
def test_the_same_cases_pass_with_host_buffers_and_no_layer(mpi):
    mpi.passes("-Threads.*:Memory.*:Streams.*", "--host", layer=False)


@only("openmpi", "mpich")
def test_threads_may_call_at_once(mpi):
    mpi.passes("Threads.*:Messages.Random*:Messages.ALong*", "--threads", ranks=2)


@only("openmpi")
def test_ranks_may_use_different_gpus(mpi):
    mpi.passes("Messages.Go*:Collectives.Reductions", ranks=2, PEERMAP_TEST_DEVICES="2")


@only("mpich")
def test_gpu_buffers_end_the_job_without_the_layer(mpi):
    job = mpi.run("Once.*", layer=False)
    assert job.status != 0
    assert re.search("Segmentation fault|Fatal error in .*Sendrecv", job.output)
    assert "PASSED" not in job.output


@only("mpich")
def test_the_bytes_stay_on_the_gpu_and_the_daemon_knows_the_ranks(mpi):
    job = mpi.passes("Once.*", ranks=2, PEERMAP_TEST_COMMAND="peermap top --once")
    for rank in (0, 1):
        traffic = job.traffic(rank)
        assert traffic["direct"] + traffic["spilled"] == traffic["own_collectives"] == ONCE
        assert traffic["staged"] == traffic["staged_calls"] == 0
    assert "rank 0 of mpich_test" in job.output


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
    from conftest import install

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


@only("openmpi")
def test_messages_and_collectives_cross_nodes(mpi):
    mpi.passes("Messages.Random*:Messages.Comm*:Collectives.*", ranks=3, nodes=2)
