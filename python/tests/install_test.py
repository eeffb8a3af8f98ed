"""peermap.torch.install(). Without a GPU, tensors in shareable host memory stand in for CUDA's."""

import io
import os
import pickle
import pickletools
import signal
import subprocess
import threading
import time
import weakref
from collections import OrderedDict
from multiprocessing.reduction import ForkingPickler
from queue import Empty
from types import SimpleNamespace

import pytest
from peers import context, here, keep
from support import (
    PATIENCE,
    REAL_GPU,
    Gate,
    daemon,
    eventually,
    loans_of,
    need,
    needs_real_gpu,
    refused,
    run_script,
    start_script,
)

torch = need("torch")

from tensors import LONG_SLEEP, assortment, describe, dumps, place  # noqa: E402

import peermap.torch  # noqa: E402

pytestmark = pytest.mark.usefixtures("sender")


def test_a_queue_carries_every_sort_of_tensor(sender, spawn):
    queue, tensors = context.Queue(), assortment()
    peer = spawn(queue=queue)
    queue.put(tensors)
    peer(lambda: keep(tensors=here.queue.get(timeout=PATIENCE)))
    described = peer(lambda: {name: describe(one) for name, one in here.tensors.items()})
    assert described == {name: describe(one) for name, one in tensors.items()}
    assert sender.outstanding()
    peer(lambda: keep(tensors=None))
    eventually(lambda: not sender.outstanding())


def test_tensors_that_share_a_storage_do_so_across_messages(sender, spawn):
    near, far = context.Pipe()
    base = place(torch.zeros(6))
    peer = spawn(pipe=far, head=base[:4])
    near.send(base[2:])
    peer(lambda: keep(tail=here.pipe.recv()))
    assert peer(lambda: here.head.untyped_storage() is here.tail.untyped_storage())
    assert peer(lambda: (here.head.add_(1), here.tail.tolist())[1]) == [1, 1, 0, 0]
    assert base.tolist() == [1, 1, 1, 1, 0, 0]
    peer(lambda: keep(head=None))
    assert sender.outstanding()
    peer(lambda: keep(tail=None))
    eventually(lambda: not sender.outstanding())


def test_what_a_killed_consumer_held_comes_back(peer):
    message = dumps(place(torch.ones(1 << 20)))
    peer(lambda: keep(tensor=pickle.loads(message)))
    assert peer(lambda: here.tensor.sum().item()) == 1 << 20
    with refused("TIMEOUT", "1 of the tensors .* still in transit or held"):
        peermap.torch.reclaim(timeout=0.05)
    peer.kill()
    peermap.torch.reclaim()


def test_after_a_reclaim_nobody_maps_what_was_freed_but_live_tensors_stay_warm(peer):
    live, freed = (place(torch.ones(16 << 20)) for _ in range(2))
    messages = dumps(live), dumps(freed)
    assert peer(lambda: [pickle.loads(one)[0].item() for one in messages]) == [1, 1]
    eventually(lambda: not peermap.torch.default_client().outstanding())
    eventually(lambda: peer(lambda: here.client.stats().idle_bytes) >= 128 << 20)
    before = peer(lambda: here.client.stats())
    del freed
    peermap.torch.reclaim()
    message = dumps(live)
    assert peer(lambda: here.client.stats().idle_bytes) <= before.idle_bytes - (64 << 20)
    assert peer(lambda: (pickle.loads(message), here.client.stats().imports)[1]) == before.imports


def test_a_message_loads_again_until_nobody_keeps_its_tensor(sender, spawn):
    first, second = spawn(), spawn()
    tensor = place(torch.arange(4))
    message = dumps(tensor)
    for _ in range(20):
        assert first(lambda: pickle.loads(message).tolist()) == [0, 1, 2, 3]
    eventually(lambda: not sender.outstanding())
    first(lambda: keep(tensor=pickle.loads(message)))
    del tensor
    others = [place(torch.zeros(4, dtype=torch.int64)) for _ in range(4)]
    assert first(lambda: here.tensor.tolist()) == [0, 1, 2, 3]
    with refused("STALE", f"PID {os.getpid()}"):
        second(lambda: pickle.loads(message))
    with refused("TIMEOUT"):
        peermap.torch.reclaim(timeout=0.05)
    first(lambda: keep(tensor=None))
    del others
    peermap.torch.reclaim()


