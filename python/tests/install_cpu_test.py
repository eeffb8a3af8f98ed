"""What install() does with CPU tensors."""

import os
import pickle
from multiprocessing import resource_sharer

import pytest
from peers import here
from support import eventually, need

torch = need("torch")

from tensors import dumps, place  # noqa: E402

import peermap.torch  # noqa: E402

pytestmark = pytest.mark.usefixtures("sender")


def test_small_cpu_tensors_need_no_call_to_their_sender_and_leak_no_descriptor(peer):
    def count():
        return len(os.listdir("/proc/self/fd"))

    frame = place(torch.zeros(4))
    warm = dumps((frame, torch.ones(1)))
    peer(lambda: len(pickle.loads(warm)))
    eventually(lambda: not peermap.torch.default_client().outstanding())
    before = count()
    messages = [dumps((torch.tensor([n]), frame)) for n in range(50)]
    assert not any(b"resource_sharer" in message for message in messages)
    assert peer(lambda: [pickle.loads(one)[0].item() for one in messages]) == list(range(50))
    eventually(lambda: count() <= before and not resource_sharer._resource_sharer._cache)
    assert peer(lambda: pickle.loads(messages[7])[0].is_shared())


def test_a_small_cpu_tensor_is_shared_with_a_sender_that_proc_does_not_show(peer):
    counter = torch.zeros(1)
    message = dumps((place(torch.zeros(4)), counter))
    assert message.count(b"/proc/") == 1
    hidden = message.replace(b"/proc/", b"/none/")
    assert peer(lambda: pickle.loads(hidden)[1].add_(1).item()) == 1
    assert counter.item() == 1


def test_a_small_cpu_tensor_stays_shared_when_its_forwarder_has_exited(spawn):
    counter = torch.zeros(1).share_memory_()
    forwarder, last = spawn(counter=counter), spawn()
    message = forwarder(lambda: dumps((place(torch.zeros(4)), here.counter, torch.ones(1))))
    assert forwarder.exit() == 0
    assert last(lambda: [one.add_(1).item() for one in pickle.loads(message)[1:]]) == [1, 2]
    assert counter.item() == 1


def test_cpu_tensors_are_left_to_pytorch(sender):
    tensor = torch.arange(4)
    assert pickle.loads(dumps(tensor)).tolist() == [0, 1, 2, 3]
    assert tensor.is_shared()
    assert sender.outstanding() == []
