"""peermap.transformers beside ordinary loading, on real models."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from peers import here, keep
from support import REAL_GPU, need, refused

os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_PROGRESS_BARS="1")
torch = need("torch")
transformers = need("transformers")

import huggingface_hub  # noqa: E402
from safetensors.torch import load_file  # noqa: E402

import peermap.torch  # noqa: E402
from peermap import _native, _programs  # noqa: E402
from peermap.transformers import from_pretrained  # noqa: E402

WHERE = "cuda" if REAL_GPU else "cpu"
PLACE = {"device_map": "cuda"} if REAL_GPU else {}
LLAMA = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKENS = [[5, 17, 29, 3, 41]]


@pytest.fixture(autouse=True)
def _no_names(client):
    yield
    for info in client.list_names():
        client.remove_name(info.name)


def on_hub(model):
    try:
        huggingface_hub.hf_hub_download(model, "config.json")
    except (OSError, huggingface_hub.errors.HfHubHTTPError) as error:
        pytest.skip(f"{model} is not installed, and the hub does not serve it: {error}")
    return model


def logits_of(model):
    with torch.no_grad():
        return model(torch.tensor(TOKENS, device=WHERE)).logits.float().cpu()


def is_shared(model):
    return all(_native.holds(one.data_ptr()) for one in model.parameters())


def save_tiny(folder, kind="Llama", seed=0, **options):
    torch.manual_seed(seed)
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "vocab_size": 64}
    config = getattr(transformers, f"{kind}Config")(
        num_attention_heads=4, num_key_value_heads=2, **sizes
    )
    getattr(transformers, f"{kind}ForCausalLM")(config).save_pretrained(folder, **options)
    return folder


def ordinary(model, **options):
    return transformers.AutoModelForCausalLM.from_pretrained(model, **PLACE, **options)


def test_a_llama_with_tied_weights_is_loaded_once_and_generates_the_same(client):
    expected = ordinary(on_hub(LLAMA))
    folder = os.path.dirname(huggingface_hub.hf_hub_download(LLAMA, "config.json"))
    subprocess.run(
        [_programs.CLI, "load", folder, "--device", WHERE.replace("cpu", "host")], check=True
    )
    (before,) = client.list_names()
    model = from_pretrained(LLAMA, **PLACE)
    assert [(one.name, one.generation) for one in client.list_names()] == [
        (before.name, before.generation)
    ]
    assert peermap.torch.names_of(model) == [before.name] and before.name.startswith(LLAMA)
    assert type(model) is type(expected) and is_shared(model) and not model.training
    assert model.lm_head.weight is model.model.embed_tokens.weight
    assert model.generation_config == expected.generation_config
    assert model.config.to_dict() == expected.config.to_dict()
    prompt = torch.tensor(TOKENS, device=WHERE)
    assert torch.equal(*(one.generate(prompt, max_new_tokens=2) for one in (model, expected)))
    assert torch.equal(logits_of(model), logits_of(expected))


def test_an_encoder_decoder_generates_the_same_after_a_sleep(client):
    t5, kind = on_hub("google-t5/t5-small"), transformers.AutoModelForSeq2SeqLM
    model, expected = (
        from_pretrained(t5, model_class=kind, **PLACE),
        kind.from_pretrained(t5, **PLACE),
    )
    assert is_shared(model)
    (name,) = peermap.torch.names_of(model)
    client.sleep(name)
    client.wake(name)
    prompt = torch.tensor(TOKENS, device=WHERE)
    assert torch.equal(*(one.generate(prompt, max_new_tokens=4) for one in (model, expected)))


def test_a_sentence_transformer_embeds_the_same():
    kind = need("sentence_transformers").SentenceTransformer
    mini = on_hub("sentence-transformers/all-MiniLM-L6-v2")
    model = from_pretrained(mini, model_class=kind)
    assert is_shared(model)
    assert (model.encode(["a short text"]) == kind(mini).encode(["a short text"])).all()


@pytest.mark.parametrize(
    ("kind", "saving", "options"),
    [
        ("Llama", {"max_shard_size": "20KB"}, {}),
        ("Llama", {}, {"dtype": torch.bfloat16}),
        ("Llama", {}, {"attn_implementation": "eager", "rms_norm_eps": 0.5}),
        ("Mixtral", {}, {}),
    ],
    ids=["sharded", "cast", "configured", "experts"],
)
def test_the_weights_are_shared_and_follow_their_files(client, tmp_path, kind, saving, options):
    for seed in (0, 1):
        save_tiny(tmp_path, kind, seed, **saving)
        first = from_pretrained(tmp_path, **PLACE, **options)
        (published,) = client.list_names()
        second = from_pretrained(tmp_path, **PLACE, **options)
        assert client.name_info(published.name).generation == published.generation
        assert is_shared(first) and is_shared(second)
        assert torch.equal(logits_of(second), logits_of(ordinary(tmp_path, **options)))
    client.sleep(published.name)


def test_another_process_attaches_and_follows_an_update(client, tmp_path, peer):
    newer = ordinary(save_tiny(tmp_path / "newer", seed=1))
    older = save_tiny(tmp_path / "older")
    model = from_pretrained(older, name="served", **PLACE)
    peer(lambda: keep(model=from_pretrained(older, name="served", **PLACE)))
    assert client.name_info("served").attachments == 2
    with peermap.torch.update_state_dict("served") as state:
        state.update(newer.state_dict())
    assert peer(lambda: logits_of(here.model).tolist()) == logits_of(newer).tolist()
    assert torch.equal(logits_of(model), logits_of(newer))


def test_a_model_keeps_its_guard_under_mixed_precision(client, name):
    accelerator = need("accelerate").Accelerator(mixed_precision="bf16", cpu=not REAL_GPU)
    peermap.torch.publish_state_dict(name, torch.nn.Linear(4, 2).to(WHERE))
    model, x = torch.nn.Linear(4, 2), torch.ones(4, device=WHERE)
    state = peermap.torch.attach_state_dict(name)
    model.load_state_dict(state, assign=True)
    model = accelerator.prepare(model)
    assert peermap.torch.names_of(model) == [name] and model(x).shape == (2,)
    client.sleep(name)
    with refused("UNREACHABLE", "asleep"):
        model(x)
    with refused("UNREACHABLE", "asleep"):
        accelerator.unwrap_model(model, keep_fp32_wrapper=False)(x)


def save_with_precise_norms(folder, seed):
    model = ordinary(save_tiny(folder, seed=seed), dtype=torch.bfloat16)
    model.model.norm.weight.data = torch.rand(32, device=WHERE)
    model.save_pretrained(folder)
    return transformers.AutoModelForCausalLM, torch.bfloat16


def save_half_t5(folder, seed):
    torch.manual_seed(seed)
    config = transformers.T5Config(vocab_size=64, d_model=32, d_ff=48, d_kv=8, num_layers=1)
    transformers.T5ForConditionalGeneration(config).half().save_pretrained(folder)
    return transformers.AutoModelForSeq2SeqLM, torch.float16


@pytest.mark.parametrize("save", [save_with_precise_norms, save_half_t5])
def test_an_update_reaches_the_few_weights_that_loading_casts(client, tmp_path, save):
    kind, dtype = save(tmp_path / "older", 0)
    save(tmp_path / "newer", 1)
    options = {"dtype": dtype, **PLACE}
    model = from_pretrained(tmp_path / "older", name="served", **options)
    newer = kind.from_pretrained(tmp_path / "newer", **options).state_dict()
    with peermap.torch.update_state_dict("served") as state:
        state.update({key: newer[key] for key in state})
    later = from_pretrained(tmp_path / "older", name="served", **options)
    for served in (model, later):
        torch.testing.assert_close(served.state_dict(), newer, rtol=0, atol=0)
    assert [one.name for one in client.list_names()] == ["served"]


def test_a_model_that_writes_to_its_weights_while_loading_is_shared(tmp_path):
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    kind = transformers.ChineseCLIPModel
    saved = kind(
        transformers.ChineseCLIPConfig(
            text_config=sizes | {"num_hidden_layers": 1, "vocab_size": 64},
            vision_config=sizes | {"num_hidden_layers": 1, "image_size": 32},
        )
    )
    # Loading clears the padding token's row.
    saved.text_model.embeddings.word_embeddings.weight.data[0] = 1
    saved.save_pretrained(tmp_path)
    model, expected = from_pretrained(tmp_path, **PLACE), kind.from_pretrained(tmp_path, **PLACE)
    assert is_shared(model)
    inputs = torch.tensor([[5, 0, 7]], device=WHERE), torch.rand(1, 3, 32, 32, device=WHERE)
    assert torch.equal(model(*inputs).logits_per_text, expected(*inputs).logits_per_text)
    torch.testing.assert_close(model.state_dict(), expected.state_dict(), rtol=0, atol=0)


def save_gpt2(folder, kind, seed=0):
    """With GPT2Model, the file's keys lack the prefix that the language model's keys have."""
    torch.manual_seed(seed)
    config = transformers.GPT2Config(vocab_size=64, n_embd=32, n_layer=2, n_head=2)
    getattr(transformers, kind)(config).save_pretrained(folder)
    return folder


@pytest.mark.parametrize("saved_by", ["GPT2LMHeadModel", "GPT2Model"])
def test_an_update_takes_the_keys_of_a_model_with_tied_weights(tmp_path, saved_by):
    older, kind = save_gpt2(tmp_path / "older", saved_by), transformers.AutoModelForCausalLM
    model = from_pretrained(older, model_class=kind, name="served", **PLACE)
    trained = ordinary(save_gpt2(tmp_path / "newer", saved_by, seed=1))
    with peermap.torch.update_state_dict("served") as state:
        untied = {"lm_head.weight": trained.lm_head.weight + 1}
        with pytest.raises(KeyError, match="lm_head"):
            state.update(trained.state_dict() | untied)
        state.update(trained.state_dict())
    assert torch.equal(logits_of(model), logits_of(trained))


def test_private_patterns_match_the_keys_of_the_model(client, tmp_path):
    options = {"model_class": transformers.AutoModelForCausalLM, **PLACE}
    patterns = ["transformer.h.1.*", "lm_head.weight", "ln_f.*"]
    model = from_pretrained(save_gpt2(tmp_path, "GPT2Model"), private=patterns, **options)
    for key, one in model.transformer.named_parameters():
        assert _native.holds(one.data_ptr()) != key.startswith(("h.1.", "wte.", "ln_f."))
    assert torch.equal(logits_of(model), logits_of(ordinary(tmp_path)))
    assert "#" not in client.list_names()[0].name
    with refused("INVALID_ARGUMENT", "no tensor matches"):
        from_pretrained(tmp_path, private="transformer.h.2.*", **options)


def test_the_recipe_for_any_module_suits_a_llama(name, tmp_path):
    expected = ordinary(save_tiny(tmp_path))
    state = peermap.torch.attach_state_dict(name, create=lambda: expected)
    with torch.device("meta"):
        model = type(expected)(expected.config)
    model.load_state_dict(state, assign=True)
    assert torch.equal(logits_of(model.eval()), logits_of(expected))


def test_peft_adapts_it_and_merges_into_private_copies(client, tmp_path):
    peft = need("peft")
    base, adapter = save_tiny(tmp_path / "base"), tmp_path / "adapter"
    config = peft.LoraConfig(target_modules=["q_proj"], init_lora_weights=False)
    expected = peft.get_peft_model(ordinary(base), config).eval()
    expected.save_pretrained(adapter)
    adapted = peft.PeftModel.from_pretrained(from_pretrained(base, **PLACE), adapter)
    assert torch.equal(logits_of(adapted), logits_of(expected))
    assert torch.equal(logits_of(from_pretrained(adapter, **PLACE)), logits_of(expected))
    private = from_pretrained(base, private="*.q_proj.*", **PLACE)
    merged = peft.PeftModel.from_pretrained(private, adapter).merge_and_unload()
    assert torch.equal(logits_of(merged), logits_of(expected.merge_and_unload()))
    assert torch.equal(logits_of(from_pretrained(base, **PLACE)), logits_of(ordinary(base)))
    client.sleep(*peermap.torch.names_of(adapted))
    with refused("UNREACHABLE", "asleep"):
        logits_of(adapted)


def test_a_checkpoint_of_pickles_and_a_new_head_load_too(tmp_path):
    expected = ordinary(save_tiny(tmp_path))
    kind = transformers.AutoModelForSequenceClassification
    model, info = from_pretrained(
        tmp_path, model_class=kind, num_labels=3, output_loading_info=True, **PLACE
    )
    assert (list(info["missing_keys"]), model.score.weight.shape[0]) == (["score.weight"], 3)
    assert not _native.holds(model.score.weight.data_ptr())
    torch.save(expected.state_dict(), tmp_path / "pytorch_model.bin")
    (tmp_path / "model.safetensors").unlink()
    assert torch.equal(logits_of(from_pretrained(tmp_path, **PLACE)), logits_of(expected))


def test_a_new_head_stays_private_when_the_rest_is_cast(tmp_path):
    kind = transformers.AutoModelForSequenceClassification
    options = {"model_class": kind, "dtype": torch.bfloat16, "output_loading_info": True, **PLACE}
    model, info = from_pretrained(save_tiny(tmp_path), **options)
    assert list(info["missing_keys"]) == ["score.weight"] and is_shared(model.model)
    assert not _native.holds(model.score.weight.data_ptr())
    from_pretrained(tmp_path, vocab_size=70, ignore_mismatched_sizes=True, **options)
    with pytest.raises(RuntimeError, match="ignore_mismatched_sizes"):
        from_pretrained(tmp_path, vocab_size=70, **options)


def test_a_model_is_saved_as_it_was_stored_even_after_a_wake(client, tmp_path):
    model = from_pretrained(save_tiny(tmp_path / "first", "Mixtral"), **PLACE)
    client.sleep(*peermap.torch.names_of(model))
    client.wake(*peermap.torch.names_of(model))
    model.save_pretrained(tmp_path / "second")
    first, second = (load_file(tmp_path / one / "model.safetensors") for one in ("first", "second"))
    assert first.keys() == second.keys()
    assert all(torch.equal(first[key], second[key]) for key in first)


def configure(folder, **settings):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))


def test_settings_for_generation_in_the_configuration_apply(tmp_path):
    configure(save_tiny(tmp_path), num_beams=3)
    (tmp_path / "generation_config.json").unlink()
    assert from_pretrained(tmp_path, **PLACE).generation_config.num_beams == 3


def add_adapter(folder):
    peft = need("peft")
    config = peft.LoraConfig(target_modules=["q_proj"], init_lora_weights=False)
    peft.get_peft_model(ordinary(folder), config).save_pretrained(folder)


def redirect_weights(folder):
    (save_tiny(folder / "other", seed=1) / "model.safetensors").rename(folder / "other.safetensors")
    configure(folder, transformers_weights="other.safetensors")


def replace_by_rwkv(folder):
    config = transformers.RwkvConfig(
        vocab_size=64, hidden_size=32, num_hidden_layers=3, rescale_every=1
    )
    transformers.RwkvForCausalLM(config).save_pretrained(folder)


@pytest.mark.parametrize("change", [add_adapter, redirect_weights, replace_by_rwkv])
def test_an_unusual_folder_computes_the_same(tmp_path, change):
    change(save_tiny(tmp_path))
    assert torch.equal(logits_of(from_pretrained(tmp_path, **PLACE)), logits_of(ordinary(tmp_path)))


def test_a_class_for_a_part_of_a_model_loads_that_part(tmp_path):
    sizes = {
        "hidden_size": 32,
        "intermediate_size": 32,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
    }
    config = transformers.CLIPConfig(text_config=sizes, vision_config=sizes | {"image_size": 32})
    transformers.CLIPModel(config).save_pretrained(tmp_path)
    kind, image = transformers.CLIPVisionModel, torch.rand(1, 3, 32, 32, device=WHERE)
    model = from_pretrained(tmp_path, model_class=kind, **PLACE)
    assert is_shared(model)
    assert torch.equal(model(image)[0], kind.from_pretrained(tmp_path, **PLACE)(image)[0])


def test_a_class_that_loads_itself_follows_files_that_only_it_knows(tmp_path):
    class Wrapper(torch.nn.Module):
        def __init__(self, _name, device):
            super().__init__()
            self.inner = transformers.AutoModelForCausalLM.from_pretrained(tmp_path).to(device)

    for seed in (0, 1):
        save_tiny(tmp_path, seed=seed)
        model = from_pretrained("short-name", model_class=Wrapper)
        assert is_shared(model)
        assert torch.equal(logits_of(model.inner), logits_of(ordinary(tmp_path)))


@pytest.mark.skipif(REAL_GPU, reason="is for the host backend")
def test_the_benchmark_measures_each_kind_of_work():
    command = [sys.executable, "-m", "bench.store", "--device=cpu", "--rounds=1"]
    printed = subprocess.check_output(command, cwd=Path(__file__).parents[1], text=True)
    for work in ("first load", "sleep", "wake", "a later process", "a guard"):
        assert f"\n{work}" in printed


def test_a_checkpoint_is_shared_as_it_is_without_accelerate(client, tmp_path):
    save_tiny(tmp_path)
    loaded = client.load(tmp_path, device="host").name
    script = (
        "import sys; sys.modules['accelerate'] = None; import peermap.transformers, peermap.torch; "
        "print(*peermap.torch.names_of(peermap.transformers.from_pretrained(sys.argv[1])))"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True)
    assert printed.strip() == loaded
