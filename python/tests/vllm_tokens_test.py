"""vLLM's whole engine generates the same greedy tokens with the plug-in as without it.

The bundle gives the whole GPU to a case with "alone" in its name, as a sleep needs.
"""

import json
import os
import signal

import pytest
from peers import here, keep
from support import REAL_GPU, daemon
from vllm_support import TRAINED, only_name, tiny

# isort: split
import safetensors.torch
import torch
import vllm
import vllm.entrypoints.llm
from vllm.lora.request import LoRARequest

from peermap.vllm import send_weights

pytest_plugins = ["vllm_support"]
pytestmark = [pytest.mark.timeout(900), pytest.mark.usefixtures("_no_names")]
# It is longer than a block of the prefix cache.
PROMPT = list(range(10, 210))
KINDS = {
    "Llama": {},
    "Qwen3": {"tie_word_embeddings": True},
    "Gemma": {"head_dim": 64},
    "Mixtral": {"num_local_experts": 4},
    "Qwen3Moe": {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 512},
    "Phi": {},
}


def start(folder, options):
    options = {"kv_cache_memory_bytes": 64 << 20, "gpu_memory_utilization": 0.1} | options
    keep(
        llm=vllm.LLM(
            str(folder), skip_tokenizer_init=True, max_model_len=256, max_num_seqs=4, **options
        )
    )


def enqueue(**options):
    greedy = vllm.SamplingParams(temperature=0, max_tokens=12, ignore_eos=True, detokenize=False)
    here.llm.enqueue([{"prompt_token_ids": PROMPT}], greedy, use_tqdm=False, **options)


def finish():
    (result,) = here.llm.wait_for_completion(use_tqdm=False)
    return list(result.outputs[0].token_ids)


def generate(**options):
    enqueue(**options)
    return finish()


@pytest.fixture(params=["eager", "graphs"])
def engine(request, spawn):
    """Starts engines."""
    if request.param == "graphs" and not REAL_GPU:
        pytest.skip("needs a real GPU")

    def launch(folder, variables=None, **options):
        options = {"load_format": "peermap", "enforce_eager": request.param == "eager"} | options
        peer = spawn(variables)
        peer.patience = 300
        peer(lambda: start(folder, options))
        return peer

    return launch


def tokens(peer):
    return peer(lambda: generate())


def ordinary(engine, folder, **options):
    peer = engine(folder, load_format="auto", **options)
    generated = tokens(peer)
    peer.kill()
    return generated


def test_after_the_engine_and_the_daemon_were_killed(engine, checkpoints, folder):
    expected = ordinary(engine, checkpoints[0])
    own = {"PEERMAP_SOCKET": f"{folder}/peermap.sock"}
    with daemon(own["PEERMAP_SOCKET"]) as killed:
        first = engine(checkpoints[0], own)
        before = first(lambda: only_name(here.client).generation)
        os.kill(killed.pid, signal.SIGKILL)
        first.kill()
    with daemon(own["PEERMAP_SOCKET"]):
        second = engine(checkpoints[0], own)
        assert tokens(second) == expected
        assert second(lambda: only_name(here.client).generation) == before
        second(lambda: here.client.remove_name(only_name(here.client).name))


@pytest.mark.parametrize("level", [1, 2])
def test_after_a_sleep_alone(engine, client, checkpoints, level):
    expected = ordinary(engine, checkpoints[0])
    # On a GPU, vLLM then sizes its cache from a profile of the memory, as it does by default.
    on_gpu = {"enable_sleep_mode": True, "kv_cache_memory_bytes": None} if REAL_GPU else {}
    first = engine(checkpoints[0], **on_gpu)
    assert tokens(first) == expected
    first.kill()
    peer = engine(checkpoints[0], **on_gpu)
    assert tokens(peer) == expected
    peer(lambda: here.llm.sleep(level))
    assert only_name(client).state == "asleep"
    peer(lambda: here.llm.wake_up())
    assert tokens(peer) == expected


def update(kind):
    send_weights(tiny(1, kind, **KINDS[kind]).to("cuda" if REAL_GPU else "cpu"), here.llm)


@pytest.mark.parametrize("kind", KINDS)
def test_after_an_attach_and_an_update(engine, client, tmp_path, kind):
    folders = [tmp_path / "old", tmp_path / "new"]
    for seed, folder in enumerate(folders):
        tiny(seed, kind, **KINDS[kind]).save_pretrained(folder)
    plain = engine(folders[0], load_format="auto")
    # A prompt from the prefix cache is rounded differently, and so may give other tokens.
    old, cached = tokens(plain), tokens(plain)
    print(f"without peermap, the prefix cache changes the tokens: {old != cached}")
    plain.kill()
    new = ordinary(engine, folders[1])
    assert new not in (old, cached)
    first = engine(folders[0], **TRAINED)
    assert tokens(first) == old
    first.kill()
    published = only_name(client).generation
    peer = engine(folders[0], **TRAINED)
    assert (tokens(peer), only_name(client).generation) == (old, published)
    peer(lambda: enqueue())
    with pytest.raises(RuntimeError, match="has unfinished requests"):
        peer(lambda: update(kind))
    assert peer(lambda: finish()) == cached
    # The prompt is now in the prefix cache.
    peer(lambda: update(kind))
    assert tokens(peer) == new
    assert tokens(engine(folders[0], **TRAINED)) == new


