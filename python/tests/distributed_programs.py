"""The ranks' parts in the tests of the torch.distributed backend. They are ordinary programs."""

import datetime
import itertools
import os
import random
import signal
import tempfile
import threading
import time

import pytest
import torch
import torch.distributed as dist
from torch.distributed import ReduceOp

import peermap
from peermap.torch._distributed import turns

DEVICE = "cuda" if os.environ.get("PEERMAP_TEST_REAL_GPU") == "1" else "cpu"
# All that gloo has.
DTYPES = [
    torch.uint8,
    torch.int8,
    torch.int32,
    torch.int64,
    torch.float16,
    torch.bfloat16,
    torch.float32,
    torch.float64,
]


def _random_call(dice, group, device):
    """Returns the call's work and its outputs. The values are small, so any order is exact."""
    rank, size = dist.get_rank(group), dist.get_world_size(group)
    dtype, count, root = dice.choice(DTYPES), dice.choice([0, 1, 3, 64, 1001]), dice.randrange(size)
    ops = [ReduceOp.SUM, ReduceOp.MIN, ReduceOp.MAX, ReduceOp.PRODUCT]
    op = dice.choice(
        ops if dtype.is_floating_point else [*ops, ReduceOp.BAND, ReduceOp.BOR, ReduceOp.BXOR]
    )
    generator = torch.Generator().manual_seed(dice.randrange(10**6) + rank)
    rows = [[dice.randrange(4) for _ in range(size)] for _ in range(size)]
    given = {"group": group, "async_op": dice.random() < 0.5}
    source = dist.get_global_rank(group, root)

    def make(*shape):
        return torch.randint(1, 3, shape, generator=generator).to(device, dtype)

    tensor, whole, parts = make(count), make(size * count), [make(count) for _ in range(size)]
    own_parts = parts if rank == root else None
    uneven = make(sum(row[rank] for row in rows), 3)
    calls = [
        lambda: (dist.all_reduce(tensor, op, **given), [tensor]),
        lambda: (dist.reduce(tensor, source, op, **given), [tensor] if rank == root else []),
        lambda: (dist.broadcast(tensor, source, **given), [tensor]),
        lambda: (dist.all_gather(parts, tensor, **given), parts),
        lambda: (dist.all_gather_into_tensor(whole, tensor, **given), [whole]),
        # In older releases, gloo sums here whatever the operation is.
        lambda: (dist.reduce_scatter_tensor(tensor, whole, **given), [tensor]),
        lambda: (dist.gather(tensor, own_parts, source, **given), parts),
        lambda: (dist.scatter(tensor, own_parts, source, **given), [tensor]),
        lambda: (dist.all_to_all_single(whole, make(size * count), **given), [whole]),
        lambda: (
            dist.all_to_all_single(
                uneven, make(sum(rows[rank]), 3), [row[rank] for row in rows], rows[rank], **given
            ),
            [uneven],
        ),
    ]
    return dice.choice(calls)()


def random_calls_agree_with_gloo(_rank, size):
    for members in (list(range(size)), [size - 1], [0, size - 1]):
        groups = dist.new_group(members), dist.new_group(members, backend="gloo")
        for seed in range(80 if len(members) == size else 15) if dist.get_rank() in members else ():
            results = []
            for group, device in zip(groups, (DEVICE, "cpu"), strict=True):
                work, outputs = _random_call(random.Random(seed), group, device)
                if work is not None:
                    work.wait()
                results.append([output.tolist() for output in outputs])
            assert results[0] == results[1], seed


