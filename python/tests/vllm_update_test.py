"""A trainer's updates, inside the real vLLM on the CPU."""

import collections
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from peers import here
from support import dump, eventually
from vllm_support import TRAINED, only_name, tiny

# isort: split
import safetensors.torch
import torch
import vllm_engine
from vllm_workers import Engine, ordinary, send_weights

import peermap.torch
import peermap.vllm

pytest_plugins = ["vllm_support", "vllm_workers"]
pytestmark = [pytest.mark.timeout(300), pytest.mark.usefixtures("_no_names")]


def test_an_engine_with_other_options_leaves_trained_weights(spawn, checkpoints, expected):
    first = Engine(spawn, checkpoints[0], **TRAINED)
    send_weights(tiny(1), first)
    first.peer.kill()
    Engine(spawn, checkpoints[0], hf_overrides={"rms_norm_eps": 0.1}, **TRAINED).peer.kill()
    assert Engine(spawn, checkpoints[0], **TRAINED).digests() == expected[1]


def test_changed_files_replace_a_name_only_until_it_has_an_update(
    spawn, client, tmp_path, expected
):
    tiny(1).save_pretrained(tmp_path)
    Engine(spawn, tmp_path, **TRAINED).peer.kill()
    tiny(0).save_pretrained(tmp_path)
    engine = Engine(spawn, tmp_path, **TRAINED)
    assert engine.digests() == expected[0]
    send_weights(tiny(1), engine)
    engine.peer.kill()
    client.sleep(only_name(client).name)
    (tmp_path / "model.safetensors").touch()
    assert Engine(spawn, tmp_path, **TRAINED).digests() == expected[1]


def test_an_engine_with_other_kernels_leaves_an_update(spawn, checkpoints, expected):
    folder = checkpoints[0]

    def start_with_other_kernels():
        from peermap.vllm import _state

        _state.has_same_kernels = lambda _model, _state: False
        vllm_engine.start(folder, load_format="peermap", **TRAINED)

    Engine(spawn, folder, **TRAINED).peer.kill()
    with pytest.raises(RuntimeError, match="other kernels, and is now removed"):
        spawn()(start_with_other_kernels)
    engine = Engine(spawn, folder, **TRAINED)
    send_weights(tiny(1), engine)
    engine.peer.kill()
    with pytest.raises(RuntimeError, match="other kernels, and has a trainer's update"):
        spawn()(start_with_other_kernels)
    assert Engine(spawn, folder, **TRAINED).digests() == expected[1]


def test_replicas_get_an_update_once_and_a_restart_keeps_it(spawn, client, checkpoints, expected):
    replicas = [Engine(spawn, checkpoints[0], **TRAINED) for _ in range(2)]
    start = only_name(client).generation
    for updates, seed in enumerate((1, 0, 1), 1):
        send_weights(tiny(seed), *replicas)
        assert [one.digests() for one in replicas] == [expected[seed]] * 2
        assert only_name(client).generation == start + updates
        assert peermap.torch.default_client().outstanding() == []
    for one in replicas:
        one.peer.kill()
    restarted = Engine(spawn, checkpoints[0], **TRAINED)
    assert restarted.digests() == expected[1]
    send_weights(tiny(0).state_dict(), restarted)
    assert restarted.digests() == expected[0]
    send_weights(tiny(1), restarted)
    assert Engine(spawn, checkpoints[0]).digests() == expected[0]


def test_a_refused_update_changes_nothing(spawn, checkpoints, expected):
    replicas = [Engine(spawn, checkpoints[0], **TRAINED) for _ in range(2)]
    good = tiny(1).state_dict()
    for key, cause in (("model.norm.weight", "Size"), ("model.absent.weight", "absent")):
        with pytest.raises(Exception, match=cause):
            send_weights(good | {key: torch.ones(3)}, *replicas)
    with pytest.raises(peermap.Error, match=str(replicas[1].peer.pid)):
        send_weights(good, replicas[0], timeout=0.2)
    with pytest.raises(RuntimeError, match="are shared"):
        replicas[0].peer(lambda: here.worker.get_model().load_weights([]))
    with pytest.raises(TypeError, match="cannot pause"):
        peermap.vllm.send_weights(good, *replicas)
    assert [one.digests() for one in replicas] == [expected[0]] * 2
    # As after a trainer that was killed.
    replicas[0].start_weight_update()
    send_weights(good, *replicas)
    assert [one.digests() for one in replicas] == [expected[1]] * 2


@pytest.mark.parametrize("load_format", ["peermap", "auto"])
def test_an_update_keeps_what_it_leaves_out_of_a_layer(spawn, checkpoints, tmp_path, load_format):
    state, merged = tiny(1).state_dict(), tiny(0)
    changed = {
        key: one
        for key, one in state.items()
        if key.endswith(("q_proj.weight", "o_proj.bias", "up_proj.weight"))
    }
    merged.load_state_dict(changed, strict=False)
    merged.save_pretrained(tmp_path)
    engine = Engine(spawn, checkpoints[0], load_format=load_format, **TRAINED)
    send_weights(changed, engine)
    assert engine.digests() == ordinary(spawn, tmp_path)


