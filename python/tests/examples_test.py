"""The examples, as a user runs them."""

import subprocess
import sys
from pathlib import Path

import pytest
from support import REAL_GPU, need

EXAMPLES = Path(__file__).absolute().parents[2] / "examples"


@pytest.mark.parametrize(
    ("example", "last_words"),
    [
        ("live_weights.py", "the server followed 5 versions on"),
        ("restart.py", "the outputs are identical on"),
    ],
)
def test_it_runs(example, last_words):
    need("torch")
    result = subprocess.run(
        [sys.executable, EXAMPLES / example], capture_output=True, text=True, check=False
    )
    print(result.stdout)
    assert result.returncode == 0, result.stderr
    assert result.stdout.endswith(f"{last_words} {'cuda' if REAL_GPU else 'cpu'}\n")
    assert result.stdout.count("loading the model") == (example == "restart.py")