def forms_that_gloo_lacks(rank, size):
    def full(value, *shape):
        return torch.full(shape, float(value), device=DEVICE)

    total = size * (size - 1) // 2
    transposed = (torch.arange(6.0, device=DEVICE) * rank).view(2, 3).t()
    dist.all_reduce(transposed, ReduceOp.AVG)
    assert transposed.t().flatten().tolist() == [i * total / size for i in range(6)]
    scaled = full(rank, 1)
    dist.all_reduce(scaled, dist._make_nccl_premul_sum(2.0))
    assert scaled.item() == 2 * total
    uneven = [full(-1, other + 1) for other in range(size)]
    dist.all_gather(uneven, full(rank, rank + 1))
    assert [part.tolist() for part in uneven] == [[other] * (other + 1) for other in range(size)]
    dist.reduce_scatter(out := full(0, rank + 1), uneven)
    assert out.tolist() == [size * rank] * (rank + 1)
    dist.all_to_all(
        parts := [full(0, rank + 1) for _ in range(size)], [part + 10 * rank for part in uneven]
    )
    assert [part[0].item() for part in parts] == [rank + 10 * other for other in range(size)]
    dist.all_gather_object(objects := [None] * size, {"rank": rank})
    assert objects == [{"rank": other} for other in range(size)]
    flags = torch.tensor([rank == 0, False], device=DEVICE)
    doubled = (
        dist.all_reduce(flags, async_op=True).get_future().then(lambda done: done.value()[0] * 2)
    )
    assert doubled.wait().tolist() == [2, 0]


def messages(rank, size):
    after, before = (rank + 1) % size, (rank - 1) % size
    for tag in range(3):
        out, into = (
            torch.full([5], rank + tag, device=DEVICE),
            torch.zeros(5, 2, dtype=torch.int64, device=DEVICE),
        )
        works = [dist.isend(out, after, tag=tag), dist.irecv(into[:, 1], before, tag=tag)]
        for work in works:
            work.wait()
        assert into.tolist() == [[0, before + tag]] * 5
    exchange = [dist.P2POp(dist.isend, out, before), dist.P2POp(dist.irecv, into := out * 0, after)]
    for work in dist.batch_isend_irecv(exchange):
        work.wait()
    assert into[0].item() == after + 2
    if rank != 0:
        dist.send(torch.tensor([rank]), 0)
    for _ in range(size - 1) if rank == 0 else ():
        assert dist.recv(number := torch.tensor([0])) == number.item()
    # Rank 1 calls the collective only after a message that rank 0 sends behind its own call.
    dist.all_reduce(count := torch.ones(1, device=DEVICE))
    if rank == 1:
        dist.recv(torch.empty(1, device=DEVICE), 0)
    work = dist.all_reduce(count, async_op=True)
    if rank == 0:
        assert not work.is_completed()
        dist.send(torch.empty(1, device=DEVICE), 1)
    work.wait()
    assert count.item() == size * size


def _losses(wrap, rank):
    torch.manual_seed(0)
    layers = torch.nn.Linear(9, 33), torch.nn.LayerNorm(33), torch.nn.Tanh(), torch.nn.Linear(33, 1)
    model = wrap(torch.nn.Sequential(*layers).to(DEVICE))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    torch.manual_seed(rank)
    inputs = torch.randn(64, 9).to(DEVICE)
    losses = []
    for _ in range(12):
        loss = (model(inputs) - inputs[:, :1].sin()).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < losses[0] / 2
    return losses, model


def training_gives_gloos_losses(rank, _size):
    from torch.distributed.device_mesh import DeviceMesh
    from torch.distributed.fsdp import fully_shard

    def shard(model):
        mesh = DeviceMesh.from_group(dist.group.WORLD, DEVICE)
        for part in (model[0], model[3], model):
            fully_shard(part, mesh=mesh)
        return model

    gloo = dist.new_group(backend="gloo")
    parallel = torch.nn.parallel.DistributedDataParallel
    expected, reference = _losses(lambda model: parallel(model, process_group=gloo), rank)
    assert _losses(lambda model: parallel(model, bucket_cap_mb=1e-4), rank)[0] == expected
    sharded, model = _losses(shard, rank)
    assert sharded == pytest.approx(expected, rel=1e-4)
    torch.testing.assert_close(model[0].weight.full_tensor(), reference.module[0].weight)


def a_graph_replays_collectives_and_messages(rank, size):
    tensor, got = torch.ones(4, device=DEVICE), torch.zeros(4, device=DEVICE)

    def step():
        dist.all_reduce(tensor.add_(1), ReduceOp.AVG)
        for work in [dist.isend(tensor, (rank + 1) % size), dist.irecv(got, (rank - 1) % size)]:
            work.wait()
        dist.all_reduce(got, async_op=True).wait()

    step()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        step()
    for _ in range(5):
        graph.replay()
    assert got.tolist() == [7 * size] * 4


