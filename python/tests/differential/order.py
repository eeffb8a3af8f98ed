"""A receiver sees what the sender has written, or learns that it never was."""

import threading
from concurrent.futures import ThreadPoolExecutor

import torch

from differential.kit import (
    INSTALLED,
    context,
    delay,
    full,
    holds,
    program,
    start,
    warm_up,
    written_late,
)


def _send_unwritten(pipe):
    warm_up()
    pipe.send(written_late(1, 10))
    pipe.recv()


def _expect_an_error_about(sender, compute):
    try:
        seen = compute()
    except Exception as error:
        assert f"PID {sender.pid}" in str(error), error
    else:
        raise AssertionError(f"the unwritten tensor reads {seen}")


@program(needs_gpu=True, stock_is_right=False)
def the_sender_is_killed_before_its_write():
    sender, pipe = start(_send_unwritten)
    warm_up()
    tensor = pipe.recv()

    def compute():
        sender.kill()
        return tensor.max().item()

    _expect_an_error_about(sender, compute)
    _, pipe = start(_echo_sum)
    pipe.send(full(1, 8))
    assert pipe.recv() == 8


def _echo_sum(pipe):
    pipe.send(pipe.recv().sum().item())


@program(needs_gpu=True, stock_is_right=False)
def the_sender_is_killed_under_a_receiving_thread():
    sender, pipe = start(_send_unwritten)
    warm_up()
    pipe.poll(None)
    threading.Timer(2, sender.kill).start()
    computed = ThreadPoolExecutor(1).submit(lambda: pipe.recv().max().item())
    _expect_an_error_about(sender, computed.result)


def _send_and_exit(pipe):
    warm_up()
    pipe.send(written_late(1, 2))
    pipe.recv()


@program(stock_is_right=False)
def the_sender_exits_with_its_write_queued():
    sender, pipe = start(_send_and_exit)
    warm_up()
    tensor = pipe.recv()
    pipe.send(None)
    sender.join()
    assert holds(tensor, 1)


def _put_and_exit(queue):
    warm_up()
    whole = written_late(1)
    queue.put({"whole": whole, "other": full(2, 8), "label": torch.tensor([7])})
    queue.put(whole[4:])


@program(stock_is_right=False)
def the_sender_is_joined_before_the_get():
    queue = context.Queue()
    sender = context.Process(target=_put_and_exit, args=(queue,))
    sender.start()
    sender.join()
    assert sender.exitcode == 0
    first, tail = queue.get(), queue.get()
    assert holds(first["whole"], 1) and holds(first["other"], 2) and first["label"].item() == 7
    tail.fill_(3)
    assert first["whole"][3:5].tolist() == [1, 3]
    if INSTALLED:
        import peermap.torch

        names = peermap.torch.default_client().list_names()
        assert not [name for name in names if name.size == first["other"].nbytes]


def _send_and_overwrite(pipe):
    warm_up()
    pipe.send(buffer := full(1))
    pipe.recv()
    buffer.fill_(2)
    pipe.recv()


@program(needs_gpu=True)
def the_sender_overwrites_what_the_receiver_has_dropped():
    _sender, pipe = start(_send_and_overwrite)
    warm_up()
    tensor = pipe.recv()
    delay(1)
    copy = tensor.clone()
    del tensor
    pipe.send(None)
    assert holds(copy, 1)


def _put_under_a_side_stream(pipe, queue):
    warm_up()
    with torch.cuda.stream(torch.cuda.Stream()):
        for value in range(4):
            tensor = full(-1)
            delay(0.3)
            queue.put([tensor.fill_(value)])
    pipe.recv()


@program(needs_gpu=True, stock_is_right=False)
def a_put_under_a_side_stream():
    queue = context.Queue()
    _sender, _pipe = start(_put_under_a_side_stream, queue)
    warm_up()
    assert [holds(queue.get()[0], value) for value in range(4)] == [True] * 4
