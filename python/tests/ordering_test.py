"""Streams, events, timelines, channels and groups."""

import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
from peers import here, keep
from support import DEVICE, PATIENCE, Gate, eventually, filled, needs_gpu, read, refused

import peermap


def test_a_stream_keeps_what_it_copies_and_notifies_behind_it(client):
    stream = peermap.Stream(DEVICE)
    source, target = filled(client, b"data"), client.alloc(4, DEVICE)
    token = client.export(source)
    done = threading.Event()
    gate = Gate(client, stream)
    stream.copy(target, source)
    stream.notify(done.set)
    del source
    with refused("TIMEOUT"):
        stream.synchronize(0.05)
    assert not done.is_set()
    client.open(token).close()
    gate.open()
    assert done.wait(PATIENCE)
    assert read(target) == b"data"
    assert (stream.native == 0) == (DEVICE == "host")


def test_a_copy_must_fit_and_be_a_block(client):
    stream, buffer = peermap.Stream(DEVICE), client.alloc(8, DEVICE)
    with refused("INVALID_ARGUMENT", "9 bytes into 8"):
        stream.copy(buffer, bytes(9))
    with refused("INVALID_ARGUMENT", "not contiguous"):
        stream.copy(buffer.tensor((2, 2), "uint8", strides=[1, 2]), bytes(4))
    stream.close()
    with refused("INVALID_ARGUMENT", "closed"):
        stream.synchronize()
    with pytest.raises(TypeError, match="a stream must be"):
        buffer.record_stream("default")


def test_an_event_follows_its_record_in_another_process(client, peer):
    stream, event = peermap.Stream(DEVICE), peermap.Event(DEVICE)
    token = client.export(event)
    peer(
        lambda: keep(
            event=here.client.open_event(token, device=DEVICE), stream=peermap.Stream(DEVICE)
        )
    )
    gate = Gate(client, stream)
    event.record(stream)
    assert not peer(lambda: here.event.query())
    peer(lambda: here.event.wait(here.stream))
    with refused("TIMEOUT"):
        peer(lambda: here.stream.synchronize(0.05))
    gate.open()
    peer(lambda: here.event.synchronize(PATIENCE))
    peer(lambda: here.stream.synchronize(PATIENCE))
    assert event.query()


PER_THREAD_STREAM = 2


@needs_gpu
def test_one_thread_waits_and_another_signals_each_on_its_own_default_stream(client):
    timeline, buffer = client.create_timeline(), client.alloc(4, DEVICE)
    timeline.wait(1, stream=PER_THREAD_STREAM)
    # Dropping it on another thread must not tie the threads' streams together either.
    buffer.record_stream(PER_THREAD_STREAM)
    token, last = client.export(buffer), [buffer]
    del buffer

    def drop_and_signal():
        last.clear()
        client.open(token).close()
        timeline.signal(1, stream=PER_THREAD_STREAM)

    with ThreadPoolExecutor(1) as other:
        other.submit(drop_and_signal).result(PATIENCE)
        try:
            timeline.wait(1, timeout=PATIENCE)
        finally:
            timeline.signal(1)
    peermap.synchronize(PER_THREAD_STREAM, PATIENCE)
    eventually(lambda: client.stats().exports == 0)


def test_a_timeline_orders_hosts_and_streams(client, peer):
    with client.create_timeline() as timeline:
        token = timeline.export()

        def answer_one_with_two():
            here.timeline = here.client.open_timeline(token, signaller=True)
            here.stream = peermap.Stream(DEVICE)
            here.timeline.wait(1, stream=here.stream)
            here.timeline.signal(2, stream=here.stream)

        peer(answer_one_with_two)
        with refused("TIMEOUT"):
            timeline.wait(2, timeout=0.05)
        timeline.signal(1)
        timeline.wait(2, timeout=PATIENCE)
        assert timeline.value == 2
        with refused("INVALID_ARGUMENT", "negative"):
            timeline.signal(-1)
    with refused("INVALID_ARGUMENT"):
        timeline.signal(3)


