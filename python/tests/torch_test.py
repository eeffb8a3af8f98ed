"""peermap.torch: single tensors, state dicts and the pool."""

import gc
import io
import time
import warnings

import pytest
from peers import here, keep
from support import PATIENCE, REAL_GPU, eventually, need, needs_real_gpu, refused

torch = need("torch")

from tensors import LONG_SLEEP, assortment, describe, model_on, new_model, place  # noqa: E402

import peermap.torch  # noqa: E402


@pytest.fixture(autouse=True)
def sender():
    with peermap.torch.default_client() as default:
        yield default


def test_every_sort_of_tensor_arrives_as_it_was(peer):
    tensors = assortment()
    envelopes = {name: peermap.torch.share(tensor) for name, tensor in tensors.items()}
    together = peermap.torch.share_state_dict(tensors)
    expected = {name: describe(tensor) for name, tensor in tensors.items()}
    assert (
        peer(
            lambda: {name: describe(peermap.torch.receive(one)) for name, one in envelopes.items()}
        )
        == expected
    )
    peer(lambda: keep(state=peermap.torch.receive_state_dict(together)))
    assert peer(lambda: {name: describe(one) for name, one in here.state.items()}) == expected
    assert peer(
        lambda: here.state["slice"].untyped_storage() is here.state["whole"].untyped_storage()
    )


def test_a_subclass_is_read_the_way_that_older_releases_need():
    class Marked(torch.Tensor):
        pass

    for tensor in (assortment()[name] for name in ("slice", "scalar", "empty_slice", "float8")):
        received = peermap.torch.receive(peermap.torch.share(tensor.as_subclass(Marked)))
        assert describe(received) == describe(tensor)


def test_a_write_shows_on_the_other_side_and_the_generic_calls_interoperate(client, peer):
    tensor = place(torch.zeros(2, 3))
    envelope = client.share(tensor[1])
    assert (
        peer(lambda: torch.from_dlpack(here.client.receive(envelope)).add_(1).tolist()) == [1] * 3
    )
    assert tensor.tolist() == [[0] * 3, [1] * 3]


def test_the_storage_is_kept_although_the_tensor_is_deleted_or_pointed_elsewhere(sender, peer):
    tensor = place(torch.full([1024], 7.0))
    address, envelope = tensor.data_ptr(), peermap.torch.share(tensor)
    tensor.data = place(torch.zeros(1))
    del tensor
    others = [place(torch.zeros(1024)) for _ in range(8)]
    assert address not in [other.data_ptr() for other in others]
    peer(lambda: keep(part=peermap.torch.receive(envelope)[:2]))
    assert (peer(lambda: here.part.tolist()), sender.outstanding()) == ([7, 7], [envelope])
    peer(lambda: keep(part=None))
    sender.wait_returned(envelope, PATIENCE)


@pytest.mark.parametrize("many", [False, True])
def test_a_lent_block_outlasts_its_storages_resizing(sender, peer, many):
    tensor = place(torch.full([1024], 7.0))
    envelope = peermap.torch.share_state_dict({"": tensor}) if many else sender.share(tensor)
    # Host memory cannot be resized, but moving it frees it too.
    tensor.untyped_storage().resize_(0) if REAL_GPU else tensor.share_memory_()
    _others = [place(torch.zeros(1024)) for _ in range(8)]
    receive = peermap.torch.receive_state_dict if many else peermap.torch.receive
    peer(lambda: keep(got=receive(envelope)))
    assert peer(lambda: (here.got[""] if many else here.got).mean().item()) == 7
    peer(lambda: keep(got=None))
    peermap.torch.reclaim()


def test_what_would_arrive_changed_is_refused():
    class Odd(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, arguments=(), keywords=None):
            return super().__torch_function__(function, types, arguments, keywords)

    plain = place(torch.ones(4, dtype=torch.uint8))
    with warnings.catch_warnings(action="ignore"):
        strange = [plain.view(torch.uint4), plain.view(torch.int2), plain.as_subclass(Odd)]
        strange.append(torch._efficientzerotensor(4))
        strange.append(torch.quantize_per_tensor(torch.ones(4), 0.5, 0, torch.quint8))
        if hasattr(plain, "refine_names"):
            strange.append(plain.refine_names("rows"))
    for tensor in strange:
        with refused("UNSUPPORTED"):
            peermap.torch.share(tensor, copy=True)


