"""Runs the Python of the README and the docs, with the names that it takes for granted."""

import pages
import pytest
from support import REAL_GPU, need, run_script

GIVEN = """
import multiprocessing, numpy, torch, peermap.torch
from tensors import place

def Model():
    return torch.nn.Linear(4, 4)

def load_model():
    made = Model()
    made.load_state_dict({key: place(one) for key, one in made.state_dict().items()}, assign=True)
    return made

model, served, model_bytes = load_model(), load_model(), 2 << 20
frame = weight = array = place(torch.ones(4))
queue = multiprocessing.SimpleQueue()
"""


@pytest.mark.parametrize("snippet", pages.snippets("python"), ids=str)
def test_it_runs(snippet, client):
    compile(snippet.text, str(snippet), "exec")
    need("torch")
    if "vllm" in snippet.text:
        pytest.skip("a vLLM server is not installed")
    # What comes before is PyTorch's own way, which one process cannot show.
    text = snippet.text.rpartition("# After\n")[2]
    if any(word in text for word in ("cupy", "mem_pool", "device_map")):
        if not REAL_GPU:
            pytest.skip("needs a real GPU")
        if "device_map" in text:
            pytest.skip("its model is not installed; transformers_test.py runs it")
        if "cupy" in text:
            need("cupy")
            text = "import cupy\n" + text
    try:
        run_script(GIVEN + text)
    finally:
        for info in client.list_names():
            client.remove_name(info.name)