def a_timeout_names_the_absent_rank(rank, _size):
    group = dist.new_group(timeout=datetime.timedelta(seconds=30))
    dist.all_reduce(tensor := torch.ones(1, device=DEVICE), group=group)
    if rank == 0:
        options = dist.AllreduceOptions()
        options.timeout = datetime.timedelta(seconds=0.3)
        with pytest.raises(dist.DistBackendError, match="has not been called by rank 1"):
            group.allreduce([tensor], options).wait()
            tensor.item()
        with pytest.raises(dist.DistBackendError, match="has not ended after"):
            dist.irecv(torch.ones(1), 1, tag=4).wait(datetime.timedelta(seconds=0.1))
    dist.barrier()


def no_call_after_a_timeout_is_paired_with_an_earlier_one(rank, _size):
    patience = datetime.timedelta(seconds=0.5)
    for_sums, for_messages = dist.new_group(), dist.new_group()
    options = dist.AllreduceOptions()
    options.timeout = patience
    if rank == 0:
        for_messages._ranks.timeout = patience.total_seconds()
        with pytest.raises(dist.DistBackendError, match="has not been called by rank 1"):
            for_sums.allreduce([torch.ones(1)], options).wait()
        with pytest.raises(dist.DistBackendError, match="no send matches"):
            dist.recv(torch.ones(1), 1, group=for_messages)
    dist.barrier()
    with pytest.raises(dist.DistBackendError, match="aborted"):
        dist.all_reduce(torch.ones(1), group=for_sums)
    if rank == 0:
        with pytest.raises(dist.DistBackendError, match="earlier message has timed out"):
            dist.recv(torch.ones(1), 1, group=for_messages)
    dist.barrier()


def receives_from_any_rank_match_in_their_order(rank, size):
    for _ in range(5):
        numbers = torch.zeros(size - 1, dtype=torch.int64)
        works = [dist.irecv(number) for number in numbers] if rank == 0 else []
        for sender in range(1, size):
            if rank == sender:
                dist.send(torch.tensor(rank), 0)
            while rank == 0 and sum(work.is_completed() for work in reversed(works)) < sender:
                pass
            dist.barrier()
        assert rank != 0 or numbers.tolist() == list(range(1, size))


def a_receive_that_waits_for_a_slot_holds_up_no_receive_from_any_rank(rank, _size):
    first, numbers = torch.tensor(9 * rank), torch.arange(600) * rank
    if rank == 0:
        works = [dist.irecv(first, tag=9)] + [dist.irecv(number, 1) for number in numbers]
    else:
        time.sleep(1)
        dist.send(first, 0, tag=9)
        works = [dist.isend(number, 0) for number in numbers]
    for work in works:
        work.wait()
    assert (first.item(), numbers.tolist()) == (9, list(range(600)))


def a_barrier_completes_the_earlier_collectives(rank, size):
    # This keeps the thread that completes asynchronous calls busy, unless the call has ended.
    done = threading.Event()
    time.sleep(0.2 * rank)
    future = dist.all_reduce(torch.ones(1), async_op=True).get_future()
    future.then(lambda _: threading.current_thread() is threading.main_thread() or done.wait(30))
    parts = [torch.zeros(1) for _ in range(size)]
    dist.all_gather(parts, torch.tensor([rank + 1.0]), async_op=True)
    dist.barrier()
    gathered = torch.cat(parts).tolist()
    done.set()
    assert gathered == list(range(1, size + 1))


def a_death_in_training_is_an_exception_before_any_step(rank, _size):
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1).to(DEVICE))
    steps = 0
    with pytest.raises(RuntimeError, match="rank 1 has died"):
        for step in itertools.count():
            loss = model(torch.ones(2, device=DEVICE)).sum()
            if (rank, step) == (1, 3):
                time.sleep(0.2)
                os.kill(os.getpid(), signal.SIGKILL)
            loss.backward()
            model.module.bias.grad.item()
            steps += 1
    assert steps == 3


def ranks_that_disagree_are_told_so(rank, _size):
    with pytest.raises(
        dist.DistBackendError, match=r"rank 0 called an all-reduce of 1 float32.* 2 float32"
    ):
        dist.all_reduce(tensor := torch.ones(rank + 1, device=DEVICE))
        tensor.tolist()
    # The stream still serves other groups.
    dist.all_reduce(tensor := torch.ones(1, device=DEVICE), group=dist.new_group())
    assert tensor.item() == 2