def test_every_message_needs_one_function_and_init_reductions_changes_nothing(sender):
    class Restricted(pickle.Unpickler):
        def find_class(self, module, name):
            named.add(f"{module}.{name}")
            return super().find_class(module, name)

    torch.multiprocessing.reductions.init_reductions()
    tensors, named = [place(torch.tensor(n)) for n in range(8)], set()
    for message in (tensors[0], tensors, OrderedDict(enumerate(tensors)), (torch.ones(2), tensors)):
        assert repr(Restricted(io.BytesIO(dumps(message))).load()) == repr(message)
    assert {name for name in named if "peermap" in name} == {"peermap.torch.rebuild_tensor"}
    assert not [name for name in named if "cuda" in name]


def test_a_message_that_cannot_be_pickled_lends_nothing(sender):
    tensors = [place(torch.ones(2)) for _ in range(3)]
    for message in ([tensors[0], lambda: 0], [tensors, torch.ones(1), lambda: 0]):
        with pytest.raises((pickle.PicklingError, AttributeError)):
            dumps(message)
        assert sender.outstanding() == []


def test_what_was_put_before_a_senders_death_was_known_is_not_sent(capfd):
    class Slow:
        def __reduce__(self):
            known.wait(PATIENCE)
            return int, ()

    queue, known = context.Queue(), threading.Event()
    for message in (Slow(), place(torch.zeros(2)), "no tensor"):
        queue.put(message)
    peermap._unwritten.note()
    known.set()
    queue.put(place(torch.ones(2)))
    received = [queue.get(timeout=PATIENCE) for _ in range(3)]
    assert (received[:2], received[2].tolist()) == ([0, "no tensor"], [1, 1])
    assert "the message is not sent" in capfd.readouterr().err


@pytest.mark.parametrize("alone", [True, False])
def test_a_senders_death_during_the_pickling_fails_it(sender, monkeypatch, alone):
    share = peermap.torch._pickling.sender.share

    def share_and_hear_of_a_death(tensors):
        peermap._unwritten.note()
        return share(tensors)

    monkeypatch.setattr(peermap.torch._pickling.sender, "share", share_and_hear_of_a_death)
    tensor = place(torch.ones(2))
    with pytest.raises(peermap.Error, match="the message is not sent"):
        ForkingPickler.dumps(tensor if alone else [tensor])
    assert sender.outstanding() == []


def test_the_wait_for_a_senders_write_does_not_count_against_the_daemon(peer, monkeypatch):
    def share():
        keep(stream=peermap.Stream("host"), buffer=here.client.alloc(4, "host"))
        keep(gate=Gate(here.client, here.stream))
        threading.Timer(3, here.gate.open).start()
        return here.client.share(here.buffer, stream=here.stream)

    monkeypatch.setattr(peermap.torch._pickling, "DEFAULT_TIMEOUT", 2)
    assert peermap.torch.rebuild_tensor(peer(share)).tolist() == [0] * 4


def test_a_sender_that_is_held_up_does_not_blame_the_daemon(folder):
    """A signal handler stands for a busy driver. The daemon is awaited for under a second."""
    socket = f"{folder}/own.sock"
    with daemon(socket) as process:
        script = f"""
            import os, signal, threading, time, torch, peermap.torch
            from install_test import dumps, place
            def hold_up(*_):
                time.sleep(2.5)
                threading.Timer(0.2, os.kill, [{process.pid}, signal.SIGCONT]).start()
            peermap.torch.install()
            peermap.torch._sender._PATIENCE = 2.0
            tensor = place(torch.ones(2))
            peermap.torch.default_client().list_names()
            signal.signal(signal.SIGALRM, hold_up)
            os.kill({process.pid}, signal.SIGSTOP)
            signal.setitimer(signal.ITIMER_REAL, 0.5)
            started = time.monotonic()
            print(b"peermap.torch" in dumps(tensor), time.monotonic() - started > 2, flush=True)
            os._exit(0)
        """
        try:
            assert run_script(script, {**os.environ, "PEERMAP_SOCKET": socket}) == "True True\n"
        finally:
            process.send_signal(signal.SIGCONT)


