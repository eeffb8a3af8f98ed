"""Whole modules on shared state: what travels, guards, private copies and sources."""

import copy
import gc
import io
import os
import pickle
import signal
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
from peers import here, keep
from support import PATIENCE, REAL_GPU, need, needs_real_gpu, refused, run_script, start_script

torch = need("torch")

from modules import Chain, Doubled, Rich, Scaled  # noqa: E402

import peermap.torch  # noqa: E402

WHERE = "cuda" if REAL_GPU else "cpu"


@pytest.fixture(autouse=True)
def _own_client():
    with peermap.torch.default_client():
        yield


def rich():
    model = Rich(3)
    for tensor in (*model.parameters(), *model.buffers()):
        if not isinstance(tensor, Doubled):
            tensor.data = tensor.data.to(WHERE)
    return model


def built_from(state, kind=Chain):
    with torch.device("meta"):
        model = kind()
    model.load_state_dict(state, assign=True)
    return model


def attached(name, **options):
    return built_from(peermap.torch.attach_state_dict(name, **options))


def result_of(model):
    return model(torch.ones(2, 4, device=WHERE)).tolist()


def fill(name, value, **options):
    with peermap.torch.update_state_dict(name, timeout=PATIENCE, **options) as state:
        for key in list(state):
            state[key] = torch.full((20_000,), value, dtype=torch.int64)


@pytest.fixture
def chain(name):
    peermap.torch.publish_state_dict(name, Chain().to(WHERE))
    return name


def test_a_module_that_is_built_on_meta_computes_the_same(name, peer):
    model = rich()
    peermap.torch.publish_state_dict(name, model)
    envelope = peermap.torch.share_state_dict(model, copy=not REAL_GPU)
    peer(lambda: keep(one=built_from(peermap.torch.attach_state_dict(name), Rich)))
    peer(lambda: keep(other=built_from(peermap.torch.receive_state_dict(envelope), Rich)))
    assert peer(lambda: (result_of(here.one), result_of(here.other))) == (result_of(model),) * 2
    assert peer(lambda: (type(here.one.scaled), type(here.other.doubled))) == (Scaled, Doubled)


def test_an_update_reaches_a_subclass_and_refuses_other_extra_state(name):
    model = rich()
    peermap.torch.publish_state_dict(name, model)
    served = built_from(peermap.torch.attach_state_dict(name), Rich)
    with torch.no_grad():
        model.doubled.half_value += 1
        model.scaled += 1
    with peermap.torch.update_state_dict(name) as state:
        state.update(model.state_dict())
        with pytest.raises(ValueError, match="_extra_state differs"):
            state["_extra_state"] = {"power": 9}
    assert result_of(served) == result_of(model)


def test_an_envelope_runs_no_code_and_an_entry_that_cannot_travel_is_named():
    envelope = peermap.torch.share_state_dict(
        {"sparse": torch.eye(3).to_sparse(), "step": 7}, copy=True
    )
    state = peermap.torch.receive_state_dict(envelope)
    assert (state["sparse"].to_dense().tolist(), state["step"]) == (torch.eye(3).tolist(), 7)
    with refused("UNSUPPORTED", "'hook'.*needs posix.getpid"):
        peermap.torch.receive_state_dict(peermap.torch.share_state_dict({"hook": os.getpid}))
    with refused("UNSUPPORTED", "cannot share 'lock'"):
        peermap.torch.share_state_dict({"lock": threading.Lock()})


def test_dtensors_travel_as_their_shards(name, peer):
    def round_trip():
        import torch.distributed as dist
        from torch.distributed.tensor import Shard, distribute_tensor

        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
        mesh = dist.device_mesh.init_device_mesh("cpu", (1,))
        layers = [torch.nn.Linear(2, 2, bias=False) for _ in range(2)]
        for value, layer in enumerate(layers):
            layer.weight = torch.nn.Parameter(
                distribute_tensor(torch.full((2, 2), value + 1.0), mesh, [Shard(0)])
            )
        peermap.torch.publish_state_dict(name, layers[0])
        state = peermap.torch.attach_state_dict(name)
        layers[1].load_state_dict(state)
        return type(state["weight"]).__name__, layers[1].weight.full_tensor().tolist()

    peer(lambda: os.environ.update(GLOO_SOCKET_IFNAME="lo"))
    assert peer(round_trip) == ("Tensor", [[1, 1], [1, 1]])


