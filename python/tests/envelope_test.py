"""Sharing tensors, with no framework: loans, and the envelope itself."""

import ctypes
import os
import random
import struct
import threading
import weakref
from array import array as typed_array

import pytest
from arrays import Foreign, Interfaced, describe
from peers import here, keep
from support import (
    DEVICE,
    PATIENCE,
    Gate,
    copy,
    daemon,
    eventually,
    filled,
    loans_of,
    needs_fake_gpu,
    needs_gpu,
    read,
    refused,
)

import peermap


@pytest.mark.parametrize("wrap", [lambda tensor: tensor, Foreign], ids=["own", "dlpack"])
def test_shape_strides_dtype_and_device_travel(client, peer, wrap):
    buffer = filled(client, bytes(range(64)))
    tensors = {
        "matrix": buffer.tensor((2, 3), "bfloat16", offset=4),
        "transposed": buffer.tensor((3, 2), "float8_e4m3fn", strides=(1, 3)),
        "broadcast": buffer.tensor((5, 2), "int32", strides=(0, 1)),
        "scalar": buffer.tensor((), "float64", offset=56),
        "empty": buffer.tensor((0, 7), "bool"),
        "": buffer.tensor(1, "uint8"),
    }
    envelope = client.share_dict({name: wrap(tensor) for name, tensor in tensors.items()})
    peer(lambda: keep(tensors=here.client.receive_dict(envelope)))
    described = peer(lambda: [(name, describe(tensor)) for name, tensor in here.tensors.items()])
    assert described == [(name, describe(tensor)) for name, tensor in tensors.items()]
    assert peer(lambda: read(here.tensors["matrix"])) == bytes(range(4, 16))
    assert peer(lambda: read(here.tensors["scalar"])) == bytes(range(56, 64))


@needs_gpu
def test_the_cuda_array_interface_is_read_and_offered(client, peer):
    tensor = filled(client, bytes(range(16))).tensor((2, 2), "int16", strides=(4, 1))
    envelope = client.share(Interfaced(tensor))

    def look():
        with here.client.receive(envelope) as received:
            fields = received.__cuda_array_interface__
        # It is closed, but a consumer of the interface is still using it.
        row = bytearray(4)
        stream = peermap.Stream(DEVICE)
        stream.copy(row, (fields["data"][0] + 8, 4))
        stream.synchronize()
        return fields["shape"], fields["strides"], fields["typestr"], row, here.client.stats().views

    shape, strides, typestr, row, views = peer(look)
    assert (shape, strides, typestr, row) == ((2, 2), (8, 2), "<i2", bytes(range(8, 12)))
    assert views >= 1
    with refused("UNSUPPORTED", "whole elements"):
        client.share(Interfaced(tensor, strides=(3, 2)))


def test_the_memory_is_kept_in_transit_and_while_held_and_comes_back_unprompted(client, peer):
    buffer = filled(client, b"data")
    token = client.export(buffer)
    envelope = client.share(Foreign(buffer))
    del buffer
    assert client.outstanding() == [envelope]
    peer(lambda: keep(tensor=here.client.receive(envelope)))
    with refused("TIMEOUT"):
        client.wait_returned(envelope, 0.05)
    assert peer(lambda: (read(here.tensor), here.client.open(token).reason)) == (b"data", None)
    peer(lambda: keep(watching=here.client.open(token), tensor=None))
    assert peer(lambda: eventually(lambda: here.watching.reason)) == "withdrawn"
    assert client.outstanding() == []


def test_what_a_killed_receiver_held_comes_back(client, peer):
    envelope = client.share(filled(client, b"data"))
    peer(lambda: keep(tensor=here.client.receive(envelope)))
    peer.kill()
    client.wait_returned(envelope, PATIENCE)
    assert client.outstanding() == []


@needs_gpu
def test_an_envelope_is_not_outstanding_while_its_returned_tensor_is_dropped(client):
    array = Interfaced(filled(client, b"data").tensor((4,), "uint8"))
    seen = []
    weakref.finalize(array, lambda: seen.append(client.outstanding()))
    envelope = client.share(array)
    del array
    client.withdraw(envelope)
    assert eventually(lambda: seen) == [[]]


