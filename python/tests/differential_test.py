"""Each program of differential/ runs with and without install(). With it, every one is right."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import REAL_GPU, need

need("torch")

from differential.runner import PROGRAMS  # noqa: E402

pytestmark = pytest.mark.timeout(600)


def run_all(mode, names):
    if not names:
        return {}
    command = [sys.executable, "-m", "differential.runner", *names]
    variables = {**os.environ, "DIFFERENTIAL_MODE": mode}
    output = subprocess.run(command, env=variables, stdout=subprocess.PIPE, check=True).stdout
    return json.loads(output.splitlines()[-1])


@pytest.fixture(scope="module")
def verdicts(request):
    """By mode and program. They run together, since importing PyTorch takes longer than most."""
    chosen = [item.callspec.id for item in request.session.items if item.module is request.module]
    names = [name for name in chosen if REAL_GPU or not PROGRAMS[name].needs_gpu]
    stock = [name for name in names if REAL_GPU or PROGRAMS[name].stock_is_right]
    wanted = {"installed": names, "stock": stock}

    def run(mode, alone=False):
        return run_all(mode, [name for name in wanted[mode] if PROGRAMS[name].alone == alone])

    with ThreadPoolExecutor(2) as pool:
        found = dict(zip(wanted, pool.map(run, wanted), strict=True))
    return {mode: found[mode] | run(mode, alone=True) for mode in wanted}


@pytest.mark.parametrize("name", PROGRAMS)
def test_program(verdicts, name):
    program = PROGRAMS[name]
    if program.needs_gpu and not REAL_GPU:
        pytest.skip("needs a real GPU")
    if program.needs:
        need(program.needs)
    stock = verdicts["stock"].get(name, "not run")
    print(f"without install(): {stock.strip().splitlines()[-1]}")
    assert verdicts["installed"][name] == "right", verdicts["installed"][name]
    if program.stock_is_right and stock != "not run":
        assert stock == "right", stock
