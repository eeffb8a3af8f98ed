"""Collectives, blocks of arrays and waiting for any request, with no framework."""

import struct
from array import array

from peers import here, keep
from support import DEVICE, PATIENCE, Gate, filled, read, refused

import peermap


def on_ranks(spawn, name, size, body):
    """Each rank is a process, which calls `body` with its client, group and stream."""

    peers = [spawn() for _ in range(size)]
    for rank, peer in enumerate(peers):
        peer(lambda: keep(rank=rank))  # noqa: B023
        peer.start(lambda: rank_main(name, size, body))
    return [peer.finish() for peer in peers]


def rank_main(name, size, body):
    here.group = here.client.join_group(name, rank=here.rank, size=size, device=DEVICE)
    return body(here.client, here.group, peermap.Stream(DEVICE))


def ints(client, *values):
    return filled(client, struct.pack(f"{len(values)}i", *values)).tensor(len(values), "int32")


def values(tensor):
    return array("i", read(tensor)).tolist()


def every_collective(client, group, stream):
    rank = group.rank
    one, three = ints(client, rank + 1), ints(client, 10 * rank, 10 * rank + 1, 10 * rank + 2)
    outs = [ints(client, *[0] * length) for length in (1, 1, 1, 3, 3, 1, 3, 3 * rank + 3)]
    group.all_reduce(one, stream, op="product", out=outs[0])
    group.reduce(one, 1, stream, out=outs[1])
    group.reduce_scatter(three, outs[2], stream, op="max")
    group.all_gather(one, outs[3], stream)
    group.gather(one, outs[4] if rank == 1 else None, 1, stream)
    group.scatter(three if rank == 2 else None, outs[5], 2, stream)
    group.all_to_all(three, outs[6], stream)
    six = ints(client, *[rank] * 6)
    group.all_to_all(six, outs[7], stream, counts=[1, 2, 3], out_counts=[rank + 1] * 3)
    group.broadcast(one, 2, stream).synchronize(PATIENCE)
    return [values(out) for out in [*outs, one]]


def test_every_collective(spawn, name):
    assert on_ranks(spawn, name, 3, every_collective)[1] == [
        [6],
        [6],
        [21],
        [1, 2, 3],
        [1, 2, 3],
        [21],
        [1, 11, 21],
        [0, 0, 1, 1, 2, 2],
        [3],
    ]


def subgroup(client, group, stream):
    if group.rank == 1:
        return None
    pair = group.join_subgroup([2, 0])
    number = filled(client, struct.pack("2f", 1, group.rank)).tensor(1, "complex64")
    plain = array("d", [0.25 * pair.rank])
    pair.all_reduce(number, stream)
    pair.all_reduce(plain, stream, op="average").synchronize(PATIENCE)
    return pair.rank, struct.unpack("2f", read(number)), plain[0]


def test_a_subgroup_sums_complex_numbers_and_plain_host_arrays(spawn, name):
    assert on_ranks(spawn, name, 3, subgroup) == [(1, (2, 2), 0.125), None, (0, (2, 2), 0.125)]


def dropped_tensor(client, group, stream):
    out = ints(client, 0)
    group.all_reduce(out, stream).synchronize(PATIENCE)
    gate = Gate(client, stream)
    group.all_reduce(array("i", [7]), stream, out=out)
    others = [array("i", [-1]) for _ in range(100)]
    gate.open()
    stream.synchronize(PATIENCE)
    return values(out), len(others)


def test_a_dropped_tensor_lasts_until_its_collective_is_complete(spawn, name):
    assert on_ranks(spawn, name, 1, dropped_tensor) == [([7], 100)]


def bad_arguments(client, group, stream):
    one, two = ints(client, 1), ints(client, 1, 2)
    with refused("INVALID_ARGUMENT", "output has 1 elements, but must have 2"):
        group.all_gather(one, one, stream)
    with refused("INVALID_ARGUMENT", "differ in dtype"):
        group.all_reduce(one, stream, out=array("f", [0]))
    with refused("INVALID_ARGUMENT", "not 'mean'"):
        group.all_reduce(one, stream, op="mean")
    with refused("INVALID_ARGUMENT", "a number for each rank"):
        group.all_to_all(two, two, stream, counts=[2], out_counts=[2])
    with refused("UNSUPPORTED", "float8_e5m2"):
        group.all_reduce(client.empty(1, "float8_e5m2", DEVICE), stream)
    group.all_reduce(one, stream).synchronize(PATIENCE)
    if group.rank == 1:
        return group.channel(0).probe(timeout=PATIENCE).tag
    request = group.all_reduce(one, stream)
    with refused("TIMEOUT", "has not been called by rank 1"):
        request.synchronize(0.05)
    group.abort()
    with refused("PEER_LOST", "rank 0 has aborted"):
        request.synchronize(PATIENCE)
    return group.channel(1).start_send(one, peermap.Stream(DEVICE), tag=5) and None


def test_bad_arguments_are_named_and_an_abort_ends_the_wait(spawn, name):
    assert on_ranks(spawn, name, 2, bad_arguments) == [None, 5]


def blocks(client, group, stream):
    grid, other = filled(client, bytes(range(24))), filled(client, bytes(24))
    face = grid.tensor((2, 3), "uint8", strides=(12, 4), offset=1)
    channel = group.channel(0)
    requests = [
        channel.start_receive(bytearray(1), stream, tag=9),
        channel.start_receive(other.tensor((3, 2), "uint8", strides=(8, 1)), stream, tag=1),
    ]
    channel.send(face, stream, tag=1)
    assert peermap.wait_any(requests, PATIENCE) == 1
    stream.copy(other[18:], face)
    channel.send(b"x", stream, tag=9).synchronize(PATIENCE)
    stream.synchronize(PATIENCE)
    return list(read(other))


def test_a_block_of_an_array_is_sent_received_and_copied(spawn, name):
    sent = [1, 5, 0, 0, 0, 0, 0, 0, 9, 13, 0, 0, 0, 0, 0, 0, 17, 21]
    assert on_ranks(spawn, name, 1, blocks) == [[*sent, 1, 5, 9, 13, 17, 21]]