def test_no_pass_mixes_two_versions(chain, spawn):
    def serve():
        versions = set()
        while 20 not in versions:
            (version,) = set(here.model.forward().round().tolist())
            versions.add(version)
        return len(versions)

    readers = [spawn(), spawn()]
    for reader in readers:
        reader(lambda: keep(model=attached(chain)))
        reader.start(serve)
    for version in range(1, 21):
        fill(chain, version)
    assert min(reader.finish() for reader in readers) > 5


def test_a_bare_state_dict_keeps_updates_out_until_it_is_guarded(chain, peer):
    peer(lambda: keep(state=peermap.torch.attach_state_dict(chain)))
    with refused("DENIED", f"PID {peer.pid} "):
        fill(chain, 1)
    fill(chain, 2, coordinated=True)
    peer(lambda: keep(guard=here.state.guard()) or here.guard.__enter__())
    with (
        refused("TIMEOUT", f"PID {peer.pid} .*holds a guard"),
        peermap.torch.update_state_dict(chain, timeout=1),
    ):
        pass
    peer.kill()
    fill(chain, 3)


def test_a_module_is_guarded_by_a_state_dict_that_is_attached_in_the_call(name):
    peermap.torch.publish_state_dict(name, torch.nn.Linear(4, 2).to(WHERE))
    printed = run_script(f"""
        import torch, peermap.torch
        served = torch.nn.Linear(4, 2)
        served.load_state_dict(peermap.torch.attach_state_dict({name!r}), assign=True)
        print(*peermap.torch.names_of(served))
    """)
    assert printed.split() == [name]


def test_a_backward_pass_is_refused_after_an_update(chain):
    model, scale = attached(chain), torch.ones((), requires_grad=True, device=WHERE)
    fill(chain, 1)
    model(scale).sum().backward()
    assert scale.grad == 8
    loss = model(scale).sum()
    fill(chain, 2)
    with refused("STALE", "changed since the forward pass"):
        loss.backward()
    fill(chain, 3)


def test_compiled_code_keeps_updates_out_until_the_program_guards_it(chain, peer):
    peer(lambda: keep(model=attached(chain)))
    peer(lambda: keep(compiled=torch.compile(here.model, backend="eager", fullgraph=True)))
    assert peer(lambda: here.compiled().tolist()) == [0] * 8
    with refused("DENIED", "without guards"):
        fill(chain, 1)

    def run_guarded():
        with peermap.torch.guard(here.model):
            return here.compiled().tolist()

    peer(run_guarded)
    fill(chain, 1)
    assert peer(run_guarded) == [1] * 8


@needs_real_gpu
def test_a_graph_survives_a_sleep(chain, client):
    model, graph = attached(chain), torch.cuda.CUDAGraph()
    with torch.no_grad(), peermap.torch.guard(model), torch.cuda.graph(graph):
        result = model()
    client.sleep(chain)
    client.wake(chain)
    fill(chain, 2)
    with peermap.torch.guard(model):
        graph.replay()
    assert result.tolist() == [2] * 8


def test_a_copy_of_a_module_is_an_ordinary_module(chain):
    model = attached(chain)
    assert peermap.torch.names_of(model) == [chain]
    saved = io.BytesIO()
    torch.save(model, saved)
    copies = copy.deepcopy(model), torch.load(io.BytesIO(saved.getvalue()), weights_only=False)
    fill(chain, 1)
    assert [one().sum().item() for one in (model, *copies)] == [8, 0, 0]
    assert peermap.torch.names_of(copies[0]) == []
    assert type(pickle.loads(pickle.dumps(peermap.torch.attach_state_dict(chain)))) is dict


@pytest.mark.parametrize("use", [copy.deepcopy, lambda model: model.double()], ids=["copy", "cast"])
def test_a_module_can_be_copied_and_cast_after_a_wake(chain, client, use):
    fill(chain, 1)
    model = attached(chain)
    client.sleep(chain)
    with refused("UNREACHABLE", "asleep"):
        model.half()
    client.wake(chain)
    assert use(model)().tolist() == [1] * 8


