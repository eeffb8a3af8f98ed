"""With install(), a process sends on the tensors that it has received."""

import os
import pickle
import time

import pytest
from peers import here, keep
from support import REAL_GPU, eventually, loans_of, need, refused

torch = need("torch")

from tensors import dumps, place  # noqa: E402

import peermap.torch  # noqa: E402

pytestmark = pytest.mark.usefixtures("sender")


def test_a_child_sends_a_tensor_on_without_installing_anything(sender, spawn):
    first, second = spawn(), spawn()
    tensor = place(torch.zeros(4))
    message = dumps(tensor)
    forwarded = first(lambda: dumps(pickle.loads(message).add_(1)[1:]))
    assert first.exit() == 0
    assert len(sender.outstanding()) == 1
    assert second(lambda: pickle.loads(forwarded).add_(1).tolist()) == [2] * 3
    assert tensor.tolist() == [1, 2, 2, 2]
    eventually(lambda: not sender.outstanding())


@pytest.mark.parametrize("count", [300, 5000])
def test_any_number_of_views_of_a_received_storage_are_sent_on(sender, spawn, count):
    first, second = spawn(), spawn()
    message = dumps(place(torch.arange(count)))
    forwarded = first(lambda: [dumps(row) for row in pickle.loads(message)])
    assert first.exit() == 0
    assert [loan["untaken"] > 0 for loan in loans_of(os.getpid())] == [True]
    second(lambda: keep(rows=[pickle.loads(row) for row in forwarded]))
    assert second(lambda: torch.stack(here.rows).tolist()) == list(range(count))
    assert len(sender.outstanding()) == 1
    second(lambda: keep(rows=None))
    eventually(lambda: not sender.outstanding())


@pytest.mark.parametrize("ended", [0, 1], ids=["first", "latest"])
def test_a_storage_is_sent_on_although_one_of_its_loans_is_withdrawn(sender, peer, ended):
    base = place(torch.arange(4))
    messages = [dumps(base[:2]), dumps(base[2:])]
    envelopes = sender.outstanding()
    peer(lambda: keep(halves=[pickle.loads(message) for message in messages]))
    sender.withdraw(envelopes[ended])
    forwarded = peer(lambda: dumps(here.halves))
    assert [half.tolist() for half in pickle.loads(forwarded)] == [[0, 1], [2, 3]]
    sender.withdraw(envelopes[1 - ended])
    if REAL_GPU:
        with refused("STALE", "withdrawn"):
            peer(lambda: dumps(here.halves[0]))
    else:
        assert peer(lambda: b"peermap.torch" not in dumps(here.halves[0]))


def test_a_storage_is_sent_on_after_its_first_loan_has_lapsed(sender, peer):
    base = place(torch.arange(4))
    warm = dumps(place(torch.zeros(1)))
    peer(lambda: pickle.loads(warm).item())
    peermap.torch.install(take_within=1)
    early = dumps(base[:2])
    peer(lambda: keep(early=pickle.loads(early)))
    time.sleep(1)
    peermap.torch.install()
    late = dumps(base[2:])
    assert pickle.loads(peer(lambda: dumps(pickle.loads(late)))).tolist() == [2, 3]
