"""What a client demands."""

import pytest
from support import needs_fake_gpu, refused

import peermap
from peermap import Policy


def test_options_override_variables_which_override_defaults(client, monkeypatch):
    monkeypatch.setenv("PEERMAP_PEER_TO_PEER", "disabled")
    monkeypatch.setenv("PEERMAP_SMALL_COPY_LIMIT", "16KiB")
    with peermap.connect(policy=Policy(peer_to_peer="preferred", small_copies=False)) as other:
        assert other.policy == Policy(
            peer_to_peer="preferred", device_api=True, small_copies=False, small_copy_limit=16384
        )
    assert client.policy == Policy(
        peer_to_peer="enabled", device_api=True, small_copies="auto", small_copy_limit=4096
    )


@pytest.mark.parametrize(
    ("field", "value"), [("peer_to_peer", "on"), ("device_api", "auto"), ("small_copy_limit", 0)]
)
def test_a_bad_value_is_named(field, value):
    with refused("INVALID_ARGUMENT", field):
        peermap.connect(policy=Policy(**{field: value}))


@needs_fake_gpu
def test_without_the_device_api_only_host_memory_is_shared(client):
    on_gpu = client.export(buffer := client.alloc(4096, device="cuda:0"))
    with peermap.connect(policy=Policy(device_api=False)) as restricted:
        with refused("UNSUPPORTED", "device API"):
            restricted.open(on_gpu)
        on_host = client.alloc(buffer.size, device="host")
        assert restricted.open(restricted.export(on_host)).size == buffer.size