def test_an_update_whose_tensor_was_pointed_elsewhere_is_not_committed(client, name):
    peermap.torch.publish_state_dict(name, {"weight": place(torch.zeros(3))})
    with (
        refused("INVALID_ARGUMENT", "'weight' no longer"),
        peermap.torch.update_state_dict(name) as state,
    ):
        state["weight"].data = place(torch.ones(3))
    assert client.name_info(name).state == "torn"


def publish_two(name):
    tied = place(torch.zeros(3))
    peermap.torch.publish_state_dict(name, {"a": tied, "tied": tied, "b": place(torch.zeros(2))})


@pytest.mark.parametrize(
    ("wrong", "error"),
    [({"c": torch.ones(2)}, KeyError), ({"b": torch.ones(9)}, ValueError), ({"b": 1}, TypeError)],
)
def test_an_update_that_is_refused_before_it_writes_leaves_the_name_ready(
    client, name, wrong, error
):
    publish_two(name)
    before = client.name_info(name).generation
    with pytest.raises(error), peermap.torch.update_state_dict(name) as state:
        state.update({"a": torch.ones(3), **wrong})
    attached = peermap.torch.attach_state_dict(name)
    assert attached["a"].tolist() == [0, 0, 0]
    assert attached.attachment.info.generation == before


@pytest.mark.parametrize(
    "take",
    [
        lambda state: state["b"],
        lambda state: state.get("b"),
        lambda state: torch.from_dlpack(state.attachment.tensors()["b"]),
        lambda state: dict(state)["b"],
        lambda state: {**state}["b"],
        lambda state: ({} | state)["b"],
        lambda state: next(iter(state.values())),
        lambda state: next(iter(state.items()))[1],
    ],
)
def test_an_update_that_raises_after_an_untraceable_write_tears_the_name(client, name, take):
    publish_two(name)
    with pytest.raises(KeyError), peermap.torch.update_state_dict(name) as state:
        take(state).data.add_(1)
        state.update(wrong=torch.ones(2))
    assert client.name_info(name).state == "torn"


@pytest.mark.parametrize("mend", ["assign", "copy", "declare"])
def test_a_torn_name_stays_torn_until_all_of_it_has_been_written(client, name, mend):
    publish_two(name)
    client.update(name).close()
    with refused("PEER_LOST", "stays torn"), peermap.torch.update_state_dict(name) as state:
        state["a"] = torch.ones(3)
        state["b"][:1].fill_(1)
        state["b"] += 1
        state["b"] = state["b"].detach()
    with refused("PEER_LOST", "stays torn"), peermap.torch.update_state_dict(name) as state:
        state.update({key: torch.stack([state[key] + 1]).sum(0) for key in ("a", "b")})
    with refused("PEER_LOST", "stays torn"), peermap.torch.update_state_dict(name) as state:
        state["b"] = torch.ones(2)
        state["b"] += state["a"][:2]
        state["a"] = torch.ones(3)
    assert client.name_info(name).state == "torn"

    with peermap.torch.update_state_dict(name, whole=mend == "declare") as state:
        state["tied"] = torch.full((3,), 5.0)
        if mend == "assign":
            state["b"] = torch.full_like(state["b"], 7.0).to(state["b"])
        elif mend == "copy":
            state["b"].data.copy_(torch.full((2,), 7.0))
        else:
            torch.add(place(torch.ones(2)), 6, out=state["b"])
    attached = peermap.torch.attach_state_dict(name)
    assert (attached["a"].tolist(), attached["b"].tolist()) == ([5, 5, 5], [7, 7])