def test_an_unreceived_tensor_shows_in_the_dump_and_is_withdrawn_alone(client, peer):
    buffer = filled(client, b"leftright")
    left, right = client.share(buffer[:4]), client.share(buffer[4:])
    loans = [(loan["offset"], loan["size"], loan["untaken"]) for loan in loans_of(os.getpid())]
    assert sorted(loans) == [(0, 4, 1), (4, 5, 1)]
    client.withdraw(left)
    client.withdraw(left)
    assert client.outstanding() == [right]
    with refused("STALE"):
        peer(lambda: here.client.receive(left))
    with refused("INVALID_ARGUMENT", "not from this client"):
        peer(lambda: here.client.withdraw(right))
    assert peer(lambda: read(here.client.receive(right))) == b"right"


def test_an_envelope_has_so_many_opens_and_may_lapse(client):
    buffer = filled(client, b"data")
    twice, lapsing = client.share(buffer, opens=2), client.share(buffer, take_within=0)
    assert [read(client.receive(form(twice))) for form in (bytearray, memoryview)] == [b"data"] * 2
    for envelope in (twice, lapsing):
        client.wait_returned(envelope, PATIENCE)
        with refused("STALE"):
            client.receive(envelope)


def test_a_tensor_is_sent_on_by_one_who_then_exits(client, spawn):
    first, second = spawn(), spawn()
    envelope = client.share(filled(client, b"0123456789"))

    def forward():
        tensor = here.client.receive(envelope)
        read(tensor)
        return here.client.share(Foreign(tensor))

    forwarded = first(forward)
    assert first.exit() == 0
    with refused("TIMEOUT"):
        client.wait_returned(envelope, 0.05)
    assert second(lambda: read(here.client.receive(forwarded))) == b"0123456789"
    client.wait_returned(envelope, PATIENCE)


def test_sending_on_takes_a_ticket_though_a_plain_view_is_newer(client, peer):
    data = filled(client, b"0123456789")
    envelope, token = client.share(data), client.export(data)

    def forward():
        with here.client.receive(envelope) as tensor, here.client.open(token):
            return here.client.share(Foreign(tensor))

    forwarded = peer(forward)
    with refused("TIMEOUT"):
        client.wait_returned(envelope, 0.2)
    assert peer(lambda: read(here.client.receive(forwarded))) == b"0123456789"
    client.wait_returned(envelope, PATIENCE)


@pytest.mark.parametrize("withdrawn", [0, 1])
def test_a_foreign_array_is_sent_on_under_any_loan_that_still_can(client, peer, withdrawn):
    data = filled(client, b"data")
    envelopes = [client.share(data), client.share(data)]
    peer(lambda: keep(tensors=[here.client.receive(one) for one in envelopes]))
    client.withdraw(envelopes[withdrawn])
    forwarded = peer(lambda: here.client.share(Foreign(here.tensors[1 - withdrawn])))
    peer(lambda: keep(tensors=None))
    eventually(lambda: client.outstanding() == [envelopes[1 - withdrawn]])
    assert peer(lambda: read(here.client.receive(forwarded))) == b"data"


def test_a_tensor_is_sent_on_to_many_processes_at_once(client, spawn):
    envelope = client.share(filled(client, b"data"))
    forwarded = spawn()(lambda: here.client.share(here.client.receive(envelope), opens=12))
    holders = [spawn() for _ in range(12)]
    for holder in holders:
        holder(lambda: keep(tensor=here.client.receive(forwarded)))
    for holder in holders:
        assert client.outstanding() == [envelope]
        holder.kill()
    client.wait_returned(envelope, PATIENCE)


def test_a_send_that_fails_leaves_no_ticket_out(client, peer):
    peer(lambda: keep(own=here.client.alloc(4, DEVICE)))
    buffer = filled(client, b"leftright")
    left, right = client.share(buffer[:4]), client.share(buffer[4:])
    peer(lambda: keep(halves={"l": here.client.receive(left), "r": here.client.receive(right)}))
    client.withdraw(right)
    with refused("STALE", "'r'"):
        peer(lambda: here.client.share_dict({"own": here.own, **here.halves}, opens=50))
    peer(lambda: keep(halves=None))
    client.wait_returned(left, PATIENCE)
    with refused("UNSUPPORTED", "'plain'.*copy=True"):
        peer(lambda: here.client.share_dict({"own": here.own, "plain": bytearray(4)}))
    with pytest.raises(TypeError, match="'number'"):
        peer(lambda: here.client.share_dict({"own": here.own, "number": 7}))
    assert loans_of(peer.pid) == []


