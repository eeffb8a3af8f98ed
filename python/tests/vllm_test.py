"""Loading with the plug-in inside the real vLLM on the CPU, beside vLLM's ordinary loading."""

import os
import subprocess
import sys

import pytest
from peers import here, keep
from support import daemon, dump, eventually
from vllm_support import only_name, tiny

# isort: split
import torch
import vllm_engine
from vllm_workers import Engine, ordinary

import peermap.torch
import peermap.vllm
from peermap import _native, _programs

pytest_plugins = ["vllm_support", "vllm_workers"]
pytestmark = [pytest.mark.timeout(300), pytest.mark.usefixtures("_no_names")]


@pytest.mark.parametrize(
    ("kind", "shape", "options"),
    [
        ("Llama", {"tie_word_embeddings": True}, {}),
        ("Qwen3", {}, {"model_impl": "vllm", "dtype": "float32"}),
    ],
)
def test_a_restart_attaches_what_ordinary_loading_gives(
    spawn, client, tmp_path, kind, shape, options
):
    tiny(0, kind, **shape).save_pretrained(tmp_path)
    wanted = ordinary(spawn, tmp_path, **options)
    first = Engine(spawn, tmp_path, **options)
    assert first.is_shared()
    assert first.digests() == wanted
    first.peer.kill()
    published = only_name(client)
    assert published.name.startswith(f"vllm{tmp_path}:{options.get('dtype', 'bfloat16')}#")
    second = Engine(spawn, tmp_path, max_model_len=128, **options)
    assert second.is_shared()
    assert second.digests() == wanted
    assert only_name(client).generation == published.generation
    second.peer.kill()
    assert published.name in subprocess.check_output([_programs.CLI, "ls"], text=True).split()
    subprocess.check_call([_programs.CLI, "rm", published.name])
    eventually(lambda: dump()["allocations"] == [])


def test_the_large_weights_are_loaded_straight_into_the_name(spawn, client, checkpoints):
    peer, folder = spawn(), checkpoints[0]

    def start():
        from peermap.vllm import _state

        state_of, sizes = _state.state_of, []

        def spy(model, computed):
            sizes.extend(one.nbytes for one in model.parameters() if _native.holds(one.data_ptr()))
            return state_of(model, computed)

        _state.state_of = spy
        keep(worker=vllm_engine.start(folder, load_format="peermap"))
        return sizes

    sizes = peer(start)
    assert sorted(sizes) == [2 << 20] * 2 + [4 << 20] * 2
    assert sorted(one["size"] for one in dump()["allocations"])[:-1] == sorted(sizes)


def test_changed_files_or_options_replace_the_name(spawn, client, tmp_path, expected):
    tiny(0).save_pretrained(tmp_path)
    Engine(spawn, tmp_path).peer.kill()
    tiny(1).save_pretrained(tmp_path)
    engine = Engine(spawn, tmp_path)
    assert engine.digests() == expected[1]
    engine.peer.kill()
    before = only_name(client).name
    Engine(spawn, tmp_path, hf_overrides={"rms_norm_eps": 0.1})
    assert only_name(client).name != before


