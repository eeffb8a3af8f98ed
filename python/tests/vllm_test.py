"""Loading with the plug-in inside the real vLLM on the CPU, beside vLLM's ordinary loading."""

import json
import subprocess
import sys

import pytest
from peers import here, keep
from vllm_support import only_name, tiny

# isort: split
import torch
import vllm_engine
from vllm_workers import Engine, ordinary

import peermap.torch
import peermap.vllm
from peermap import _native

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
    dump = json.loads(subprocess.check_output([peermap._programs.CLI, "dump", "--json"]))
    assert sorted(one["size"] for one in dump["allocations"])[:-1] == sorted(sizes)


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

        from peermap.vllm._naming import name_for

        config = here.worker.vllm_config
        changes = {
            "nothing": lambda patch: None,
            "frontend": lambda patch: patch.setenv("VLLM_USE_RUST_FRONTEND", "0"),
            "kernel": lambda patch: patch.setenv("VLLM_USE_DEEP_GEMM", "0"),
            "partition": lambda patch: patch.setenv("VLLM_PP_LAYER_PARTITION", "1,1"),
            "release": lambda patch: patch.setattr(vllm, "__version__", "0.36.1"),
            "context": lambda patch: patch.setattr(
                config.parallel_config, "decode_context_parallel_size", 2
            ),
        }
        names = {}
        for what, change in changes.items():
            with pytest.MonkeyPatch.context() as patch:
                change(patch)
                names[what] = name_for(config)
        return names

    names = Engine(spawn, checkpoints[0], load_format="auto").peer(name_with_each_change)
    assert names.pop("frontend") == names["nothing"]
    assert len(set(names.values())) == len(names)


def test_a_model_may_move_its_parameters_while_it_is_built():
    from peermap.vllm import _placing

    with _placing.StayHollow(), _placing.for_each_new_parameter(_placing.make_hollow):
        layer = torch.nn.BatchNorm1d(2).to(device="cpu", dtype=torch.bfloat16).to("cpu")
    assert (layer.weight.is_meta, layer.weight.dtype) == (True, torch.bfloat16)
    assert layer.running_var.tolist() == [1, 1]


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


UNASKED = """
import sys, vllm.plugins
vllm.plugins.load_general_plugins()
print("peermap" in sys.modules)
from vllm.config.load import LoadConfig
from vllm.model_executor.model_loader import get_model_loader
vllm.__version__ = "0.37.0"
try:
    get_model_loader(LoadConfig(load_format="peermap"))
except RuntimeError as error:
    print(error)
"""


def test_it_is_idle_until_it_is_asked_for_and_then_names_the_release_that_fits():
    printed = subprocess.check_output([sys.executable, "-c", UNASKED], text=True)
    unasked, asked = (line for line in printed.splitlines() if line[:4] not in ("INFO", "WARN"))
    assert unasked == "False"
    assert "fits vLLM 0.36, and this is vLLM 0.37.0" in asked
    assert "Registered" not in printed


def test_a_vllm_without_its_hooks_still_starts(tmp_path):
    (tmp_path / "vllm.py").write_text("__version__ = '0.1.0'")
    script = "import _peermap_vllm, vllm; _peermap_vllm.register(); print(vllm.__version__)"
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path) == b"0.1.0\n"
