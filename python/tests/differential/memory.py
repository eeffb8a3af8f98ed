"""A tensor keeps its memory while it is in use, and no longer."""

import pickle
import time

import torch

from differential.kit import (
    GPU,
    INSTALLED,
    SECOND,
    SIZE,
    delay,
    dumps,
    eventually,
    free_block,
    full,
    holds,
    overwrite_free_blocks,
    program,
    start,
    synchronize,
    warm_up,
)


def _send_and_resize(pipe):
    held, in_transit = full(1), full(2)
    pipe.send(held)
    pipe.recv()
    message = dumps(in_transit)
    for tensor in (held, in_transit):
        free_block(tensor)
    _others = overwrite_free_blocks()
    pipe.send_bytes(message)
    pipe.recv()


@program()
def resized_storages():
    _, pipe = start(_send_and_resize)
    held = pipe.recv()
    pipe.send(None)
    in_transit = pipe.recv()
    assert holds(held, 1) and holds(in_transit, 2)


def _send_and_reuse(pipe):
    pipe.send(full(1))
    pipe.recv()
    time.sleep(0.3)
    _others = overwrite_free_blocks()
    pipe.recv()


def _read_on_a_side_stream(enter, record):
    """peermap covers these streams unasked. torch_test.py tests record_stream by itself."""
    _, pipe = start(_send_and_reuse)
    warm_up()
    tensor, side = pipe.recv(), torch.cuda.Stream()
    if record:
        side = torch.cuda.ExternalStream(side.cuda_stream)
    side.wait_stream(torch.cuda.current_stream())
    with enter(side):
        delay(1.5)
        copy = tensor.clone()
    if record:
        tensor.record_stream(side)
    del tensor
    pipe.send(None)
    side.synchronize()
    assert holds(copy, 1)


@program(needs_gpu=True)
def the_receiver_records_a_stream():
    _read_on_a_side_stream(torch.cuda.stream, record=True)


@program(needs_gpu=True)
def the_receiver_does_not_record_its_stream():
    _read_on_a_side_stream(torch.cuda.stream, record=False)
    if hasattr(torch.cuda.Stream, "__enter__"):
        _read_on_a_side_stream(lambda side: side, record=False)


@program(needs_gpu=True)
def the_receiver_does_not_record_an_external_stream():
    def enter(side):
        return torch.cuda.stream(torch.cuda.ExternalStream(side.cuda_stream))

    _read_on_a_side_stream(enter, record=False)


@program(needs_gpu=True, needs="cupy")
def the_receiver_reads_with_another_library():
    import cupy

    side = cupy.cuda.Stream(non_blocking=True)
    spin = cupy.RawKernel(
        'extern "C" __global__ void spin(long long n) { for (n += clock64(); clock64() < n;); }',
        "spin",
    )

    def read(array, seconds):
        with side:
            spin((1,), (1,), (int(seconds * SECOND),))
            return array.copy()

    warm_up()
    read(cupy.zeros(SIZE, "float32"), 0)
    for convert in (
        cupy.from_dlpack,
        cupy.asarray,
        lambda tensor: cupy.from_dlpack(torch.utils.dlpack.to_dlpack(tensor)),
    ):
        _, pipe = start(_send_and_reuse)
        array = convert(pipe.recv())
        synchronize()
        copy = read(array, 1.5)
        del array
        pipe.send(None)
        side.synchronize()
        assert holds(torch.from_dlpack(copy), 1)


@program(needs_gpu=True)
def the_receiver_prefetches_on_a_side_stream():
    _, pipe = start(_send_and_reuse)
    warm_up()
    side = torch.cuda.Stream()
    with torch.cuda.stream(side):
        tensor = pipe.recv()
    torch.cuda.current_stream().wait_stream(side)
    delay(1.5)
    copy = tensor.clone()
    with torch.cuda.stream(side):
        del tensor
    pipe.send(None)
    assert holds(copy, 1)


def _drop_each(pipe, busy=False):
    weights = torch.ones(4096, 4096, dtype=torch.bfloat16, device="cuda") if busy else None
    while True:
        tensor = pipe.recv()
        total = tensor[:8].sum().item()
        pipe.send(total)
        pipe.recv()
        del tensor
        synchronize()
        pipe.send("dropped")
        while busy and not pipe.poll():
            for _ in range(1000):
                weights @ weights
            synchronize()


@program(needs_gpu=True, stock_is_right=False)
def the_sender_records_a_stream():
    _, pipe = start(_drop_each)
    warm_up()
    tensor, side = full(1), torch.cuda.Stream()
    for message in (tensor, None):
        pipe.send(message)
        pipe.recv()
    time.sleep(0.1)
    with torch.cuda.stream(side):
        delay(1)
        copy = tensor.clone()
    tensor.record_stream(side)
    del tensor
    _others = [full(-1) for _ in range(4)]
    side.synchronize()
    assert holds(copy, 1)


def _share_of_gpu(fraction):
    total = torch.cuda.mem_get_info()[1]
    return torch.empty(int(total * fraction), dtype=torch.uint8, device="cuda")


def _hand_over(busy):
    _, pipe = start(_drop_each, busy)
    for frees_first, empties in ((False, True), (False, False), (True, False)):
        tensor = _share_of_gpu(0.5)
        pipe.send(tensor)
        pipe.recv()
        if frees_first:
            tensor = None
        pipe.send(None)
        pipe.recv()
        tensor = None
        if empties:
            torch.cuda.empty_cache()
            free, total = torch.cuda.mem_get_info()
            assert free > 0.6 * total
        _share_of_gpu(0.6)[:8].fill_(1).sum().item()
        torch.cuda.empty_cache()


@program(alone=True)
def the_sender_allocates_what_was_dropped():
    _hand_over(busy=False)


@program(alone=True)
def the_sender_allocates_what_a_busy_receiver_dropped():
    _hand_over(busy=True)


def _send_half(pipe):
    pipe.send(_share_of_gpu(0.5))
    pipe.recv()
    torch.cuda.ipc_collect()
    torch.cuda.empty_cache()
    pipe.send(None)
    pipe.recv()
    pipe.send(_share_of_gpu(0.5))
    pipe.recv()


@program(alone=True)
def the_receiver_allocates_what_the_sender_freed_or_left():
    sender, pipe = start(_send_half)
    pipe.recv()[:8].sum().item()
    pipe.send(None)
    pipe.recv()
    _share_of_gpu(0.6)
    torch.cuda.empty_cache()
    pipe.send(None)
    pipe.recv()[:8].sum().item()
    pipe.send(None)
    sender.join()
    _share_of_gpu(0.6)


def _load_each(pipe):
    kept = []
    while message := pipe.recv_bytes():
        kept.append(pickle.loads(message))
        pipe.send([holds(tensor, value) for value, tensor in enumerate(kept[-1])])
        if len(kept) == 1:
            kept[0] = None
    del kept
    pipe.send(None)
    pipe.recv()


# On the CPU, PyTorch gives a descriptor out once.
@program(stock_is_right=GPU)
def one_pickle_is_loaded_again_and_by_two_ranks():
    pipes = [start(_load_each)[1] for _ in range(2)]
    tensors = [full(0), full(1)]
    message = dumps(tensors)
    for pipe in pipes * 3:
        pipe.send_bytes(message)
        assert pipe.recv() == [True, True]
    del tensors
    for pipe in pipes:
        pipe.send_bytes(b"")
        pipe.recv()
    if GPU and INSTALLED:
        eventually(lambda: torch.cuda.memory_allocated() == 0)