def test_only_a_copy_of_a_recurrent_layer_offers_its_weights_to_cudnn(name, monkeypatch):
    peermap.torch.publish_state_dict(name, torch.nn.LSTM(4, 4).to(WHERE))
    model = built_from(peermap.torch.attach_state_dict(name), lambda: torch.nn.LSTM(4, 4))
    copies, offered = (copy.deepcopy(model), pickle.loads(pickle.dumps(model))), []
    monkeypatch.setattr(torch.nn.Parameter, "is_cuda", True, raising=False)
    monkeypatch.setattr(torch.backends.cudnn, "is_acceptable", offered.append)
    for layer in (model, *copies):
        layer.flatten_parameters()
    assert list(map(id, offered)) == [id(one.weight_ih_l0) for one in copies]


def test_torch_func_still_works_on_other_recurrent_layers(chain):
    _shared, layer, x = attached(chain), torch.nn.GRU(2, 2), torch.ones(1, 2)
    gradients = torch.func.grad(lambda all_: torch.func.functional_call(layer, all_, x)[0].sum())
    found = gradients(dict(layer.named_parameters()))
    layer(x)[0].sum().backward()
    torch.testing.assert_close(found["weight_ih_l0"], layer.weight_ih_l0.grad)


@needs_real_gpu
@pytest.mark.filterwarnings("ignore:RNN module weights are not part")
@pytest.mark.parametrize("kind", [torch.nn.LSTM, torch.nn.GRU, torch.nn.RNN])
def test_a_recurrent_layer_follows_an_update_after_its_first_pass(name, kind):
    older, newer, x = kind(4, 4).cuda(), kind(4, 4).cuda(), torch.ones(2, 4, device="cuda")
    peermap.torch.publish_state_dict(name, older)
    model = built_from(peermap.torch.attach_state_dict(name), lambda: kind(4, 4))
    torch.testing.assert_close(model(x), older(x))
    with peermap.torch.update_state_dict(name, timeout=PATIENCE) as state:
        state.update(newer.state_dict())
    torch.testing.assert_close(model(x), newer(x))


def test_a_replica_runs_on_its_own_weights(chain):
    model = attached(chain)
    replica = model._replicate_for_data_parallel()
    replica.weights = torch.nn.ParameterList([torch.ones(1)])
    assert replica().tolist() == [1]
    assert model().tolist() == [0] * 8


def test_a_pass_that_a_guards_holder_waits_for_goes_before_an_update(chain, peer):
    model, results = attached(chain), []
    peer(lambda: None)
    with peermap.torch.guard(model):
        peer.start(lambda: fill(chain, 1))
        with pytest.raises(peermap.Error, match="update"), ThreadPoolExecutor(1) as pool:
            while True:
                pool.submit(lambda: peermap.torch.guard(model, timeout=0.05).close()).result()
        worker = threading.Thread(target=lambda: results.append(model().tolist()))
        worker.start()
        worker.join(PATIENCE)
        assert results == [[0] * 8]
    peer.finish()


def test_a_received_sparse_tensor_is_let_go():
    sparse = torch.eye(300, device=WHERE).to_sparse()
    state = peermap.torch.receive_state_dict(
        peermap.torch.share_state_dict({"x": sparse}, copy=True)
    )
    received = weakref.ref(state.pop("x"))
    assert received() is None


@pytest.mark.parametrize(
    "convert",
    [
        lambda model, x: torch.export.export(model, (x,), strict=True).module(),
        lambda model, x: torch.export.export(model, (x,), strict=False).module(),
        torch.jit.trace,
        lambda model, _x: torch.jit.script(model),
    ],
    ids=["strict", "lenient", "trace", "script"],
)
def test_a_module_can_still_be_scripted_and_exported(name, client, convert):
    peermap.torch.publish_state_dict(name, torch.nn.Sequential(torch.nn.Linear(4, 2)).to(WHERE))
    state = peermap.torch.attach_state_dict(name)
    model = built_from(state, lambda: torch.nn.Sequential(torch.nn.Linear(4, 2)))
    x = torch.ones(2, 4, device=WHERE)
    expected = model(x).tolist()
    assert convert(model, x)(x).tolist() == expected
    # The module itself still takes guards, once the program has promised to guard the result.
    with peermap.torch.guard(model):
        pass
    client.sleep(name)
    with refused("UNREACHABLE", "asleep"):
        model(x)