def test_without_a_daemon_pytorch_sends(folder):
    script = """
        import logging, sys, torch, peermap.torch
        from install_test import dumps
        logging.basicConfig(stream=sys.stdout, format="%(message).34s")
        peermap.torch.install()
        tensor = torch.ones(2, device="cuda") if torch.cuda.is_available() else torch.from_dlpack(
            peermap.Memory(peermap._native.alloc(2, "host", None)))
        messages = [dumps(one) for one in (tensor, [tensor, tensor[1:]])]
        print([b"peermap.torch" in message for message in messages], flush=True)
        import os; os._exit(0)
    """
    output = run_script(script, {**os.environ, "PEERMAP_SOCKET": f"{folder}/none.sock"})
    assert output == "peermap leaves a tensor to PyTorch\n[False, False]\n"


@pytest.mark.skipif(REAL_GPU, reason="is for the host backend")
def test_the_wrapped_switch_of_streams_survives_torch_compile():
    run_script(
        """
        import torch._dynamo

        # Like the switch, this setter has no result, and Dynamo puts it into its graphs.
        torch.compile(torch.sin, backend="eager")(torch.ones(1))
        torch._C._cuda_setStream, states = torch._C._set_warnAlways, []
        import peermap.torch

        torch._C._cuda_getDevice, torch._C._cuda_getCurrentRawStream = int, abs
        torch._C._cuda_getCurrentStream = {0: (0, 0, 1)}.get
        switch = torch._C._cuda_setStream
        assert switch is not torch._C._set_warnAlways

        @torch.compile(backend="aot_eager")
        def step(x):
            for on in (True, False):
                torch._dynamo.graph_break()
                switch(on)
                states.append(torch._C._get_warnAlways())
            return x + 1

        for _ in range(3):
            step(torch.ones(1))
        assert states == [True, False] * 3, states
        """
    )


def test_a_storage_that_is_sent_again_and_again_keeps_two_loans(sender, peer):
    base = place(torch.arange(50))
    messages = [dumps(row) for row in base]
    envelopes = sender.outstanding()
    peer(lambda: keep(rows=[pickle.loads(message) for message in messages]))
    eventually(lambda: sender.outstanding() == [envelopes[0], envelopes[-1]])
    peer(lambda: keep(rows=None))
    eventually(lambda: not sender.outstanding())


def test_sending_again_does_not_reopen(peer):
    frame = place(torch.zeros(1 << 20))

    def send():
        message = dumps(frame)
        peer(lambda: pickle.loads(message).sum().item())
        return peer(lambda: (here.client.stats().imports, here.client.stats().round_trips))

    assert send() == send() == send()


def test_a_state_dict_takes_one_round_trip_on_each_side(sender, peer):
    state = OrderedDict((f"layer{n}", place(torch.full([6 << 20], float(n)))) for n in range(5))
    state.update(tied=state["layer0"], step=7, itself=state)
    state._metadata = {"": {"version": 1}}
    first = dumps(place(torch.zeros(1)))
    peer(lambda: pickle.loads(first).item())
    before = sender.stats().round_trips, peer(lambda: here.client.stats().round_trips)
    message = dumps(state)
    peer(lambda: keep(state=pickle.loads(message)))
    after = sender.stats().round_trips, peer(lambda: here.client.stats().round_trips)
    assert (after[0] - before[0], after[1] - before[1]) == (1, 1)
    assert peer(lambda: (type(here.state), list(here.state), here.state._metadata)) == (
        OrderedDict,
        list(state),
        state._metadata,
    )
    assert peer(lambda: here.state["itself"]["tied"] is here.state["layer0"])
    assert peer(lambda: here.state["layer4"][-1].item()) == 4
    state.clear()


@pytest.mark.parametrize(
    "arrange",
    [
        list,
        lambda tensors: dict(enumerate(tensors)),
        lambda tensors: ("step", {"layers": [(one, None) for one in tensors]}),
    ],
    ids=["list", "dict", "nested"],
)
def test_plain_containers_take_one_round_trip_on_each_side(sender, peer, arrange):
    tensors = [place(torch.full([6 << 20], float(n))) for n in range(6)]
    first = dumps(place(torch.zeros(1)))
    peer(lambda: pickle.loads(first).item())
    before = sender.stats().round_trips, peer(lambda: here.client.stats().round_trips)
    message = dumps(arrange(tensors))
    peer(lambda: keep(value=pickle.loads(message)))
    after = sender.stats().round_trips, peer(lambda: here.client.stats().round_trips)
    assert (after[0] - before[0], after[1] - before[1]) == (1, 1)
    assert peer(lambda: repr(here.value)) == repr(arrange(tensors))


