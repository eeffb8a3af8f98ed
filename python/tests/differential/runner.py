"""Runs programs in the mode that DIFFERENTIAL_MODE names, and prints their verdicts as JSON."""

import json
import multiprocessing
import os
import sys
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor

from differential import hosts, memory, order, random_walk, values  # noqa: F401
from differential.kit import GPU, INSTALLED, PROGRAMS, context

PATIENCE = 90
# For those that may hang.
SHORT_PATIENCE = 20


def end_children():
    for child in multiprocessing.active_children():
        child.kill()


def give_up(verdicts):
    stacks = ("".join(traceback.format_stack(one)) for one in sys._current_frames().values())
    verdicts.send("\n".join([*stacks, "it hung"]))
    end_children()
    os._exit(0)


def run_program(name, verdicts):
    expected = INSTALLED or PROGRAMS[name].stock_is_right
    threading.Timer(PATIENCE if expected else SHORT_PATIENCE, give_up, [verdicts]).start()
    if INSTALLED:
        import peermap.torch

        peermap.torch.install()
    try:
        PROGRAMS[name].run()
        verdicts.send("right")
    except BaseException:
        verdicts.send(traceback.format_exc())
    end_children()
    os._exit(0)


def judge(name):
    near, far = context.Pipe()
    process = context.Process(target=run_program, args=(name, far))
    process.start()
    far.close()
    started = time.monotonic()
    try:
        return near.recv() if near.poll(PATIENCE + 10) else "it hung"
    except EOFError:
        return "it crashed"
    finally:
        process.join(5)
        process.kill()
        process.join()
        print(f"{name}, {INSTALLED=}: {time.monotonic() - started:.0f} s", file=sys.stderr)


def main(names):
    context.set_forkserver_preload(["differential.runner", *["peermap.torch"] * INSTALLED])
    together = [name for name in names if not PROGRAMS[name].alone]
    with ThreadPoolExecutor(6 if GPU else 2) as pool:
        verdicts = dict(zip(together, pool.map(judge, together), strict=True))
    verdicts |= {name: judge(name) for name in names if name not in verdicts}
    print(json.dumps(verdicts))


if __name__ == "__main__":
    main(sys.argv[1:])
