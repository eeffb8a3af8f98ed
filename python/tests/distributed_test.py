"""The torch.distributed backend, beside gloo."""

import contextlib
import datetime
import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import PATIENCE, daemon, need, needs_real_gpu

torch = need("torch")

import distributed_programs as programs  # noqa: E402
import torch.distributed as dist  # noqa: E402

import peermap.torch  # noqa: E402
from peermap.torch._distributed import turns  # noqa: E402

LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
# Brings the interface up with SIOCSIFFLAGS, and runs a command.
WITH_LOOPBACK = """
import fcntl, os, socket, struct, sys
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 1))
os.execvp(sys.argv[1], sys.argv[1:])
"""


def rank_main(program, rank, size, store, backend="peermap"):
    timeout = datetime.timedelta(seconds=3 * PATIENCE)
    dist.init_process_group(backend, f"file://{store}", timeout, size, rank)
    result = program(rank, size)
    dist.destroy_process_group()
    return result


def run_ranks(peers, folder, program):
    """Returns each rank's future."""
    size = len(peers)

    def run(rank):
        return peers[rank](lambda: rank_main(program, rank, size, f"{folder}/store"))

    with ThreadPoolExecutor(size) as pool:
        return [pool.submit(run, rank) for rank in range(size)]


@pytest.mark.parametrize(
    ("program", "size"),
    [
        (programs.random_calls_agree_with_gloo, 3),
        (programs.forms_that_gloo_lacks, 2),
        (programs.messages, 3),
        (programs.training_gives_gloos_losses, 2),
        pytest.param(programs.a_graph_replays_collectives_and_messages, 2, marks=needs_real_gpu),
        (programs.a_timeout_names_the_absent_rank, 2),
        (programs.no_call_after_a_timeout_is_paired_with_an_earlier_one, 2),
        (programs.receives_from_any_rank_match_in_their_order, 3),
        (programs.a_receive_that_waits_for_a_slot_holds_up_no_receive_from_any_rank, 2),
        (programs.a_barrier_completes_the_earlier_collectives, 2),
        (programs.ranks_that_disagree_are_told_so, 2),
        pytest.param(
            programs.ranks_that_mix_cpu_and_gpu_tensors_are_told_so, 2, marks=needs_real_gpu
        ),
        (programs.a_rank_on_the_cpu_hears_of_one_on_a_gpu, 2),
        (programs.what_frameworks_do_beyond_the_plain_calls, 2),
        (programs.more_unawaited_messages_than_a_channel_has_slots, 2),
    ],
    ids=lambda value: getattr(value, "__name__", None),
)
def test_program(spawn, folder, program, size):
    ranks = run_ranks([spawn(LOOPBACK) for _ in range(size)], folder, program)
    assert [error for rank in ranks if (error := rank.exception())] == []


@pytest.mark.parametrize(
    "program",
    [
        programs.a_death_in_training_is_an_exception_before_any_step,
        programs.a_death_before_the_first_call_ends_the_wait,
        pytest.param(programs.a_death_fails_a_graph_of_messages, marks=needs_real_gpu),
    ],
    ids=lambda program: program.__name__,
)
def test_the_survivor(spawn, folder, program):
    survivor, victim = run_ranks([spawn(LOOPBACK), spawn(LOOPBACK)], folder, program)
    survivor.result()
    assert isinstance(victim.exception(), EOFError | OSError)


@pytest.mark.parametrize("excuse", [None, "thread", "other turn", "called both", "old notice"])
def test_only_main_threads_that_wait_in_one_turn_disagree(monkeypatch, excuse):
    monkeypatch.setattr(turns, "_PATIENCE", 0)
    store = dist.HashStore()
    first, second = turns.Turns(store, "group", 0), turns.Turns(store, "group", 1)
    if excuse == "other turn":
        first.take(on_gpu=True)
    if excuse == "thread":
        with ThreadPoolExecutor(1) as pool:
            pool.submit(first.take, on_gpu=False).result().check()
    else:
        first.take(on_gpu=False).check()
    turn = second.take(on_gpu=True)
    if excuse == "called both":
        second.take(on_gpu=False)
    if excuse == "old notice":
        monkeypatch.setattr(turns, "_NOTICE_LASTS", 0)
    with contextlib.nullcontext() if excuse else pytest.raises(peermap.Error, match="rank 0"):
        turn.check()