def ranks_that_mix_cpu_and_gpu_tensors_are_told_so(rank, _size):
    for earlier_calls in range(2):
        group = dist.new_group()
        for _ in range(earlier_calls):
            dist.all_reduce(torch.ones(1, device="cuda"), group=group)
        rival = f"rank {1 - rank} called one with {('GPU', 'CPU')[rank]} tensors"
        with pytest.raises(dist.DistBackendError, match=rival):
            dist.broadcast(tensor := torch.ones(1, device=("cpu", "cuda")[rank]), 0, group)
            tensor.tolist()
    dist.all_reduce(tensor := torch.ones(1, device="cuda"))
    assert tensor.item() == 2


def a_rank_on_the_cpu_hears_of_one_on_a_gpu(rank, _size):
    """Rank 1 only takes the turn of a GPU collective, so that this runs without a GPU."""
    turns._PATIENCE = 0.1
    group = dist.new_group()
    dist.all_reduce(torch.ones(1), group=group)
    if rank == 0:
        with pytest.raises(dist.DistBackendError, match="rank 1 called one with GPU tensors"):
            dist.all_reduce(torch.ones(1), group=group)
    else:
        turn = group._ranks.turns.take(on_gpu=True)
        with pytest.raises(peermap.Error, match="rank 0 called one with CPU tensors"):
            for _ in range(600):
                time.sleep(0.1)
                turn.check()
    dist.barrier()


def a_death_before_the_first_call_ends_the_wait(rank, _size):
    if rank == 1:
        time.sleep(0.3)
        os.kill(os.getpid(), signal.SIGKILL)
    for call in (dist.all_reduce, lambda tensor: dist.recv(tensor, 1)):
        with pytest.raises(dist.DistBackendError, match="has died"):
            call(torch.ones(1, device=DEVICE))


def a_death_fails_a_graph_of_messages(rank, _size):
    tensor = torch.ones(1, device=DEVICE)
    move = dist.recv if rank == 0 else dist.send
    move(tensor, 1 - rank)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        move(tensor, 1 - rank)
    dist.barrier()
    if rank == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    with pytest.raises(dist.DistBackendError, match="a rank was lost"):
        graph.replay()
        tensor.item()


def what_frameworks_do_beyond_the_plain_calls(rank, size):
    import torch.distributed._functional_collectives as functional
    from torch.distributed import checkpoint
    from torch.distributed.algorithms.ddp_comm_hooks import powerSGD_hook

    class Tagged(torch.Tensor):
        @classmethod
        def __torch_function__(cls, *arguments, **options):
            return super().__torch_function__(*arguments, **options)

    ones = torch.ones(2, device=DEVICE)
    dist.all_reduce(pending := functional.all_reduce(ones, "sum", dist.group.WORLD))
    dist.all_reduce(tagged := ones.clone().as_subclass(Tagged))
    assert (pending.tolist(), tagged.tolist()) == ([size * size] * 2, [size] * 2)

    # This hook waits for collectives inside a future's callback.
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(16, 16).to(DEVICE))
    state = powerSGD_hook.PowerSGDState(None, start_powerSGD_iter=2)
    model.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
    for _ in range(4):
        model.zero_grad()
        model(torch.full([16], float(rank), device=DEVICE)).sum().backward()
    torch.testing.assert_close(model.module.weight.grad.cpu(), torch.full([16, 16], 0.5))

    with tempfile.TemporaryDirectory() as folder:
        dist.broadcast_object_list(shared := [folder])
        checkpoint.async_save({"ones": ones}, checkpoint_id=shared[0]).result()
        checkpoint.load(loaded := {"ones": ones * 0}, checkpoint_id=shared[0])
        dist.barrier()
    assert loaded["ones"].tolist() == [1, 1]


def more_unawaited_messages_than_a_channel_has_slots(rank, _size):
    numbers = torch.arange(600) * (rank == 0)
    if rank == 0:
        for work in [dist.isend(number, 1, tag=tag) for tag, number in enumerate(numbers)]:
            work.wait()
        return
    time.sleep(0.5)
    threads = threading.active_count()
    for tag, number in enumerate(numbers):
        dist.recv(number, tag=tag)
    assert numbers.tolist() == list(range(600))
    assert threading.active_count() < threads + 100