def test_a_copy_is_made_only_when_asked_for(client, peer):
    data = bytearray(b"data")
    envelope = client.share(data, copy=True)
    data[:] = b"gone"
    assert peer(lambda: read(here.client.receive(envelope))) == b"data"


@needs_gpu
def test_memory_that_cannot_be_exported_is_copied_though_it_has_only_the_interface(client):
    driver, address = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    source = filled(client, b"data")
    context = ctypes.c_void_p()
    assert driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    assert driver.cuCtxSetCurrent(context) == 0
    assert driver.cuMemAllocManaged(ctypes.byref(address), ctypes.c_size_t(4), 1) == 0
    copy((address.value, 4), source, DEVICE)
    array = Interfaced(source.tensor(4, "uint8"), data=(address.value, False))
    with refused("UNSUPPORTED", "managed"):
        client.share(array)
    assert read(client.receive(client.share(array, copy=True))) == b"data"
    assert driver.cuMemFree_v2(address) == 0


def test_a_buffer_keeps_its_dtype_and_shape(client):
    table = memoryview(typed_array("f", range(6))).cast("B").cast("f", (2, 3))
    tensor = client.receive(client.share(table, copy=True))
    assert (tensor.dtype, memoryview(tensor).tolist()) == ("float32", table.tolist())
    with refused("UNSUPPORTED", "format"):
        client.share((ctypes.c_int32.__ctype_be__ * 2)(), copy=True)


# A quadratic loop would take several times the test's timeout.
def test_fifty_thousand_envelopes_are_withdrawn_one_by_one(client):
    buffer = filled(client, b"data")
    envelopes = [client.share(buffer) for _ in range(50_000)]
    for envelope in envelopes:
        client.withdraw(envelope)
    assert client.outstanding() == []


def test_a_dead_senders_timeline_is_let_go_of(peer, spawn):
    def share():
        return here.client.share(filled(here.client, b"data"), stream=peermap.Stream(DEVICE))

    sender = spawn()
    envelope = sender(share)
    assert peer(lambda: read(here.client.receive(envelope))) == b"data"
    sender.kill()
    assert peer(lambda: eventually(lambda: here.client.stats().mappings == 0))


def test_sending_again_asks_neither_daemon_nor_driver(client, peer):
    buffer, stream = filled(client, b"data"), peermap.Stream(DEVICE)

    def send():
        envelope = client.share(buffer, stream=stream)
        peer(lambda: here.client.receive(envelope).close())
        stats = client.stats(), peer(lambda: here.client.stats())
        return [(one.round_trips, one.imports) for one in stats]

    assert send() == send() == send()


@pytest.mark.skipif(os.getuid() != 0, reason="only root can become another user")
def test_another_user_needs_to_be_admitted(peer, folder):
    path, nobody = f"{folder}/peermap.sock", 65534
    os.chmod(folder, 0o755)
    with daemon(path), peermap.connect(path) as client:
        peer(lambda: (os.setuid(nobody), keep(client=peermap.connect(path))))
        stream = peermap.Stream("host")
        private = client.share(filled(client, b"mine", "host"))
        shared = client.share(
            filled(client, b"ours", "host"), stream=stream, access=peermap.Access([nobody])
        )
        with refused("DENIED"):
            peer(lambda: here.client.receive(private))
        assert peer(lambda: bytes(here.client.receive(shared))) == b"ours"
        client.wait_returned(shared, PATIENCE)