def test_a_dead_signaller_releases_hosts_and_streams(client, peer):
    peer(lambda: keep(timeline=here.client.create_timeline()))
    timeline = client.open_timeline(peer(lambda: here.timeline.export()))
    stream = peermap.Stream(DEVICE)
    lost = (stream.lost_word, 8)
    timeline.wait(1, stream=stream)
    peer.kill()
    with refused("PEER_LOST"):
        timeline.wait(1, timeout=PATIENCE)
    word = bytearray(8)
    stream.copy(word, lost)
    with refused("PEER_LOST"):
        stream.synchronize(PATIENCE)
    assert any(word)
    stream.synchronize(PATIENCE)


@needs_gpu
def test_a_default_stream_is_a_number_on_any_thread(client):
    timeline = client.create_timeline()
    thread = threading.Thread(target=lambda: timeline.signal(1, stream=0))
    thread.start()
    thread.join()
    peermap.synchronize(0, PATIENCE)
    assert timeline.value == 1


def test_a_timeout_is_kept_to_across_its_slices(client):
    started = time.monotonic()
    with refused("TIMEOUT"):
        client.create_timeline().wait(1, timeout=0.45)
    assert time.monotonic() - started >= 0.45


def test_a_channel_matches_tags_and_cuts_a_long_message_off(client, peer):
    channel, stream = client.create_channel(DEVICE), peermap.Stream(DEVICE)
    token = channel.export()
    peer(
        lambda: keep(
            channel=here.client.open_channel(token, device=DEVICE), stream=peermap.Stream(DEVICE)
        )
    )
    messages = [filled(client, b"first"), filled(client, b"second")]
    sent = [channel.start_send(message, stream, tag=tag) for tag, message in enumerate(messages)]
    del messages

    def receive_both():
        rooms = [here.client.alloc(3, DEVICE), here.client.alloc(5, DEVICE)]
        requests = [
            here.channel.receive(rooms[0], here.stream, tag=1),
            here.channel.start_receive(rooms[1], here.stream),
        ]
        requests[1].wait(here.stream)
        here.stream.synchronize(PATIENCE)
        return [read(room) for room in rooms], [request.synchronize(0) for request in requests]

    contents, transfers = peer(receive_both)
    assert contents == [b"sec", b"first"]
    assert transfers == [
        peermap.Transfer(3, 6, 1, True, False),
        peermap.Transfer(5, 5, 0, False, False),
    ]
    peermap.wait_all(sent, stream)
    stream.synchronize(PATIENCE)


def test_a_message_is_kept_until_it_has_been_received(client):
    class Message(bytearray):
        pass

    channel, stream = client.create_channel("host"), peermap.Stream("host")
    other = client.open_channel(channel.export(), device="host")
    message = Message(b"data")
    alive = weakref.ref(message)
    channel.start_send(message, stream).close()
    del message
    client.trim()
    assert alive() is not None
    room = bytearray(4)
    other.receive(room, peermap.Stream("host")).synchronize(PATIENCE)
    assert room == b"data"
    eventually(lambda: alive() is None)


def test_a_group_passes_a_ring_round(client, spawn, name):
    def take_part(rank):
        def run():
            with here.client.join_group(
                name, rank=rank, size=3, job="test", device=DEVICE
            ) as group:
                stream, room = peermap.Stream(DEVICE), here.client.alloc(1, DEVICE)
                message = filled(here.client, bytes([group.rank]))
                sent = group.channel((group.rank + 1) % group.size).start_send(message, stream)
                group.channel((group.rank - 1) % group.size).receive(room, stream)
                sent.wait(stream)
                group.barrier(stream)
                stream.synchronize(PATIENCE)
                return read(room)[0]

        return run

    ranks = [spawn() for _ in range(3)]
    for rank, one in enumerate(ranks):
        one.start(take_part(rank))
    assert [one.finish() for one in ranks] == [2, 0, 1]
    with refused("INVALID_ARGUMENT", "both"):
        client.join_group(name, rank=0)