def save_in_fp8(seed, folder):
    model = tiny(seed)
    state = model.state_dict()
    for key in [key for key in state if key.endswith("_proj.weight")]:
        state[f"{key}_scale"] = scale = torch.tensor(2.0**-9)
        state[key] = (state[key].float() / scale).clamp(-448, 448).to(torch.float8_e4m3fn)
    model.config.architectures = ["LlamaForCausalLM"]
    model.config.dtype = torch.bfloat16
    model.config.quantization_config = {"quant_method": "fp8", "activation_scheme": "dynamic"}
    model.config.save_pretrained(folder)
    safetensors.torch.save_file(state, folder / "model.safetensors")
    return folder


def update_from(folder):
    send_weights(safetensors.torch.load_file(f"{folder}/model.safetensors", "cuda"), here.llm)


@pytest.mark.skipif(not REAL_GPU, reason="needs a real GPU")
@pytest.mark.parametrize("when", ["while_loading", "in_the_checkpoint"])
def test_with_weights_that_are_quantized(engine, client, checkpoints, tmp_path, when):
    options = {"quantization": "fp8"} if when == "while_loading" else {}
    if not options:
        checkpoints = [save_in_fp8(seed, tmp_path / str(seed)) for seed in (0, 1)]
    old, new = (ordinary(engine, folder, **options) for folder in checkpoints)
    assert old != new
    first = engine(checkpoints[0], **options, **TRAINED)
    assert tokens(first) == old
    first.kill()
    published, newer = only_name(client), checkpoints[1]
    assert ":fp8" in published.name
    peer = engine(checkpoints[0], **options, **TRAINED)
    assert (tokens(peer), only_name(client).generation) == (old, published.generation)
    peer(lambda: update_from(newer))
    assert tokens(peer) == new


@pytest.mark.skipif(not REAL_GPU, reason="needs a real GPU")
@pytest.mark.parametrize("load_format", ["peermap", "auto"])
def test_an_update_is_refused_during_a_sleep_alone(engine, checkpoints, load_format):
    expected = ordinary(engine, checkpoints[1])
    peer = engine(checkpoints[0], load_format=load_format, enable_sleep_mode=True, **TRAINED)
    peer(lambda: here.llm.sleep(1))
    with pytest.raises(RuntimeError, match="asleep"):
        peer(lambda: update("Llama"))
    peer(lambda: here.llm.wake_up(tags=["weights"]))
    peer(lambda: update("Llama"))
    peer(lambda: here.llm.wake_up())
    assert tokens(peer) == expected


def test_with_an_adapter(engine, checkpoints, tmp_path):
    module = "base_model.model.model.layers.0.self_attn.v_proj"
    factors = {
        f"{module}.lora_A.weight": torch.randn(8, 512),
        f"{module}.lora_B.weight": torch.randn(512, 8),
    }
    safetensors.torch.save_file(factors, tmp_path / "adapter_model.safetensors")
    settings = {"r": 8, "lora_alpha": 8, "target_modules": ["v_proj"]}
    (tmp_path / "adapter_config.json").write_text(json.dumps(settings))
    adapter = LoRARequest("adapter", 1, str(tmp_path))

    def both(**options):
        peer = engine(checkpoints[0], enable_lora=True, **options)
        return peer(lambda: generate(lora_request=adapter)), tokens(peer), peer

    *expected, peer = both(load_format="auto")
    peer.kill()
    assert expected[0] != expected[1]
    for _ in ("publishes", "attaches"):
        *generated, peer = both(**TRAINED)
        assert generated == expected
        peer.kill()
    *_, peer = both(**TRAINED)
    peer(lambda: update("Llama"))
    assert tokens(peer) == ordinary(engine, checkpoints[1], enable_lora=True)


@pytest.mark.skipif(REAL_GPU and torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_with_tensor_parallelism(engine, client, checkpoints):
    old, new = (ordinary(engine, folder, tensor_parallel_size=2) for folder in checkpoints)
    peer = engine(checkpoints[0], tensor_parallel_size=2, **TRAINED)
    assert tokens(peer) == old
    peer(lambda: update("Llama"))
    assert tokens(peer) == new
    peer.kill()
    assert tokens(engine(checkpoints[0], tensor_parallel_size=2, **TRAINED)) == new
    assert sum(one.persistent for one in client.list_names()) == 2
