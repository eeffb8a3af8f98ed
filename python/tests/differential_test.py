"""Each program of differential/ runs with and without install(). With it, every one is right."""

import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import REAL_GPU, need, needs_real_gpu

need("torch")

from differential.runner import PROGRAMS  # noqa: E402

pytestmark = pytest.mark.timeout(600)


def run_all(mode, names, **more):
    if not names:
        return {}
    command = [sys.executable, "-m", "differential.runner", *names]
    variables = {**os.environ, "DIFFERENTIAL_MODE": mode, **more}
    output = subprocess.run(command, env=variables, stdout=subprocess.PIPE, check=True).stdout
    return json.loads(output.splitlines()[-1])


@pytest.fixture(scope="module")
def verdicts(request):
    """By mode and program. They run together, since importing PyTorch takes longer than most."""
    chosen = [one.callspec.id for one in request.session.items if one.function is test_program]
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


NO_ROOM = """
#include <stdio.h>
int peermap_device_synchronize(void) { return fputs("no room\\n", stderr), 9; }
"""


@needs_real_gpu
@pytest.mark.skipif(not shutil.which("cc"), reason="a C compiler is not installed")
def test_a_drop_waits_for_other_streams_although_the_library_has_no_room(tmp_path, capfd):
    library, name = tmp_path / "no_room.so", "the_receiver_does_not_record_an_external_stream"
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=NO_ROOM, text=True, check=True
    )
    assert run_all("installed", [name], LD_PRELOAD=str(library)) == {name: "right"}
    assert "no room" in capfd.readouterr().err