def join_again(rank, folder):
    """A group of the same name has other members each time, and the store is kept."""
    store = dist.FileStore(f"{folder}/store", 3)
    for members in ([0, 1], [0, 2]):
        device = torch.device("cuda", 0) if programs.DEVICE == "cuda" else None
        dist.init_process_group("peermap", store=store, rank=rank, world_size=3, device_id=device)
        group = dist.new_group(members)
        if rank in members:
            dist.all_reduce(tensor := torch.tensor([rank], device=programs.DEVICE), group=group)
            assert tensor.item() == members[1]
        dist.barrier()
        dist.distributed_c10d._abort_process_group() if rank == 0 else dist.destroy_process_group()


def test_ranks_can_start_again_with_other_groups(spawn, folder):
    peers = [spawn() for _ in range(3)]
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda rank: peers[rank](lambda: join_again(rank, folder)), range(3)))


def test_a_group_that_spans_daemons_is_refused_with_advice(spawn, folder):
    with daemon(f"{folder}/other.sock"):
        peers = [spawn(), spawn({"PEERMAP_SOCKET": f"{folder}/other.sock"})]
        for rank in run_ranks(peers, folder, programs.messages):
            assert "use NCCL" in str(rank.exception())


def default_backend(_rank, _size):
    return dist.group.WORLD.name()


def test_importing_it_leaves_other_backends_as_they_were(spawn, folder):
    assert peermap.torch.default_client
    store = f"{folder}/store"
    assert spawn(LOOPBACK)(lambda: rank_main(default_backend, 0, 1, store, "cpu:gloo")) == "gloo"


@pytest.mark.parametrize("ending", ["dist.destroy_process_group()", "pass"])
def test_a_rank_may_end_before_another_has_called_its_last_collective(folder, ending):
    script = f"""
        import sys, time, torch, torch.distributed as dist
        import peermap.torch
        rank = int(sys.argv[1])
        dist.init_process_group("peermap", "file://{folder}/store", world_size=2, rank=rank)
        dist.all_reduce(tensor := torch.ones(1, device={programs.DEVICE!r}))
        time.sleep(2 * rank)
        work = dist.reduce(tensor, 1, async_op=True)
        if rank == 1:
            work.wait()
            assert tensor.item() == 4
        {ending}
    """
    ranks = [subprocess.Popen([sys.executable, "-c", textwrap.dedent(script), n]) for n in "01"]
    assert [rank.wait(3 * PATIENCE) for rank in ranks] == [0, 0]


def test_the_exit_waits_for_a_thread_that_is_completing_a_call(folder):
    script = f"""
        import threading, time
        from peermap.torch._distributed.work import Helper
        began = threading.Event()
        Helper().submit(lambda: (began.set(), time.sleep(0.1), open("{folder}/ended", "w").close()))
        began.wait()
    """
    subprocess.run([sys.executable, "-c", textwrap.dedent(script)], check=True)
    assert os.path.exists(f"{folder}/ended")


def test_a_child_that_raises_does_not_wait_for_its_collectives(folder):
    script = f"""
        import multiprocessing, torch, torch.distributed as dist
        import peermap.torch
        def join(rank):
            dist.init_process_group("peermap", "file://{folder}/store", world_size=2, rank=rank)
        def fail():
            join(1)
            dist.all_reduce(torch.ones(1), async_op=True)
            raise ValueError
        (child := multiprocessing.get_context("fork").Process(target=fail)).start()
        join(0)
        child.join({PATIENCE})
        assert child.exitcode == 1
    """
    subprocess.run([sys.executable, "-c", textwrap.dedent(script)], check=True)


def test_torchrun_restarts_its_ranks_after_a_death(folder):
    script = f"""
        import os, signal, torch, torch.distributed as dist
        import peermap.torch
        dist.init_process_group("peermap")
        dist.all_reduce(tensor := torch.ones(1, device={programs.DEVICE!r}))
        attempt = os.environ["TORCHELASTIC_RESTART_COUNT"]
        if (attempt, dist.get_rank()) == ("0", 1):
            os.kill(os.getpid(), signal.SIGKILL)
        dist.all_reduce(tensor)
        os.write(1, f"attempt {{attempt}}: {{tensor.item()}};".encode())
    """
    command = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--max-restarts=1",
    ]
    command += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command += ["--no-python", sys.executable, "-c", textwrap.dedent(script)]
    # torchrun's store listens on every address, so it gets a network with only a loopback.
    alone = ["unshare", "--net", sys.executable, "-c", WITH_LOOPBACK]
    if subprocess.run([*alone, "true"], check=False).returncode != 0:
        pytest.skip("a network namespace cannot be made, or unshare is not installed")
    done = subprocess.run(
        alone + command,
        env=os.environ | LOOPBACK,
        cwd=folder,
        capture_output=True,
        text=True,
        timeout=100,
        check=False,
    )
    assert (done.returncode, done.stdout) == (0, "attempt 1: 4.0;" * 2), done.stderr
