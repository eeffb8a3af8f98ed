"""What CI runs in a fresh environment, to see that the installed package works."""

import multiprocessing
import sys

import peermap


def answer(envelope):
    with peermap.connect() as client:
        memoryview(client.receive(envelope))[1, 2] += 1


if __name__ == "__main__":
    assert peermap.__file__.startswith(sys.prefix)
    with peermap.connect() as client:
        tensor = client.empty((2, 3), "int32", "host")
        memoryview(tensor)[1, 2] = 41
        envelope = client.share(tensor)
        multiprocessing.get_context("spawn").Process(target=answer, args=[envelope]).start()
        client.wait_returned(envelope, 60)
        assert memoryview(tensor).tolist() == [[0, 0, 0], [0, 0, 42]]
    print(f"peermap {peermap.__version__} works in Python {sys.version.split()[0]}")
