"""Publishing, attaching, updating and watching names."""

import os
import queue
import subprocess
import sys

import pytest
from peers import here, keep
from support import DEVICE, PATIENCE, Gate, copy, eventually, filled, read, refused

import peermap
from peermap import _programs


def test_a_persistent_name_outlives_its_publisher(client, peer, name):
    def publish():
        buffer = filled(here.client, b"leftright")
        return here.client.publish(name, [buffer[4:], buffer[:4]], b"about", persistent=True)

    generation = peer(publish)
    peer.kill()
    with client.attach(name, device=DEVICE) as attachment:
        assert [read(memory) for memory in attachment.ranges] == [b"right", b"left"]
        assert (attachment.metadata, attachment.ranges[0].read_only) == (b"about", True)
        info = client.name_info(name)
        assert (info.name, info.user, info.state, info.generation) == (
            name,
            os.getuid(),
            "ready",
            generation,
        )
        assert (info.range_count, info.metadata_size, info.device) == (2, 5, DEVICE)
        assert (info.persistent, info.time_to_live, info.attachments) == (True, None, 1)
        assert info in client.list_names()
        with refused("INVALID_ARGUMENT", "not that of a dict"):
            attachment.tensors()
    client.remove_name(name)
    with refused("NOT_FOUND"):
        client.attach(name)


def test_other_names_go_with_their_memory_or_their_time(client, name):
    buffer = client.alloc(8, DEVICE)
    client.publish(name, [buffer])
    client.publish(f"{name}/brief", [client.alloc(8, DEVICE)], persistent=True, time_to_live=0.05)
    buffer.free()
    eventually(lambda: not any(info.name.startswith(name) for info in client.list_names()))


def test_an_attachment_stays_under_its_tensors_and_their_queued_work(client, peer, name):
    peer(lambda: here.client.publish_dict(name, {"weight": filled(here.client, b"data")}))
    stream, target = peermap.Stream(DEVICE), client.alloc(4, DEVICE)
    with client.attach(name, device=DEVICE) as attachment:
        weight = attachment.tensors()["weight"]
    assert read(weight) == b"data"
    with refused("UNSUPPORTED", "attach the name"):
        client.share(weight)
    gate = Gate(client, stream)
    weight.record_stream(stream)
    stream.copy(target, (weight.address, 4))
    del weight
    client.ping()
    assert client.name_info(name).attachments == 1
    gate.open()
    eventually(lambda: client.name_info(name).attachments == 0)
    assert read(target) == b"data"


def sleep_or_update(change, name, timeout):
    if change == "sleep":
        here.client.sleep(name, timeout=timeout)
    else:
        here.client.update(name, timeout=timeout).cancel()


@pytest.mark.parametrize("change", ["sleep", "update"])
def test_a_sleep_or_an_update_waits_for_the_queued_work_of_a_dropped_reader(
    client, peer, name, change
):
    peer(lambda: here.client.publish_dict(name, {"w": filled(here.client, b"data")}, copy=True))
    stream = peermap.Stream(DEVICE)
    with client.attach(name, device=DEVICE) as attachment:
        weight = attachment.tensors()["w"]
    gate = Gate(client, stream)
    weight.record_stream(stream)
    del weight
    client.ping()

    def too_soon():
        with refused("TIMEOUT", "still holds a guard"):
            sleep_or_update(change, name, 1)

    peer(too_soon)
    gate.open()
    peer(lambda: sleep_or_update(change, name, PATIENCE))


@pytest.mark.parametrize("change", ["sleep", "update"])
def test_nor_does_a_dropped_reader_hold_up_the_thread_that_makes_the_progress(
    spawn, peer, name, change
):
    peer(lambda: here.client.publish_dict(name, {"w": filled(here.client, b"data")}, copy=True))

    def drop_and_change():
        peermap.take_progress()
        stream = peermap.Stream(DEVICE)
        with here.client.attach(name, device=DEVICE) as attachment:
            attachment.tensors()["w"].record_stream(stream)
        sleep_or_update(change, name, PATIENCE / 2)

    spawn()(drop_and_change)


def test_tensors_stay_where_they_can_and_are_copied_where_they_must(client, name):
    own, plain = filled(client, b"own!"), bytearray(b"plain")
    with refused("UNSUPPORTED", "'plain'.*allow a copy"):
        client.publish_dict(name, {"own": own, "plain": plain}, copy=False)
    client.publish_dict(name, {"own": own, "plain": plain, "none": own[:0]})
    kept = client.attach(name, device=DEVICE).tensors()
    client.publish_dict(name, {"own": own}, copy=True)
    copied = client.attach(name, device=DEVICE).tensors()
    copy(own, b"new!", DEVICE)
    plain[:] = b"other"
    assert [read(tensor) for tensor in kept.values()] == [b"new!", b"plain", b""]
    assert read(copied["own"]) == b"own!"