@pytest.mark.parametrize("chosen", [0, 1, 2])
def test_a_tensor_that_was_received_thrice_is_sent_on_under_its_own_loan(sender, peer, chosen):
    tensor = place(torch.arange(4))
    envelopes = [peermap.torch.share(tensor) for _ in range(3)]
    peer(lambda: keep(copies=[peermap.torch.receive(one) for one in envelopes]))
    forwarded = peer(lambda: peermap.torch.share(here.copies[chosen][1:]))
    peer(lambda: keep(copies=None))
    eventually(lambda: len(sender.outstanding()) == 1)
    assert sender.outstanding() == [envelopes[chosen]]
    assert peer(lambda: peermap.torch.receive(forwarded).tolist()) == [1, 2, 3]
    sender.wait_returned(envelopes[chosen], PATIENCE)


def test_frombuffer_keeps_a_freed_buffer_mapped(client):
    with client.alloc(8, "host") as buffer:
        tensor = torch.frombuffer(buffer, dtype=torch.int32)
    assert tensor.add_(1).tolist() == [1, 1]


def test_what_has_no_one_block_of_memory_is_refused(client):
    shrunk = torch.ones(4)
    shrunk.untyped_storage().resize_(0)
    with refused("INVALID_ARGUMENT", "reaches"):
        peermap.torch.share(shrunk)
    for strange in (
        torch.eye(2).to_sparse(),
        torch.empty(2, device="meta"),
        torch.empty(2, dtype=torch.bits8),
    ):
        with refused("UNSUPPORTED"):
            peermap.torch.share(strange, copy=True)
        with refused("UNSUPPORTED", "'odd"):
            peermap.torch.share_state_dict({"odd": strange})
    backwards = client.alloc(8, "host").tensor(4, "uint8", offset=7, strides=[-1])
    envelope = client.share(backwards)
    with refused("UNSUPPORTED", "negative strides"):
        peermap.torch.receive(envelope)
    assert client.receive(envelope).strides == (-1,)


@pytest.mark.parametrize("whole_module", [True, False])
def test_a_model_runs_on_shared_weights_that_stay_tied(sender, peer, whole_module):
    model = new_model()
    before = sender.stats().round_trips
    envelope = peermap.torch.share_state_dict(model if whole_module else model.state_dict())
    # The second is for the stream's timeline.
    assert sender.stats().round_trips - before <= 2
    assert type(envelope) is bytes
    peer(lambda: keep(model=model_on(peermap.torch.receive_state_dict(envelope))))
    assert peer(lambda: here.model.answer()) == model.answer()
    assert peer(lambda: here.model.head.weight.data_ptr() == here.model.embedding.weight.data_ptr())
    assert peer(lambda: here.model.head.weight is here.model.embedding.weight) == whole_module
    assert peer(lambda: len(list(here.model.buffers()))) == 3


def test_a_published_model_outlives_its_process(peer, name):
    def publish():
        model = new_model()
        peermap.torch.publish_state_dict(name, model)
        return model.answer()

    expected = peer(publish)
    peer.kill()
    state = peermap.torch.attach_state_dict(name)
    torch.save(state, io.BytesIO())
    model = model_on(state)
    state.attachment.close()
    del state
    assert model.answer() == expected
    assert model.head.weight is model.embedding.weight


def test_one_of_many_creates_the_state_dict(spawn, name):
    def attach():
        created = []

        def create():
            created.append(True)
            time.sleep(0.3)
            return {"weight": torch.rand(4)}

        return peermap.torch.attach_state_dict(name, create=create)["weight"].tolist(), len(created)

    ranks = [spawn() for _ in range(3)]
    for rank in ranks:
        rank.start(attach)
    weights, creations = zip(*(rank.finish() for rank in ranks), strict=True)
    assert (weights[0], weights[1], sum(creations)) == (weights[2], weights[2], 1)


def test_an_update_reaches_a_live_model(client, peer, name):
    first = peermap.torch.publish_state_dict(name, {"weight": place(torch.zeros(3))})
    peer(lambda: keep(state=peermap.torch.attach_state_dict(name, guarded=True)))
    with peermap.torch.update_state_dict(name) as state:
        assert client.name_info(name).state == "updating"
        state["weight"] += 1
    peer(lambda: here.client.wait_name(name, first + 1, timeout=PATIENCE))
    assert peer(lambda: here.state["weight"].tolist()) == [1] * 3

    with peermap.torch.update_state_dict(name) as state:
        with pytest.raises(ValueError, match="shape"):
            state["weight"] = torch.ones(1)
        state["weight"] = torch.full([3], 2.0)
        state.update({"weight": state["weight"] * 2})
    assert peer(lambda: here.state["weight"].tolist()) == [4] * 3


