"""A receiver sees the sender's writes, or learns that they will never come."""

import threading
from concurrent.futures import ThreadPoolExecutor, wait
from types import SimpleNamespace

import pytest
from arrays import Interfaced
from peers import here, keep
from support import (
    DEVICE,
    PATIENCE,
    Gate,
    copy,
    eventually,
    filled,
    loans_of,
    needs_gpu,
    read,
    refused,
)

import peermap
from peermap import _native


def share_behind_a_gate():
    here.stream = peermap.Stream(DEVICE)
    here.buffers = filled(here.client, b"old!"), filled(here.client, b"new!")
    here.gate = Gate(here.client, here.stream)
    here.stream.copy(*here.buffers)
    return here.client.share(here.buffers[0], stream=here.stream)


def test_a_receiver_sees_the_work_that_was_queued_before_the_send(client, peer):
    envelope = peer(share_behind_a_gate)
    if DEVICE == "host":
        with refused("TIMEOUT", "sender's work"):
            client.receive(envelope, timeout=0.05)
    opener = threading.Timer(0.2, lambda: peer(lambda: here.gate.open()))
    opener.start()
    assert read(client.receive(envelope)) == b"new!"
    opener.join()


class Unordered:
    """An array that, as PyTorch's do, says nothing of the stream that was made to wait for it."""

    def __init__(self, tensor):
        self.tensor = tensor
        self.__cuda_array_interface__ = {
            "version": 3,
            "data": (tensor.address, False),
            "shape": tensor.shape,
            "typestr": "|u1",
        }


@needs_gpu
@pytest.mark.parametrize("how", ["untouched", "named stream", "used on another stream"])
def test_sending_on_waits_for_the_first_senders_work(client, spawn, how):
    producer, last = spawn(), spawn()
    streams = peermap.Stream(DEVICE), peermap.Stream(DEVICE)
    tensor = client.receive(producer(share_behind_a_gate))
    if how == "used on another stream":
        tensor.record_stream(streams[0])
        tensor = Unordered(tensor)
    stream = None if how == "untouched" else streams[1]
    with refused("TIMEOUT", "has not ended"):
        client.share(tensor, stream=stream, timeout=0.2)
    assert [loan["untaken"] for loan in loans_of(producer.pid)] == [0]
    producer(lambda: here.gate.open())
    forwarded = client.share(tensor, stream=stream)
    assert last(lambda: read(here.client.receive(forwarded))) == b"new!"


def test_sending_on_waits_for_the_forwarders_own_work(client, spawn):
    producer, stream = spawn(), peermap.Stream(DEVICE)
    tensor = client.receive(producer(lambda: here.client.share(filled(here.client, b"old!"))))
    news, gate = filled(client, b"new!"), Gate(client, stream)
    stream.copy(tensor, news)
    with refused("TIMEOUT", "has not ended"):
        client.share(tensor, timeout=0.2)
    gate.open()
    forwarded = client.share(tensor)
    assert producer(lambda: read(here.client.receive(forwarded))) == b"new!"


@needs_gpu
def test_a_sender_that_dies_before_writing_holds_nobody_up(client, spawn):
    doomed, healthy = spawn(), spawn()
    stream = peermap.Stream(DEVICE)
    late = client.receive(healthy(share_behind_a_gate))
    tensor = client.receive(doomed(share_behind_a_gate))
    tensor.record_stream(stream)
    doomed.kill()
    with refused("PEER_LOST", "sender's work"):
        tensor.synchronize(PATIENCE)
    done = threading.Event()
    stream.notify(done.set)
    assert done.wait(PATIENCE)
    with refused("PEER_LOST", "can be used again"):
        late.record_stream(stream)
    late.record_stream(stream)
    healthy(lambda: here.gate.open())
    assert read(late) == b"new!"


@needs_gpu
def test_a_frameworks_stream_goes_on_without_a_tensor_only_behind_an_exception(client, spawn):
    doomed, own = spawn(), peermap.Stream(DEVICE)
    tensor, released = client.receive(doomed(share_behind_a_gate)), threading.Event()
    # A bare handle is a framework's, whose own synchronising reports nothing.
    tensor.record_stream(own.native)
    own.notify(released.set)
    with refused("PEER_LOST", f"PID {doomed.pid}.* before writing"):
        doomed.kill()
        released.wait(PATIENCE)
    assert released.wait(PATIENCE)
    assert read(client.receive(client.share(filled(client, b"next"), stream=own.native))) == b"next"


@needs_gpu
def test_a_streams_bare_handle_keeps_the_stream_for_a_tensor_that_used_it(client, peer):
    envelope = peer(lambda: here.client.share(filled(here.client, b"data")))
    tensor, stream = client.receive(envelope), peermap.Stream(DEVICE)
    tensor.record_stream(stream.native)
    del stream, tensor
    assert peer(lambda: eventually(lambda: not here.client.outstanding()))


# PyTorch never destroys the streams that it makes current.
_side_streams = []