def test_the_name_follows_what_decides_the_bytes_and_nothing_else(spawn, checkpoints):
    def name_with_each_change():
        import vllm

        from peermap.vllm import _naming

        config = here.worker.vllm_config

        def use_gpu(patch, uuid, capability):
            patch.setattr(config.device_config, "device", torch.device("cuda"))
            patch.setattr(_naming, "get_current_device_uuid", lambda: uuid)
            patch.setattr(torch.cuda, "get_device_capability", lambda: capability)

        changes = {
            "nothing": lambda patch: None,
            "frontend": lambda patch: patch.setenv("VLLM_USE_RUST_FRONTEND", "0"),
            "kernel": lambda patch: patch.setenv("VLLM_USE_DEEP_GEMM", "0"),
            "partition": lambda patch: patch.setenv("VLLM_PP_LAYER_PARTITION", "1,1"),
            "release": lambda patch: patch.setattr(vllm, "__version__", "0.36.1"),
            "context": lambda patch: patch.setattr(
                config.parallel_config, "decode_context_parallel_size", 2
            ),
            "gpu": lambda patch: use_gpu(patch, "GPU-5f3c1a9e-77d0", (9, 0)),
            "other gpu": lambda patch: use_gpu(patch, "GPU-0b2d4e6f-77d0", (9, 0)),
            "architecture": lambda patch: use_gpu(patch, "GPU-5f3c1a9e-77d0", (10, 0)),
        }
        names = {}
        for what, change in changes.items():
            with pytest.MonkeyPatch.context() as patch:
                change(patch)
                names[what] = _naming.name_for(config)
        return names

    names = Engine(spawn, checkpoints[0], load_format="auto").peer(name_with_each_change)
    assert names.pop("frontend") == names["nothing"]
    assert len(set(names.values())) == len(names)
    assert names["gpu"].startswith(f"vllm{checkpoints[0]}:bfloat16@GPU-5f3c1a9e#")


def test_options_that_rule_out_sharing_load_in_the_ordinary_way(spawn, client, checkpoints):
    def load_with_each_obstacle():
        from vllm.config import set_current_vllm_config

        from peermap.vllm import _loader

        config = here.worker.vllm_config
        model, offload = config.model_config, config.offload_config
        quantizing, sleep = (model, "quantization", "fp8"), (model, "enable_cumem_allocator", True)
        stored = (model.hf_config, "quantization_config", {"quant_method": "fp8"})
        wanted, warnings = dict(here.worker.get_model().named_parameters()), []
        _loader._logger.warning = lambda text, *values: warnings.append(text % values)
        for cause, *changes in (
            ("two copies", quantizing, sleep),
            ("load balancing", (config.parallel_config, "enable_eplb", True)),
            ("offloading", (offload.uva, "cpu_offload_gb", 1)),
            ("offloading", (offload.prefetch, "offload_group_size", 2)),
            (None, quantizing),
            (None, sleep),
            (None, quantizing, sleep, stored),
        ):
            with pytest.MonkeyPatch.context() as patch, set_current_vllm_config(config):
                for change in changes:
                    patch.setattr(*change, raising=change is not stored)
                if cause is None:
                    assert _loader._obstacle_in(config) is None
                    continue
                config.compilation_config.static_forward_context.clear()
                loaded = _loader.Loader(config.load_config).load_model(config, model)
            assert cause in warnings.pop()
            for key, one in loaded.named_parameters():
                assert one.equal(wanted[key]) and not _native.holds(one.data_ptr()), (cause, key)

    Engine(spawn, checkpoints[0], load_format="auto").peer(load_with_each_obstacle)
    assert client.list_names() == []


def test_weights_that_the_daemon_refuses_are_loaded_privately(
    spawn, checkpoints, expected, folder, monkeypatch
):
    socket = f"{folder}/small.sock"

    def spawn_there():
        peer = spawn()
        peer(lambda: os.environ.update(PEERMAP_SOCKET=socket))
        return peer

    monkeypatch.setenv("PEERMAP_MAX_PERSISTENT_HOST_BYTES_PER_USER", "1MiB")
    with daemon(socket):
        engine = Engine(spawn_there, checkpoints[0])
        assert engine.digests() == expected[0]
        assert not engine.is_shared()


def test_a_model_may_move_its_parameters_while_it_is_built():
    from peermap.vllm import _placing

    with _placing.StayHollow(), _placing.for_each_new_parameter(_placing.make_hollow):
        layer = torch.nn.BatchNorm1d(2).to(device="cpu", dtype=torch.bfloat16).to("cpu")
    assert (layer.weight.is_meta, layer.weight.dtype) == (True, torch.bfloat16)
    assert layer.running_var.tolist() == [1, 1]