def test_a_list_may_hold_itself_and_is_not_kept_by_its_send():
    class Marker:
        def __reduce__(self):
            return int, ()

    for tensors in ([], [place(torch.tensor(n)) for n in range(6)]):
        looped = [Marker(), *tensors, *tensors]
        looped.append(looped)
        marker, received = weakref.ref(looped[0]), pickle.loads(dumps(looped))
        assert received.pop() is received
        assert [int(one) for one in received] == [0, *range(len(tensors)), *range(len(tensors))]
        looped.pop()
        del looped
        assert marker() is None


def test_an_unreceived_tensor_shows_in_the_dump_and_can_be_withdrawn(sender, peer):
    message = dumps(place(torch.zeros(1000)))
    assert [(loan["size"], loan["untaken"]) for loan in loans_of(os.getpid())] == [(4000, 1)]
    for envelope in sender.outstanding():
        sender.withdraw(envelope)
    assert (sender.outstanding(), loans_of(os.getpid())) == ([], [])
    with refused("STALE"):
        peer(lambda: pickle.loads(message))
    peermap.torch.install(take_within=0.05)
    dumps(place(torch.zeros(1)))
    eventually(lambda: not sender.outstanding())


def test_pytorchs_own_refusals_and_warnings_stay():
    leaf = place(torch.ones(2)).requires_grad_()
    with pytest.raises(RuntimeError, match="non-leaf"):
        dumps(leaf * 2)
    leaf.register_hook(lambda gradient: gradient)
    with pytest.warns(UserWarning, match="backward hook"):
        dumps(leaf)


def test_uninstall_gives_sending_back(sender):
    peermap.torch.uninstall()
    assert b"peermap" not in dumps([torch.ones(1) for _ in range(6)])
    assert "dump" not in vars(ForkingPickler)
    assert ForkingPickler.dumps.__module__ == "multiprocessing.reduction"
    assert sender.outstanding() == []


@pytest.mark.parametrize(
    "kinds", [[torch.Tensor], torch._storage_classes], ids=["tensor", "storage"]
)
def test_the_program_may_remove_pytorchs_reducers(monkeypatch, kinds):
    for kind in kinds:
        monkeypatch.delitem(ForkingPickler._extra_reducers, kind)
    assert pickle.loads(dumps("hello")) == "hello"
    # Without its reducer for tensors, PyTorch itself refuses those on a GPU.
    tensor = torch.ones(2) if torch.Tensor in kinds and REAL_GPU else place(torch.ones(2))
    first, second, label = pickle.loads(dumps([tensor] * 2 + [torch.tensor(3)]))
    assert (first.tolist(), second is first, label.item()) == ([1, 1], True, 3)


def test_the_programs_own_reducer_is_used(monkeypatch):
    reducers = ForkingPickler._extra_reducers
    monkeypatch.setitem(reducers, torch.Tensor, lambda one: (torch.tensor, (one.tolist(),)))
    tensors = [torch.nn.Parameter(place(torch.ones(1))), place(torch.ones(1)), place(torch.ones(1))]
    received = pickle.loads(dumps(tensors))
    for tensor in tensors:
        tensor.data.fill_(2)
    assert [one.item() for one in received] == [2, 1, 1]
    assert b"peermap" not in dumps(tensors[1])


@pytest.mark.parametrize("protocol", [None, 2, 5])
@pytest.mark.parametrize("kind", [torch.Tensor.detach, torch.nn.Parameter])
def test_a_message_that_is_only_a_tensor_is_an_ordinary_pickle(kind, protocol):
    tensor = kind(place(torch.ones(2)))
    message = ForkingPickler.dumps(tensor, protocol)
    newest = max(opcode.proto for opcode, *_ in pickletools.genops(bytes(message)))
    # Only the pickle that needs no pickler is of protocol 3.
    assert newest == 3 if protocol is None else newest <= protocol
    received = pickle.loads(message)
    tensor.data.fill_(2)
    assert (type(received), received.tolist()) == (type(tensor), [2, 2])