def test_a_model_sleeps_and_wakes_under_its_reader(chain, client, peer):
    fill(chain, 1)
    peer(lambda: keep(model=attached(chain)))
    client.sleep(chain)
    with refused("UNREACHABLE", "asleep"):
        peer(lambda: here.model())
    client.wake(chain)
    assert peer(lambda: here.model().tolist()) == [1] * 8
    client.sleep(chain)
    assert attached(chain, create=Chain)().tolist() == [1] * 8


@pytest.mark.parametrize("step", ["name_info", "wake"])
@pytest.mark.parametrize("change", ["remove_name", "wake"])
def test_a_sleeping_name_may_change_while_it_is_asked_for(chain, client, monkeypatch, step, change):
    fill(chain, 1)
    client.sleep(chain)
    stock = getattr(peermap.Client, step)

    def overtaken(*arguments, **options):
        monkeypatch.undo()
        getattr(client, change)(chain)
        return stock(*arguments, **options)

    monkeypatch.setattr(peermap.Client, step, overtaken)
    assert attached(chain, create=Chain)().tolist() == [int(change == "wake")] * 8


def test_a_sleeping_name_is_woken_only_for_its_own_source(client, name):
    def get(source, value):
        def create():
            # The old version would take room on the GPU.
            states.append(client.name_info(name).state)
            return {"weight": torch.full((4,), value, device=WHERE)}

        return peermap.torch.attach_state_dict(name, create=create, source=[source])[
            "weight"
        ].tolist()

    states = []
    for source, value, expected in (("one", 1, 1), ("one", 2, 1), ("two", 3, 3)):
        assert get(source, value) == [expected] * 4
        gc.collect()
        client.sleep(name)
    assert states == ["filling", "asleep"]


@pytest.mark.skipif(REAL_GPU, reason="is for the host backend")
def test_a_forked_child_has_guards_of_its_own(chain):
    model = attached(chain)
    fill(chain, 1)
    if (child := os.fork()) == 0:
        try:
            os._exit(int(model().sum()))
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 8


@pytest.mark.skipif(REAL_GPU, reason="is for the host backend")
def test_a_forked_child_that_gets_no_guard_does_not_compute(chain):
    model = attached(chain)
    if (child := os.fork()) == 0:
        try:
            os.environ["PEERMAP_SOCKET"] += ".absent"
            for _ in range(2):
                with refused("UNAVAILABLE", "absent"):
                    model()
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 0


def test_private_tensors_can_be_trained_and_a_write_to_the_others_is_explained(chain):
    model = attached(chain, private="weights.0")
    model().sum().backward()
    torch.optim.SGD([model.weights[0]], lr=20_000).step()
    assert model().round().tolist() == [-1] + [0] * 7
    assert attached(chain)().tolist() == [0] * 8
    with refused("DENIED", "optimizer would write.*private"):
        torch.optim.SGD(model.parameters(), lr=1).step()
    with refused("DENIED", "load_state_dict would write to weights.1"):
        model.load_state_dict(Chain().state_dict())
    with refused("INVALID_ARGUMENT", "no tensor matches"):
        attached(chain, private=["absent"])


@pytest.mark.skipif(REAL_GPU, reason="is for the host backend")
def test_a_crash_on_a_write_names_the_cause(chain):
    text = (
        f"import peermap.torch; peermap.torch.attach_state_dict({chain!r})['weights.0'].data += 1"
    )
    with start_script(text) as process:
        errors = process.communicate(timeout=3 * PATIENCE)[1]
    assert process.returncode == -signal.SIGSEGV
    assert f'read-only tensor of the name "{chain}"' in errors


def test_a_changed_source_is_loaded_anew(name, tmp_path):
    file, loads = tmp_path / "weights", []

    def get(revision="first"):
        def create():
            loads.append(revision)
            return {"value": torch.tensor([int(file.read_text())])}

        return peermap.torch.attach_state_dict(name, create=create, source=[tmp_path, revision])

    file.write_text("1")
    old = get()
    assert get()["value"] == 1
    file.write_text("2")
    assert (get()["value"], get("second")["value"], old["value"]) == (2, 2, 1)
    assert loads == ["first", "first", "second"]