def test_random_fills_skip_only_hollow_tensors():
    from peermap.vllm import _placing

    with _placing.StayHollow(), _placing.for_each_new_parameter(_placing.make_hollow):
        weight = torch.nn.Linear(2, 2).weight
        assert torch.nn.init.normal_(weight) is weight
        buffer = torch.nn.init.uniform_(torch.zeros(2), 3, 4)
    assert weight._version == 0
    assert buffer.min() >= 3


def test_a_buffer_that_is_a_view_of_a_parameter_stays_one(name):
    from peermap.vllm import _state

    def convolution():
        layer = torch.nn.Conv1d(2, 2, 3, groups=2).requires_grad_(False)
        layer.register_buffer("flat", layer.weight.view(2, 3), persistent=False)
        return layer

    first, second = convolution(), convolution()
    peermap.torch.publish_state_dict(name, _state.state_of(first, {}))
    _state.install(second, peermap.torch.attach_state_dict(name, writable=True))
    second.weight.add_(1)
    assert second.flat.equal(first.flat + 1)


def test_a_write_while_building_goes_to_a_private_copy(name):
    from peermap.vllm._placing import CopyOnWrite

    peermap.torch.publish_state_dict(name, {"a": torch.zeros(4), "b": torch.zeros(4)})
    state = peermap.torch.attach_state_dict(name)
    written, other = (torch.nn.Parameter(one, requires_grad=False) for one in state.values())
    with CopyOnWrite([written, other]):
        written.data[1:3].add_(other[:2] + 1)
    assert (written.tolist(), state["a"].tolist()) == ([0, 1, 1, 0], [0] * 4)
    assert other.data_ptr() == state["b"].data_ptr()


def test_what_vllm_writes_after_an_attach_is_private(spawn, checkpoints):
    folder, written = checkpoints[0], "model.norm.weight"

    def attach():
        from vllm.model_executor.model_loader import utils

        finalize = utils.finalize_model_weights

        def then_write(model, *rest):
            finalize(model, *rest)
            model.get_parameter(written).data.add_(1)

        utils.finalize_model_weights = then_write
        worker = vllm_engine.start(folder, load_format="peermap")
        parameters = worker.get_model().named_parameters()
        private = [key for key, one in parameters if not _native.holds(one.data_ptr())]
        return private, vllm_engine.digests(worker)

    first = Engine(spawn, folder)
    before = first.digests()
    private, digests = spawn()(attach)
    assert private == [key for key in before if digests[key] != before[key]] == [written]
    assert first.digests() == before


UNASKED = """
import sys, types, vllm.plugins
vllm.plugins.load_general_plugins()
print("peermap" in sys.modules)
from vllm.config.load import LoadConfig
from vllm.distributed.weight_transfer import factory
from vllm.model_executor.model_loader import get_model_loader
vllm.__version__ = "0.37.0"
transfer = types.SimpleNamespace(backend="peermap")
for ask in (
    lambda: get_model_loader(LoadConfig(load_format="peermap")),
    lambda: factory.WeightTransferEngineFactory.create_engine(transfer, None, None, None),
    lambda: factory.WeightTransferTrainerFactory.trainer_init(transfer, client=None, source=None),
):
    try:
        ask()
    except RuntimeError as error:
        print(error)
"""


def test_it_is_idle_until_it_is_asked_for_and_then_names_the_release_that_fits():
    printed = subprocess.check_output([sys.executable, "-c", UNASKED], text=True)
    unasked, *asked = (line for line in printed.splitlines() if line[:4] not in ("INFO", "WARN"))
    assert unasked == "False"
    assert ["fits vLLM 0.36, and this is vLLM 0.37.0" in one for one in asked] == [True] * 3
    assert "Registered" not in printed


def test_a_vllm_without_its_hooks_still_starts(tmp_path):
    (tmp_path / "vllm.py").write_text("__version__ = '0.1.0'")
    script = "import _peermap_vllm, vllm; _peermap_vllm.register(); print(vllm.__version__)"
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path) == b"0.1.0\n"