def switch_to(handle, *, external=False):
    """Calls the wrapper of PyTorch's switch, with a stand-in for PyTorch."""
    torch = SimpleNamespace(
        _cuda_getDevice=lambda: 0,
        _cuda_getCurrentRawStream=lambda gpu: handle,
        _cuda_getCurrentStream=lambda gpu: (handle if external else 3, gpu, 1),
    )
    _native.noting_the_stream(lambda: None, torch)()


@needs_gpu
@pytest.mark.parametrize(
    ("current", "is_awaited"),
    [("before", False), ("meanwhile", True), ("on another thread", True), ("as external", False)],
)
def test_a_dropped_tensor_waits_for_the_streams_that_were_current_in_its_life(
    client, peer, current, is_awaited
):
    envelope = peer(lambda: here.client.share(filled(here.client, b"data")))
    main, side = peermap.Stream(DEVICE), peermap.Stream(DEVICE)
    _side_streams.append(side)

    def visit():
        switch_to(side.native, external=current == "as external")
        switch_to(0)

    with ThreadPoolExecutor(1) as other:
        if current == "before":
            visit()
        if current == "on another thread":
            other.submit(switch_to, side.native).result()
        tensor = client.receive(envelope)
        tensor.record_stream(main)
        gate = Gate(client, side)
        if current in ("meanwhile", "as external"):
            visit()
        del tensor
        other.submit(switch_to, 0)
    if is_awaited:
        with refused("TIMEOUT"):
            peer(lambda: here.client.wait_returned(envelope, 0.3))
        gate.open()
    peer(lambda: here.client.wait_returned(envelope, PATIENCE))
    if not is_awaited:
        gate.open()


@needs_gpu
def test_no_marker_is_enqueued_while_a_capture_begins(client, peer):
    envelope = peer(lambda: here.client.share(filled(here.client, b"data")))
    tensors = [client.receive(envelope)]
    tensors[0].record_stream(peermap.Stream(DEVICE))

    def begin_capture():
        tensors.clear()
        with refused("TIMEOUT"):
            peer(lambda: here.client.wait_returned(envelope, 0.3))

    _native.without_markers(begin_capture)()
    peer(lambda: here.client.wait_returned(envelope, PATIENCE))


@needs_gpu
def test_that_exception_is_not_lost_in_a_finalizer(client, spawn):
    class Killer:
        def __del__(self):
            doomed.kill()
            released.wait(PATIENCE)

    doomed, own = spawn(), peermap.Stream(DEVICE)
    tensor, released = client.receive(doomed(share_behind_a_gate)), threading.Event()
    tensor.record_stream(own.native)
    own.notify(released.set)
    with refused("PEER_LOST", f"PID {doomed.pid}"):
        Killer()
        released.wait(PATIENCE)


@needs_gpu
def test_another_thread_waits_for_the_write_and_gets_the_exception_itself(client, spawn):
    doomed, own = spawn(), peermap.Stream(DEVICE)
    tensor = client.receive(doomed(share_behind_a_gate))
    with ThreadPoolExecutor(1) as pool:
        taken = pool.submit(tensor.record_stream, own.native)
        assert not wait([taken], 0.1).done
        doomed.kill()
        with refused("PEER_LOST", f"PID {doomed.pid}"):
            taken.result(PATIENCE)


def test_a_sender_finishes_its_writes_and_leaves_what_is_unreceived_for_a_time(client, spawn):
    def share():
        here.late = share_behind_a_gate()
        threading.Timer(0.3, here.gate.open).start()
        big = here.client.alloc(4 << 20, DEVICE, **({"kind": "legacy"} if DEVICE != "host" else {}))
        copy(big[:4], b"four", DEVICE)
        return here.late, here.client.share(big, opens=2), here.client.share(big, take_within=2)

    def left():
        return [name for name in client.list_names() if name.name.startswith("peermap/")]

    sender, before = spawn(), len(left())
    late, twice, lapsing = sender(share)
    assert sender.exit() == 0
    assert len(left()) == before + 3
    assert read(client.receive(late)) == b"new!"
    with refused("STALE", f"PID {sender.pid}"):
        client.receive(late)
    assert [read(client.receive(twice))[:4] for _ in range(2)] == [b"four"] * 2
    eventually(lambda: len(left()) == before + 1)
    with refused("STALE"):
        client.receive(lapsing)
    assert all(0 < name.time_to_live <= 30 for name in left())


@needs_gpu
def test_both_the_arrays_own_stream_and_the_named_one_are_waited_for(client, peer):
    own, named = peermap.Stream(DEVICE), peermap.Stream(DEVICE)
    buffer, news = filled(client, b"old!"), filled(client, b"new!")
    array = Interfaced(buffer.tensor(4, "uint8"), stream=own.native)
    gate = Gate(client, own)
    own.copy((buffer.address, 4), news)
    envelope = client.share(array, stream=named)
    peer(lambda: keep(tensor=here.client.receive(envelope)))
    with refused("TIMEOUT", "has not ended"):
        peer(lambda: here.tensor.synchronize(0.1))
    gate.open()
    assert peer(lambda: read(here.tensor)) == b"new!"
