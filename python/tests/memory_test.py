"""Buffers, tokens, views, retire, loans and notices."""

import os
import pickle
import queue
import threading

import pytest
from peers import here, keep
from support import DEVICE, PATIENCE, Gate, eventually, filled, needs_fake_gpu, read, refused

import peermap


def test_a_peer_reads_and_writes_a_buffer(client, peer):
    buffer = client.alloc(1 << 20, device="host")
    memoryview(buffer)[:5] = b"hello"
    token = client.export(buffer)

    def answer():
        with here.client.open(token) as view:
            memoryview(view)[5:8] = b"you"
            return bytes(memoryview(view)[:5]), view.size, view.device, view.kind

    assert peer(answer) == (b"hello", 1 << 20, "host", "host")
    assert memoryview(buffer)[:8] == b"helloyou"
    client.retire(buffer, timeout=PATIENCE)
    buffer.free()
    with refused("STALE"):
        peer(answer)


def test_a_token_travels_as_bytes_text_or_a_pickle_and_is_not_shown(client):
    buffer = client.alloc(64, DEVICE)
    token = client.export(buffer)
    forms = [bytes(token), bytearray(bytes(token)), str(token), pickle.loads(pickle.dumps(token))]
    assert {peermap.Token(form) for form in forms} == {token}
    assert len(bytes(token)) == 64
    assert client.open(str(token)).address == buffer.address
    assert str(token)[-20:] not in repr(token)


@pytest.mark.parametrize("bad", [b"", b"x" * 64, "", "token", "a\0b", "\udc80"])
def test_a_bad_token_is_refused(bad):
    with refused("INVALID_ARGUMENT"):
        peermap.Token(bad)


def test_slices_of_one_allocation_take_one_round_trip_and_one_mapping(client, peer):
    buffer = filled(client, b"aaaabbbbccccdddd")
    tokens = client.export_batch([buffer[:4], buffer[4:8], (buffer.address + 8, 4), buffer[-4:]])

    def open_all():
        before = here.client.stats()
        views = here.client.open_batch(tokens, device=DEVICE)
        after = here.client.stats()
        return (
            [read(view) for view in views],
            after.round_trips - before.round_trips,
            after.mappings,
        )

    assert peer(open_all) == ([b"aaaa", b"bbbb", b"cccc", b"dddd"], 1, 1)


def test_retire_names_its_holder_and_succeeds_when_that_dies(client, peer):
    buffer = filled(client, b"data")
    token = client.export(buffer)
    peer(lambda: keep(view=here.client.open(token, device=DEVICE)))
    with refused("TIMEOUT", str(peer.pid)):
        client.retire(buffer, timeout=0.35)
    assert peer(lambda: (eventually(lambda: here.view.reason), read(here.view))) == (
        "withdrawn",
        b"data",
    )
    safe = threading.Event()
    client.retire_async(buffer, safe.set)
    assert not safe.wait(0.05)
    peer.kill()
    assert safe.wait(PATIENCE)


def test_a_holder_is_told_of_its_owners_death_and_keeps_its_view(peer):
    notices = queue.Queue()
    peer(lambda: keep(buffer=filled(here.client, b"last words")))
    with peermap.connect(on_notice=notices.put) as client:
        view = client.open(peer(lambda: here.client.export(here.buffer)), device=DEVICE)
        assert view.reason is None
        peer.kill()
        notice = notices.get(timeout=PATIENCE)
    assert (notice.reason, notice.home, notice.address) == ("orphaned", DEVICE, view.address)
    assert read(view) == b"last words"


def test_what_is_made_from_a_view_keeps_it_open(client, peer):
    peer(lambda: keep(buffer=filled(here.client, b"0123", "host")))
    peer(lambda: keep(loan=here.client.lend(here.buffer)))
    with client.open(peer(lambda: here.loan.token), device=DEVICE) as view:
        made = [memoryview(view), view[1:], view.tensor(1, "int32"), view.__dlpack__()]
    assert view.closed
    assert made[0] == b"0123"
    with refused("INVALID_ARGUMENT", "closed"):
        view[:1]
    while made:
        with refused("TIMEOUT"):
            peer(lambda: here.loan.wait(0.01))
        made.pop()
    peer(lambda: here.loan.wait(PATIENCE))


def test_a_freed_buffer_is_stale_at_once_but_stays_under_a_memoryview(client, peer):
    buffer = filled(client, b"still here", "host")
    token = client.export(buffer)
    data = memoryview(buffer)
    buffer.free()
    buffer.free()
    with refused("STALE"):
        peer(lambda: here.client.open(token))
    assert data == b"still here"
    with pytest.raises(BufferError, match="closed"):
        memoryview(buffer)


def test_a_view_is_returned_only_behind_every_stream_that_used_it(client, peer):
    peer(lambda: keep(buffer=filled(here.client, b"data")))
    peer(lambda: keep(loan=here.client.lend(here.buffer)))
    streams = [peermap.Stream(DEVICE), peermap.Stream(DEVICE)]
    with client.open(peer(lambda: here.loan.token), device=DEVICE) as view:
        gates = [Gate(client, stream) for stream in streams]
        for stream in streams:
            view.record_stream(stream)
            stream.close()
    for gate in gates:
        with refused("TIMEOUT"):
            peer(lambda: here.loan.wait(0.1))
        gate.open()
    peer(lambda: here.loan.wait(PATIENCE))


