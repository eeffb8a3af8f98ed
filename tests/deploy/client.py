"""An application, for the Python of the tests' machines and containers."""

import os
import sys

import peermap


def publish(client, name, text, allocations="1"):
    """Leaves `text` in persistent memory, of which nothing else has a copy."""
    buffer = client.alloc(len(text), "host")
    memoryview(buffer)[:] = text.encode()
    more = [client.alloc(1, "host") for _ in range(int(allocations) - 1)]
    client.publish(name, [buffer, *more], persistent=True, timeout=None)


def read(client, name):
    with client.attach(name, timeout=60) as attachment:
        print(bytes(memoryview(attachment.ranges[0])).decode(), end="")


def names(client):
    print(*(info.name for info in client.list_names()), end="")


def gather(client, text):
    """Prints every rank's text, in the group that the launcher describes."""
    with client.join_group("world", device="host") as group, peermap.Stream("host") as stream:
        own = bytearray(f"{text} ".encode())
        everyones = bytearray(len(own) * group.size)
        group.all_gather(own, everyones, stream=stream)
        stream.synchronize()
        os.write(1, f"{group.rank} of {group.size}: {everyones.decode()}\n".encode())


def pin(client, *command):
    """Runs a command while it holds memory that its owner has freed."""
    ours, theirs = os.pipe(), os.pipe()
    if os.fork() == 0:
        with peermap.connect(autostart=False) as owner:
            buffer = owner.alloc(4096, "host")
            os.write(ours[1], bytes(owner.export(buffer)))
            os.read(theirs[0], 1)
        os._exit(0)
    with client.open(peermap.Token(os.read(ours[0], 64))):
        os.write(theirs[1], b".")
        os.wait()
        sys.exit(os.spawnv(os.P_WAIT, command[0], command))


if __name__ == "__main__":
    with peermap.connect(autostart="AUTOSTART" in os.environ, timeout=60) as connected:
        {one.__name__: one for one in (publish, read, names, gather, pin)}[sys.argv[1]](
            connected, *sys.argv[2:]
        )