@pytest.mark.parametrize(("stores_head", "stages"), [(False, 1), (True, 1), (True, 2)])
def test_an_update_reaches_a_tied_head(spawn, tmp_path, stores_head, stages):
    def start(seed, **options):
        folder = tmp_path / str(seed)
        tiny(seed, tie_word_embeddings=True).save_pretrained(folder)
        state = safetensors.torch.load_file(folder / "model.safetensors")
        if stores_head:
            state["lm_head.weight"] = state["model.embed_tokens.weight"].clone()
            safetensors.torch.save_file(state, folder / "with_head")
            (folder / "with_head").replace(folder / "model.safetensors")
        if stages > 1:
            (folder / "meet").mkdir()
            options |= {"pipeline_parallel_size": stages, "meeting": folder / "meet"}
        with ThreadPoolExecutor() as pool:
            return list(
                pool.map(lambda rank: Engine(spawn, folder, rank=rank, **options), range(stages))
            )

    ranks = start(0, **TRAINED)
    send_weights(tiny(1, tie_word_embeddings=True), *ranks)
    assert [one.digests() for one in ranks] == [
        one.digests() for one in start(1, load_format="auto")
    ]


@pytest.mark.parametrize("load_format", ["peermap", "auto"])
def test_an_engine_whose_write_fails_stops(spawn, checkpoints, load_format):
    def break_the_write():
        from peermap.vllm import _layers

        def fail(_layer):
            raise MemoryError("no room for a layer")

        _layers.pack_again = fail

    engine = Engine(spawn, checkpoints[0], load_format=load_format, **TRAINED)
    engine.peer(break_the_write)
    with pytest.raises((SystemExit, EOFError)):
        send_weights(tiny(1), engine)


def test_a_part_of_a_layer_that_is_repacked_is_refused(spawn, tmp_path):
    tiny(0, "Mixtral", num_local_experts=4).save_pretrained(tmp_path)
    engine = Engine(spawn, tmp_path, **TRAINED)
    before, state = engine.digests(), safetensors.torch.load_file(tmp_path / "model.safetensors")
    del state["model.layers.1.block_sparse_moe.experts.3.w2.weight"]
    with pytest.raises(ValueError, match=r"only a part of model\.layers\.1\."):
        send_weights({key: one + 1 for key, one in state.items()}, engine)
    assert engine.digests() == before


def reload_layer(layer, state):
    """With vLLM's own reload, in a model that has only this layer."""
    from vllm.model_executor.model_loader import reload

    from peermap.vllm import _reloading

    def load_weights(pairs):
        for key, given in pairs:
            target = getattr(layer, key)
            target.weight_loader(target, given)

    model = torch.nn.Sequential(layer.requires_grad_(False))
    model.load_weights = load_weights
    reload.record_metadata_for_reloading(model)
    _reloading.prepare(model, None, state)()


def test_an_update_keeps_the_buffers_of_a_layer():
    layer = torch.nn.BatchNorm1d(2)
    layer.running_mean.fill_(5)
    reload_layer(layer, {"weight": torch.full((2,), 3.0)})
    assert (layer.weight.tolist(), layer.running_mean.tolist()) == ([3, 3], [5, 5])


def test_a_quantized_layer_needs_its_own_dtype_and_its_scales():
    layer, narrow = torch.nn.Module(), torch.ones(2).to(torch.float8_e4m3fn)
    layer.quant_method = object()
    tensors = {"weight": narrow, "weight_scale": torch.ones(1), "input_scale": torch.ones(1)}
    for key, tensor in tensors.items():
        layer.register_parameter(key, torch.nn.Parameter(tensor.clone(), requires_grad=False))
    with pytest.raises(ValueError, match=r"quantized, and takes no torch\.float32"):
        reload_layer(layer, {"weight": torch.ones(2)})
    with pytest.raises(ValueError, match=r"lacks weight_scale$"):
        reload_layer(layer, {"weight": narrow})
    assert layer.weight_scale.item() == 1
    reload_layer(layer, {"weight": narrow, "weight_scale": torch.full((1,), 2.0)})
    assert layer.weight_scale.item() == 2


def interrupt_the_write(engine, marker, pid=None):
    """Kills the process, or else the engine, after the first layer of the first write of any."""

    def prepare():
        from vllm.model_executor.model_loader.reload import layerwise

        process = layerwise._layerwise_process

        def interrupted(*arguments):
            process(*arguments)
            if not marker.exists():
                marker.touch()
                os.kill(pid or os.getpid(), 9)

        layerwise._layerwise_process = interrupted

    engine.peer(prepare)