def test_a_loan_counts_opens_and_waits_for_whom_it_was_passed_on_to(client, spawn):
    first, second = spawn(), spawn()
    with client.lend(filled(client, b"frame"), opens=1) as loan:
        token = loan.token
        passed = first(lambda: here.client.open(token, device=DEVICE).pass_on())
        assert first.exit() == 0
        with refused("TIMEOUT"):
            loan.wait(0.05)
        assert second(lambda: read(here.client.open(passed, device=DEVICE))) == b"frame"
        loan.wait(PATIENCE)
        with refused("STALE"):
            client.open(token)


def test_an_untaken_loan_is_withdrawn_or_lapses(client):
    buffer = client.alloc(64, DEVICE)
    withdrawn, lapsing = client.lend(buffer), client.lend(buffer, take_within=0.05)
    withdrawn.withdraw()
    for loan in (withdrawn, lapsing):
        loan.wait(PATIENCE)
        with refused("STALE"):
            client.open(loan.token)


def test_a_read_only_view_says_so(client, peer):
    peer(lambda: keep(buffer=filled(here.client, b"data", "host")))
    view = client.open(peer(lambda: here.client.export(here.buffer)), read_only=True)
    assert view.read_only
    assert memoryview(view).readonly
    with refused("INVALID_ARGUMENT", "read-only"):
        peermap.Stream("host").copy(view, b"oops")


def test_trim_and_the_cache_bound_close_idle_mappings(client, peer):
    buffer = client.alloc(64, DEVICE)
    token = client.export(buffer, access=peermap.Access(users=[os.getuid() + 1]))

    def idle_mappings():
        here.client.open(token, device=DEVICE).close()
        counts = [here.client.stats().idle_mappings]
        here.client.trim()
        counts.append(here.client.stats().idle_mappings)
        with peermap.connect(cache_max_count=0) as bounded:
            bounded.open(token, device=DEVICE).close()
            return [*counts, bounded.stats().idle_mappings]

    assert peer(idle_mappings) == [1, 0, 0]


@pytest.mark.parametrize(
    ("cause", "call"),
    [
        ("0 bytes", lambda client: client.alloc(0)),
        ("-1 bytes", lambda client: client.alloc(-1)),
        ("names no device", lambda client: client.alloc(1, "cuda:x")),
        ("no kind of memory", lambda client: client.alloc(1, kind="fast")),
        ("peermap_alloc", lambda client: client.export(bytearray(8))),
        ("empty", lambda client: client.export(client.alloc(8, "host")[4:4])),
        ("address and a size", lambda client: client.export((1, -1))),
        ("at least one open", lambda client: client.lend(client.alloc(8, "host"), opens=0)),
        ("0 or more seconds", lambda client: client.ping(-1)),
        ("0 or more seconds", lambda client: client.ping(float("nan"))),
        ("reaches", lambda client: client.alloc(8, "host").tensor(3, "float32")),
        ("reaches", lambda client: client.alloc(8, "host").tensor(2, "uint8", strides=[-1])),
        ("more than any", lambda client: client.alloc(8, "host").tensor([2**40] * 2, "uint8")),
        ("not aligned", lambda client: client.alloc(8, "host").tensor(1, "int32", offset=1)),
        ("NUL", lambda client: peermap.connect("a\0b")),
    ],
)
def test_bad_input_names_its_cause(client, cause, call):
    with refused("INVALID_ARGUMENT", cause):
        call(client)


def test_wrong_types_are_type_errors(client):
    for call in (client.export, client.open, client.share, client.receive):
        with pytest.raises(TypeError, match="not int"):
            call(7)
    with pytest.raises(TypeError, match="callable"):
        peermap.connect(on_notice=7)


def test_an_error_can_be_pickled():
    error = pickle.loads(pickle.dumps(peermap.Error("STALE", "why")))
    assert (error.code, error.message, str(error)) == ("STALE", "why", "STALE: why")


def test_the_devices_begin_with_the_host():
    names = [info.device for info in peermap.devices()]
    assert names[0] == "host"
    assert DEVICE in names


@needs_fake_gpu
def test_a_view_on_a_peer_gpu_is_handed_to_frameworks_as_of_that_gpu(client, peer):
    buffer = filled(client, b"data", "cuda:0")
    token = client.export(buffer)

    def look():
        view = here.client.open(token, device="cuda:1")
        with pytest.raises(BufferError, match="lies on another GPU"):
            _ = view.__cuda_array_interface__
        return view.home, view.device, view.__dlpack_device__(), read(view)

    assert peer(look) == ("cuda:0", "cuda:1", (2, 1), b"data")


@needs_fake_gpu
def test_a_framework_is_not_given_a_view_whose_gpu_is_in_doubt(client, peer):
    buffer = filled(client, b"data", "cuda:1")
    token = client.export(buffer)
    peer(lambda: keep(context=peermap.Stream("cuda:0"), view=here.client.open(token)))
    with pytest.raises(BufferError, match="device="):
        peer(lambda: here.view[1:].__dlpack__())