@pytest.mark.skipif(REAL_GPU, reason="needs the host backend")
def test_the_pool_needs_a_gpu():
    with refused("UNSUPPORTED", "no GPU"):
        peermap.torch.mem_pool()


@needs_real_gpu
def test_a_model_in_the_pool_is_published_uncopied_and_its_blocks_are_not_reused(peer, name):
    def load_and_publish():
        here.pool = peermap.torch.mem_pool(reserve=64 << 20)
        with torch.cuda.use_mem_pool(here.pool):
            state = {
                "a": torch.ones(1 << 20, device="cuda"),
                "b": torch.ones(1 << 20, device="cuda"),
            }
        peermap.torch.publish_state_dict(name, state, copy=False)
        state["a"] += 1
        del state
        with torch.cuda.use_mem_pool(here.pool):
            return [torch.zeros(1 << 20, device="cuda").sum().item() for _ in range(4)]

    peer(load_and_publish)
    peer(lambda: keep(pool=None))
    peer(lambda: torch.cuda.empty_cache())
    assert peer(lambda: torch.cuda.memory_reserved()) < 64 << 20
    peer.kill()
    imports = peermap.torch.default_client().stats().imports
    state = peermap.torch.attach_state_dict(name)
    assert [tensor.mean().item() for tensor in state.values()] == [2, 1]
    assert peermap.torch.default_client().stats().imports == imports + 1
    with refused("UNSUPPORTED", "mem_pool"):
        peermap.torch.publish_state_dict(name, {"a": torch.ones(1, device="cuda")}, copy=False)


@needs_real_gpu
@pytest.mark.parametrize("dropped", ["after", "before"])
def test_published_blocks_are_kept_by_their_own_pool_alone(peer, name, dropped):
    def publish_from_two_pools():
        peermap.torch.allocator()
        pools, state = {key: peermap.torch.mem_pool() for key in ("old", "new")}, {}
        for key in pools:
            with torch.cuda.use_mem_pool(pools[key]):
                state[key] = torch.ones(1 << 20, device="cuda")
        addresses = [tensor.data_ptr() for tensor in state.values()]
        if dropped == "before":
            del pools["old"]
        peermap.torch.publish_state_dict(name, state, copy=False)
        state["new"].untyped_storage().resize_(0)
        del state
        kept = []
        for key in ("none", "old", "new"):
            pools.pop(key, None)
            blocks = [block for one in torch.cuda.memory_snapshot() for block in one["blocks"]]
            used = {block["address"] for block in blocks if block["state"] == "active_allocated"}
            kept.append([address in used for address in addresses])
        return kept

    expected = [[dropped == "after", True], [False, True], [False, False]]
    assert peer(publish_from_two_pools) == expected
    assert [one.mean().item() for one in peermap.torch.attach_state_dict(name).values()] == [1, 1]


@needs_real_gpu
def test_the_allocator_serves_a_pool_of_ones_own(peer, name):
    def publish():
        here.pool = torch.cuda.MemPool(peermap.torch.allocator())
        with torch.cuda.use_mem_pool(here.pool):
            state = {"weight": torch.full([4], 3.0, device="cuda")}
        peermap.torch.publish_state_dict(name, state, copy=False)
        del state
        with torch.cuda.use_mem_pool(here.pool):
            torch.zeros(4, device="cuda").sum().item()

    peer(publish)
    assert peer.exit() == 0
    assert peermap.torch.attach_state_dict(name)["weight"].tolist() == [3] * 4


