"""`share.py owner` publishes a number, and `share.py peer` adds one to it in place.

The memory is on the GPU if the container has one, else on the host.
"""

import sys

import peermap


def copy(destination: peermap.Memory | bytearray, source: peermap.Memory | bytearray) -> None:
    with peermap.Stream() as stream:
        stream.copy(destination, source)
        stream.synchronize()


def owner(client: peermap.Client) -> None:
    number = bytearray([41])
    buffer = client.alloc(len(number))
    copy(buffer, number)
    generation = client.publish("number", [buffer])
    client.wait_name("number", generation + 1)
    copy(number, buffer)
    print(f"the peer answered {number[0]} on {buffer.device}")


def peer(client: peermap.Client) -> None:
    number = bytearray(1)
    with client.attach("number", writable=True, wait=True) as attachment, client.update("number"):
        copy(number, attachment.ranges[0])
        number[0] += 1
        copy(attachment.ranges[0], number)


if __name__ == "__main__":
    with peermap.connect() as connected:
        {"owner": owner, "peer": peer}[sys.argv[1]](connected)