def test_many_threads_send_and_receive_at_once(client):
    stream = peermap.Stream(DEVICE)
    buffers = [filled(client, bytes([number]) * 8) for number in range(4)]
    wrong = []

    def work(buffer):
        for _ in range(200):
            tensor = client.receive(client.share(buffer, stream=stream))
            tensor.synchronize(PATIENCE)
            if tensor.address != buffer.address:
                wrong.append(tensor)

    threads = [threading.Thread(target=work, args=[buffer]) for buffer in buffers]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert not wrong
    eventually(lambda: not client.outstanding())


def test_an_envelope_in_transit_keeps_its_client(peer):
    client = peermap.connect()
    envelope = client.share(filled(client, b"data"))
    gone = weakref.ref(client)
    del client
    assert gone() is None
    assert peer(lambda: read(here.client.receive(envelope))) == b"data"


def test_any_damage_is_refused_and_costs_no_ticket(client):
    envelope = client.share(filled(client, b"data"))
    cut = [envelope[:size] for size in range(len(envelope))]
    flipped = [
        envelope[:at] + bytes([envelope[at] ^ 4]) + envelope[at + 1 :]
        for at in range(len(envelope))
    ]
    for damaged in [*cut, *flipped, envelope + b"\0"]:
        with refused("INVALID_ARGUMENT"):
            client.receive(damaged)
    with refused("INVALID_ARGUMENT", "one tensor"):
        client.receive_dict(envelope)
    with refused("INVALID_ARGUMENT", "a token"):
        client.receive(bytes(client.export(client.alloc(1, "host"))))
    assert read(client.receive(envelope)) == b"data"


def sealed(body):
    total = len(body)
    for (word,) in struct.iter_unpack("<Q", body + bytes(-len(body) % 8)):
        total = (total ^ word) * 0x9E3779B97F4A7C15 % 2**64
        total = (total << 29 | total >> 35) % 2**64
    return body + struct.pack("<Q", total)


def test_a_wrong_envelope_with_a_right_checksum_never_reaches_past_its_memory(client):
    buffer = client.alloc(64, "host")
    body = client.share(buffer.tensor((2, 4), "float64"), opens=5000)[:-8]
    dice, accepted = random.Random(1), 0
    for _ in range(5000):
        changed = bytearray(body)
        changed[dice.randrange(len(body))] = dice.choice([0, 1, 2, 127, 128, 255])
        try:
            tensor = client.receive(sealed(bytes(changed)))
        except peermap.Error:
            continue
        accepted += 1
        if tensor.nbytes:
            size = tensor.nbytes // (tensor.shape[0] * tensor.shape[1])
            reaches = [
                (n - 1) * step * size for n, step in zip(tensor.shape, tensor.strides, strict=True)
            ]
            assert tensor.address + sum(min(reach, 0) for reach in reaches) >= buffer.address
            assert (
                tensor.address + sum(max(reach, 0) for reach in reaches) + size
                <= buffer.address + 64
            )
    assert 0 < accepted < 5000


@needs_fake_gpu
def test_the_uuid_decides_the_device(client, spawn):
    envelope = client.share(filled(client, b"data", "cuda:1"), opens=2)
    swapped, blind = spawn({"CUDA_VISIBLE_DEVICES": "1,0"}), spawn({"CUDA_VISIBLE_DEVICES": "0"})
    with refused("UNREACHABLE", "cannot see GPU-"):
        blind(lambda: here.client.receive(envelope))
    assert swapped(lambda: here.client.receive(envelope).device) == "cuda:0"
    assert swapped(lambda: read(here.client.receive(envelope, device="cuda:1"))) == b"data"


@needs_fake_gpu
def test_a_default_stream_is_that_of_the_tensors_gpu_on_any_thread(client, peer):
    class DefaultStream:
        ptr, device_id = 0, 1

    peer(lambda: keep(buffer=filled(here.client, b"data", "cuda:1")))
    envelope = peer(lambda: here.client.share(here.buffer))
    capsules = [client.receive(envelope).__dlpack__(stream=1)]
    gate = Gate(client, DefaultStream())
    dropper = threading.Thread(target=capsules.clear)
    dropper.start()
    dropper.join()
    with refused("TIMEOUT"):
        peer(lambda: here.client.wait_returned(envelope, 0.1))
    gate.open()
    peer(lambda: here.client.wait_returned(envelope, PATIENCE))