def ownerless_bytes():
    """By state. Memory in any state but "persistent" is retained."""
    sizes = collections.Counter()
    for one in dump()["allocations"]:
        if one["state"] != "live":
            sizes[one["state"]] += one["size"]
    return sizes


def test_an_update_outlives_its_trainer(spawn, client, checkpoints, expected, tmp_path):
    engine, trainer = Engine(spawn, checkpoints[0], **TRAINED), spawn()
    persistent = ownerless_bytes()["persistent"]

    def lend():
        import base64

        state = tiny(1).state_dict()
        return base64.b64encode(peermap.torch.share_state_dict(state, copy=True)).decode()

    interrupt_the_write(engine, tmp_path / "killed", trainer.pid)
    engine.start_weight_update()
    engine.update_weights({"id": "1", "envelope": trainer(lend)})
    assert (tmp_path / "killed").exists()
    assert engine.digests() == expected[1]
    assert only_name(client).state == "ready"
    eventually(lambda: ownerless_bytes() == {"persistent": persistent})


def test_a_replica_finishes_the_update_of_one_that_is_killed(
    spawn, client, checkpoints, expected, tmp_path
):
    replicas = [Engine(spawn, checkpoints[0], **TRAINED) for _ in range(2)]
    persistent = ownerless_bytes()["persistent"]
    for one in replicas:
        interrupt_the_write(one, tmp_path / "killed")
    with pytest.raises(EOFError):
        send_weights(tiny(1), *replicas)
    (survivor,) = (one for one in replicas if one.peer._process.is_alive())
    assert survivor.digests() == expected[1]
    eventually(lambda: ownerless_bytes() == {"persistent": persistent})

    # With no replica left to finish it, the next engine reads the checkpoint again.
    (tmp_path / "killed").unlink()
    with pytest.raises(EOFError):
        send_weights(tiny(1), survivor)
    assert Engine(spawn, checkpoints[0], **TRAINED).digests() == expected[0]
    assert only_name(client).state == "ready"
    eventually(lambda: ownerless_bytes() == {"persistent": persistent})
    assert peermap.torch.default_client().outstanding() == []


def test_ranks_never_restart_on_different_updates(spawn, client, checkpoints, tmp_path_factory):
    def start():
        options = TRAINED | {
            "pipeline_parallel_size": 2,
            "meeting": tmp_path_factory.mktemp("meet"),
        }
        with ThreadPoolExecutor() as pool:
            return list(
                pool.map(lambda rank: Engine(spawn, checkpoints[0], rank=rank, **options), (0, 1))
            )

    def stop(ranks):
        digests = [one.digests() for one in ranks]
        for one in ranks:
            one.peer.kill()
        return digests

    ranks = start()
    untrained = [one.digests() for one in ranks]
    send_weights(tiny(1), *ranks)
    trained = stop(ranks)
    assert all(
        new["computed"] != old["computed"] for new, old in zip(trained, untrained, strict=True)
    )
    assert stop(start()) == trained
    client.remove_name(next(one.name for one in client.list_names() if ":pp1of2:" in one.name))
    ranks = start()
    assert [one.digests() for one in ranks] == untrained

    # Only the last rank has this layer, so only that rank refuses the update.
    errors = tmp_path_factory.mktemp("errors") / "stderr"
    for one in ranks:
        one.peer(lambda: setattr(sys, "stderr", errors.open("a")))
    with pytest.raises(EOFError):
        send_weights(tiny(1).state_dict() | {"model.norm.weight": torch.ones(3)}, *ranks)
    eventually(lambda: errors.read_text().count("only some of its ranks have the update") == 2)
    eventually(lambda: not any(one.peer._process.is_alive() for one in ranks))
    assert stop(start()) == untrained


def test_either_half_works_without_the_other(spawn, client, checkpoints, expected):
    private = Engine(spawn, checkpoints[0], load_format="auto", **TRAINED)
    send_weights(tiny(1), private)
    assert private.digests() == expected[1]
    other = Engine(spawn, checkpoints[0], weight_transfer_config={"backend": "ipc"})
    assert other.digests() == expected[0]
    assert client.list_names() == []


def test_a_sharded_trainer_sends_through_vllms_factory(spawn, checkpoints, expected, tmp_path):
    engine, trainers = Engine(spawn, checkpoints[0], **TRAINED), [spawn(), spawn()]
    store = f"file://{tmp_path}/store"
    for rank, trainer in enumerate(trainers):
        trainer.start(lambda: vllm_engine.train_sharded(store, rank, tmp_path))  # noqa: B023
    engine.start_weight_update()
    engine.update_weights(vllm_engine.await_update(tmp_path))
    (tmp_path / "done").touch()
    for trainer in trainers:
        trainer.finish()
    assert engine.digests() == expected[1]