def test_one_of_many_creates_and_another_takes_over_when_it_dies(client, spawn, name):
    doomed, waiting = spawn(), spawn()
    doomed(lambda: keep(claim=here.client.attach_or_claim(name)))
    assert client.name_info(name).writer_pid == doomed.pid
    with refused("TIMEOUT"):
        client.attach_or_claim(name, timeout=0.35)

    def create():
        with here.client.attach_or_claim(name) as claim:
            here.client.publish(name, [filled(here.client, b"made")], persistent=True)
        return type(claim)

    waiting.start(create)
    doomed.kill()
    assert waiting.finish() is peermap.Claim
    assert read(client.attach_or_claim(name, device=DEVICE).ranges[0]) == b"made"


def test_an_update_is_heard_of_and_commits_behind_its_stream(client, peer, name):
    first = client.publish(name, [filled(client, b"old")], persistent=True)
    heard = queue.Queue()
    attachment = client.attach(name, device=DEVICE, on_change=heard.put)

    def update():
        stream, new = peermap.Stream(DEVICE), filled(here.client, b"new")
        with here.client.update(name, stream=stream, coordinated=True) as update:
            target = here.client.attach(name, device=DEVICE, writable=True, unready=True)
            stream.copy(target.ranges[0], new)
        return update.generation

    second = peer(update)
    assert client.wait_name(name, first + 1, timeout=PATIENCE).generation == second
    assert [heard.get(timeout=PATIENCE).state for _ in range(2)] == ["updating", "ready"]
    assert (read(attachment.ranges[0]), attachment.info.generation) == (b"new", second)
    client.update(name, coordinated=True).commit(b"other")
    assert client.attach(name, device=DEVICE).metadata == b"other"


def test_an_updater_attaches_the_memory_of_its_update_or_none(client, peer, name):
    client.publish(name, [filled(client, b"old")], persistent=True)
    update = client.update(name)
    target = client.attach(name, device=DEVICE, writable=True, update=update, timeout=PATIENCE)
    assert (read(target.ranges[0]), target.info.state) == (b"old", "updating")
    peer(lambda: here.client.publish(name, [filled(here.client, b"new")], persistent=True))
    with refused("STALE", "published anew"):
        client.attach(name, device=DEVICE, writable=True, update=update)
    update.close()
    with refused("INVALID_ARGUMENT", "closed"):
        client.attach(name, device=DEVICE, update=update)
    with pytest.raises(TypeError, match="bool"):
        client.attach(name, device=DEVICE, update=True)


def test_an_update_that_raises_tears_the_name(client, name):
    client.publish(name, [client.alloc(8, DEVICE)], persistent=True)
    with pytest.raises(ZeroDivisionError), client.update(name):
        raise ZeroDivisionError
    client.ping()
    with refused("PEER_LOST"):
        client.attach(name, device=DEVICE)


def test_a_watch_calls_back_until_it_is_closed(client, name):
    heard = queue.Queue()
    with client.watch_name(name, heard.put):
        assert heard.get(timeout=PATIENCE).state == "absent"
        client.publish(name, [client.alloc(8, DEVICE)], persistent=True)
        assert heard.get(timeout=PATIENCE).state == "ready"
    client.remove_name(name)
    with pytest.raises(queue.Empty):
        heard.get(timeout=0.1)


def test_a_remap_puts_new_weights_under_old_tensors(client, peer, name):
    peer(lambda: here.client.publish_dict(name, {"weight": filled(here.client, b"old")}))
    attachment = client.attach(name, device=DEVICE)
    weight = attachment.tensors()["weight"]
    attachment.release()
    peer(lambda: here.client.publish_dict(name, {"weight": filled(here.client, b"new")}))
    attachment.remap(PATIENCE)
    assert read(weight) == b"new"


def test_a_wait_for_a_name_outlasts_its_slices(client, peer, name):
    peer.start(lambda: read(here.client.attach(name, wait=True, device=DEVICE).ranges[0]))
    with refused("TIMEOUT"):
        client.wait_name(name, timeout=0.35)
    client.publish(name, [filled(client, b"late")], persistent=True)
    assert peer.finish() == b"late"


def test_bad_names_and_arguments_are_refused(client):
    buffer = client.alloc(8, DEVICE)
    for bad in ("", "a\0b", "x" * 256):
        with refused("INVALID_ARGUMENT", "name"):
            client.publish(bad, [buffer])
    with pytest.raises(TypeError, match="list"):
        client.publish("name", buffer)
    with pytest.raises(TypeError):
        client.publish("name", [buffer], 7)


def test_run_says_that_persistent_names_end_with_its_daemon():
    job = (
        "import peermap; client = peermap.connect(); "
        "client.publish('w', [client.alloc(8, 'host')], persistent=True)"
    )
    command = [_programs.CLI, "run", "--", sys.executable, "-c", job]
    variables = os.environ | {"PATH": os.path.dirname(_programs.DAEMON)}
    ended = subprocess.run(command, env=variables, capture_output=True, text=True, check=True)
    assert "1 persistent name" in ended.stderr