def test_a_pickle_that_fails_leaves_an_earlier_one_of_the_tensor_alone(peer):
    tensor = place(torch.ones(2))
    message = dumps(tensor)
    with pytest.raises((pickle.PicklingError, AttributeError)):
        dumps((tensor, lambda: 0))
    assert [peer(lambda: pickle.loads(message).tolist()) for _ in range(3)] == [[1, 1]] * 3


def test_a_queue_waits_for_a_side_stream_only_before_a_tensor_that_peermap_sends(monkeypatch):
    finished, queue = threading.Event(), context.Queue()
    event = SimpleNamespace(query=finished.is_set, synchronize=finished.wait)
    monkeypatch.setattr(peermap.torch._queues, "_mark_side_streams", lambda: [event])
    try:
        queue.put([torch.tensor(7)])
        assert queue.get(timeout=PATIENCE)[0].item() == 7
        queue.put([torch.tensor(7), place(torch.ones(1))])
        with pytest.raises(Empty):
            queue.get(timeout=0.2)
    finally:
        finished.set()
    assert [one.item() for one in queue.get(timeout=PATIENCE)] == [7, 1]


def _send_and_serve_on_a_thread(pipe):
    def serve():
        pipe.recv()
        pipe.send(len(peermap.torch.default_client().outstanding()))

    pipe.send(place(torch.ones(1)))
    threading.Thread(target=serve).start()


def test_a_child_has_not_ended_while_its_threads_run():
    near, far = context.Pipe()
    child = context.Process(target=_send_and_serve_on_a_thread, args=(far,))
    child.start()
    assert near.poll(PATIENCE)
    time.sleep(1)
    message = near.recv_bytes()
    near.send(None)
    assert near.recv() == 1
    child.join()
    assert pickle.loads(message).item() == 1


def test_reduce_tensor_replaces_pytorchs(peer):
    rebuild, arguments = peermap.torch.reduce_tensor(place(torch.arange(3)))
    assert peer(lambda: rebuild(*arguments, device=0 if REAL_GPU else None).tolist()) == [0, 1, 2]


def test_expandable_segments_cross_unprivileged_containers():
    container = ["unshare", "-Urpmin", "--kill-child", "--mount-proc"]
    if subprocess.run([*container, "true"], check=False).returncode != 0:
        pytest.skip("this user cannot make namespaces")
    script = """
        import os, pickle, torch, peermap.torch
        from install_test import dumps, place
        peermap.torch.install()
        own = place(torch.full([12 << 20], float(input())))
        print(dumps(own).hex(), flush=True)
        print(os.getpid(), pickle.loads(bytes.fromhex(input())).max().item(), flush=True)
        input()
    """

    def exchange(lines):
        for rank, line in zip(ranks, lines, strict=True):
            rank.stdin.write(line)
            rank.stdin.flush()
        return [rank.stdout.readline() or pytest.fail(rank.stderr.read()) for rank in ranks]

    variables = {**os.environ, "PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}
    # OpenMP takes two processes with one PID and one /dev/shm for two copies of itself.
    variables["KMP_DUPLICATE_LIB_OK"] = "TRUE"
    ranks = [start_script(script, variables, container) for _ in range(2)]
    try:
        assert exchange(exchange(["3\n", "4\n"])[::-1]) == ["1 4.0\n", "1 3.0\n"]
    finally:
        for rank in ranks:
            rank.kill()
            rank.communicate()


@needs_real_gpu
def test_a_queue_keeps_the_order_of_gpu_work_and_of_many_deleted_frames(spawn):
    queue = context.Queue()
    peer = spawn(queue=queue)
    peer.start(lambda: [here.queue.get(timeout=PATIENCE).mean().item() for _ in range(60)])
    for number in range(60):
        frame = torch.empty(6 << 20, device="cuda")
        torch.cuda._sleep(LONG_SLEEP // 100)
        queue.put(frame.fill_(number))
        del frame
    assert peer.finish() == pytest.approx(list(range(60)))