@needs_real_gpu
def test_the_receiver_waits_for_the_senders_stream_and_no_host_does(peer):
    tensor = torch.zeros(1 << 20, device="cuda")
    warm = peermap.torch.share(tensor.fill_(1))
    peer(lambda: peermap.torch.receive(warm).mean().item())
    with torch.cuda.stream(torch.cuda.Stream()):
        peermap.torch.share(tensor)
        torch.cuda._sleep(2 * LONG_SLEEP)
        envelope = peermap.torch.share(tensor.fill_(7))
        peer(lambda: keep(tensor=peermap.torch.receive(envelope)))
        assert not torch.cuda.current_stream().query()
    assert peer(lambda: here.tensor.mean().item()) == 7


@needs_real_gpu
def test_sending_on_from_another_stream_waits_for_the_first_sender(spawn):
    forwarder, last = spawn(), spawn()
    tensor = torch.zeros(1 << 20, device="cuda")

    def send(value, sleep):
        torch.cuda._sleep(sleep)
        envelope = peermap.torch.share(tensor.fill_(value))

        def forward():
            with torch.cuda.stream(torch.cuda.Stream()):
                received = peermap.torch.receive(envelope)
            with torch.cuda.stream(torch.cuda.Stream()):
                return peermap.torch.share(received)

        forwarded = forwarder(forward)
        written = torch.cuda.current_stream().query()
        return written, last(lambda: peermap.torch.receive(forwarded).mean().item())

    send(1, 1)
    assert send(7, 2 * LONG_SLEEP) == (True, 7)


@needs_real_gpu
@pytest.mark.parametrize("how", ["received on", "dropped on", "recorded", "recorded by PyTorch"])
def test_a_loan_returns_only_behind_the_receivers_queued_work(sender, peer, how):
    tensor = torch.full([1 << 20], 7.0, device="cuda")
    envelope = peermap.torch.share(tensor)

    def read_slowly():
        side, default = torch.cuda.Stream(), torch.cuda.current_stream()
        # peermap follows PyTorch's own streams unasked.
        side = torch.cuda.ExternalStream(side.cuda_stream)
        here.copy = torch.zeros(1 << 20, device="cuda")
        with torch.cuda.stream(side if how == "received on" else default):
            received = peermap.torch.receive(envelope)
        torch.cuda.synchronize()
        with torch.cuda.stream(side):
            torch.cuda._sleep(LONG_SLEEP)
            here.copy.copy_(received)
        if how == "recorded":
            peermap.torch.record_stream(received, side)
        if how == "recorded by PyTorch":
            generic = torch.Stream(side.stream_id, side.device_index, side.device_type)
            received.record_stream(generic)
        with torch.cuda.stream(side if how == "dropped on" else default):
            del received
        return side.query()

    assert not peer(read_slowly)
    sender.wait_returned(envelope, PATIENCE)
    tensor.zero_()
    torch.cuda.synchronize()
    assert peer(lambda: (torch.cuda.synchronize(), here.copy.mean().item())[1]) == 7


@needs_real_gpu
def test_an_attached_tensor_stays_mapped_for_a_recorded_stream(sender, peer, name):
    peermap.torch.publish_state_dict(name, {"w": torch.full([1 << 20], 7.0, device="cuda")})

    def read_slowly():
        side = torch.cuda.ExternalStream(torch.cuda.Stream().cuda_stream)
        attached = peermap.torch.attach_state_dict(name)["w"]
        copy = torch.zeros_like(attached)
        torch.cuda.synchronize()
        with torch.cuda.stream(side):
            torch.cuda._sleep(LONG_SLEEP)
            copy.copy_(attached)
        attached.record_stream(side)
        del attached
        gc.collect()
        side.synchronize()
        return copy.mean().item()

    assert peer(read_slowly) == 7


@needs_real_gpu
def test_dropping_a_tensor_leaves_a_graph_capture_whole(sender, peer):
    envelope = peermap.torch.share(torch.ones(4, device="cuda"))

    def capture():
        received, counter = peermap.torch.receive(envelope), torch.zeros(1, device="cuda") + 0
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            counter += 1
            del received
            time.sleep(0.05)
        graph.replay()
        return counter.item()

    assert peer(capture) == 1
    eventually(lambda: not sender.outstanding())
