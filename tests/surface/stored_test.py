"""What the first release has stored still opens whole. The files of stored/ never change."""

from pathlib import Path

import support

import peermap
from tests.surface import commands

pytest_plugins = ["conftest"]

STORED = Path(__file__).absolute().parent / "stored"


def test_a_file_with_every_setting(monkeypatch):
    monkeypatch.delenv("PEERMAP_SOCKET")
    file = STORED / "peermapd.conf"
    applied = commands.run("peermapd", "--config", file, "--check-config").splitlines()
    assert [line for line in file.read_text().splitlines() if line not in applied] == []


def test_a_tokens_text(client):
    text = (STORED / "token.txt").read_text()
    token = peermap.Token(text)
    assert str(token) == text.strip()
    with support.refused("UNREACHABLE", "another node"):
        client.open(token)


def test_the_metadata_of_a_published_dict(client, name):
    metadata = bytes.fromhex((STORED / "published_dict.hex").read_text())
    blocks = [support.filled(client, bytes(range(size))) for size in (24, 40)]
    client.publish(name, blocks, metadata, persistent=True)
    with client.attach(name) as attachment:
        found = {
            key: (one.shape, one.strides, one.dtype) for key, one in attachment.tensors().items()
        }
        assert support.read(attachment.tensors()["bias"]) == bytes(range(40))
    assert found == {"weight": ((3, 2), (1, 3), "float32"), "bias": ((20,), (1,), "bfloat16")}
