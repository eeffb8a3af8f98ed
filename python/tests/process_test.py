"""The package in its interpreter: import, the GIL, Ctrl-C, fork, exit and autostart."""

import ast
import contextlib
import inspect
import os
import signal
import socket
import struct
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from support import DEVICE, PATIENCE, daemon, eventually, refused, run_script, start_script

import peermap
from peermap import _native


def test_importing_needs_no_framework_and_starts_no_thread():
    script = """
        import os, sys, peermap
        frameworks = {"numpy", "torch", "jax", "cupy"} & set(sys.modules)
        print(frameworks, len(os.listdir("/proc/self/task")))
    """
    assert run_script(script) == "set() 1\n"


def test_the_stub_declares_what_the_extension_has():
    def names(nodes):
        declared = {getattr(node, "name", None) or getattr(node, "target", None) for node in nodes}
        return {getattr(name, "id", name) for name in declared - {None}}

    def plain(all_names):
        return {name for name in all_names if not name.startswith("__")}

    stub = ast.parse(Path(peermap.__file__).with_name("_native.pyi").read_text()).body
    assert names(stub) == plain(vars(_native))
    for node in stub:
        if isinstance(node, ast.ClassDef):
            assert plain(names(node.body)) == plain(vars(getattr(_native, node.name)))


def test_all_that_is_public_has_a_docstring():
    public = {name: getattr(peermap, name) for name in peermap.__all__ if name != "ANY_TAG"}
    for name, value in list(public.items()):
        for member, found in inspect.getmembers(
            value, inspect.isfunction if inspect.isclass(value) else bool
        ):
            if inspect.isclass(value) and not member.startswith("_"):
                public[f"{name}.{member}"] = found
    assert [name for name, value in public.items() if not value.__doc__] == []


def test_other_threads_run_during_a_wait(client):
    timeline = client.create_timeline()
    threading.Timer(0.05, timeline.signal, [1]).start()
    timeline.wait(1, timeout=PATIENCE)
    assert timeline.value == 1


@pytest.mark.parametrize(
    "wait",
    [
        "client.create_timeline().wait(1)",
        "client.wait_returned(client.share(buffer))",
        "client.retire(buffer)",
        "client.attach('never', wait=True)",
        "client.join_group('never', rank=0, size=2, device='host')",
    ],
)
def test_ctrl_c_interrupts_a_wait(wait):
    script = f"""
        import os, signal, threading, peermap
        signal.signal(signal.SIGINT, signal.default_int_handler)
        client = peermap.connect()
        buffer = client.alloc(8, "host")
        view = client.open(client.export(buffer))
        threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
        try:
            {wait}
        except KeyboardInterrupt:
            client.ping()
            print("interrupted")
    """
    assert run_script(script) == "interrupted\n"


def test_a_forked_child_gets_errors_connects_afresh_and_leaves_its_parent_whole():
    script = """
        import os, sys, time, warnings, peermap
        warnings.simplefilter("ignore", DeprecationWarning)
        client = peermap.connect()
        buffer, timeline = client.alloc(8, "host"), client.create_timeline()
        memoryview(buffer)[0] = 7
        envelope = client.share(buffer, opens=2)
        tensor = client.receive(envelope)
        if os.fork() == 0:
            for call in (client.ping, lambda: timeline.signal(1), lambda: tensor.address):
                try:
                    call()
                except peermap.Error as error:
                    print(error.code)
            del tensor, timeline
            buffer.free()
            client.close()
            fresh = peermap.connect()
            print(memoryview(fresh.receive(envelope))[0])
            own = fresh.alloc(8, "host")
            watching = fresh.open(fresh.export(own))
            fresh.receive(fresh.share(own)).close()
            del own
            while watching.reason is None:  # The child's own keeper frees it.
                time.sleep(0.01)
            sys.exit()
        print(os.wait()[1], memoryview(tensor)[0], len(client.outstanding()))
        timeline.signal(1)
    """
    assert run_script(script).split() == ["INVALID_ARGUMENT"] * 3 + ["7", "0", "7", "1"]


@pytest.mark.parametrize("attempt", range(3))
def test_the_interpreter_exits_cleanly_in_the_middle_of_everything(attempt):
    script = f"""
        import threading, time, peermap
        client = peermap.connect(on_notice=lambda notice: None)
        buffer, stream = client.alloc(8, {DEVICE!r}), peermap.Stream({DEVICE!r})
        held = client.receive(client.share(buffer, opens=2, stream=stream)).__dlpack__()
        watch = client.watch_name("never", lambda info: None)
        timeline = client.create_timeline()

        def again():
            stream.notify(again)

        def send():
            while True:
                client.receive(client.share(buffer, stream=stream)).record_stream(stream)

        class Slow:
            def __del__(self, sleep=time.sleep):
                sleep(0.25)  # Long enough for a daemon thread's wait to want the GIL back.

        slow = Slow()
        slow.cycle = slow
        again()
        for work in (send, lambda: timeline.wait(1)):
            threading.Thread(target=work, daemon=True).start()
        time.sleep(0.05 + {attempt} * 0.013)
        del slow
        print("done")
    """
    assert run_script(script) == "done\n"


def test_a_tensor_that_a_queue_drops_during_the_exit_goes_back():
    script = """
        import atexit, multiprocessing.queues, threading
        exiting = threading.Event()
        # These run after peermap's hook, and multiprocessing's joins the queue's thread.
        atexit.register(exiting.set)
        import peermap

        class Late:
            def __init__(self, tensor):
                self.tensor = tensor

            def __reduce__(self):
                exiting.wait()
                return int, ()

        client = peermap.connect()
        envelope = client.share(client.alloc(8, "host"))
        queue = multiprocessing.Queue()
        queue.put(Late(client.receive(envelope)))
        queue.put(None)
        multiprocessing.util.Finalize(
            None, lambda: print(client.wait_returned(envelope, 10)), exitpriority=-100
        )
    """
    assert run_script(script) == "None\n"


def test_callbacks_run_until_the_last_exit_hook_has():
    script = """
        import atexit, threading

        @atexit.register
        def last():
            done = threading.Event()
            stream.notify(done.set)
            print(done.wait(10))

        import peermap
        stream = peermap.Stream("host")
    """
    assert run_script(script) == "True\n"


def test_clearing_the_exit_hooks_as_a_forked_worker_does_is_no_exit():
    script = """
        import atexit, threading, peermap
        atexit._clear()
        stream, done = peermap.Stream("host"), threading.Event()
        stream.notify(done.set)
        print(done.wait(10))
    """
    assert run_script(script) == "True\n"


def test_an_exception_in_a_callback_is_reported_and_later_ones_still_run():
    script = """
        import sys, threading, peermap
        sys.unraisablehook = lambda failure: print(failure.exc_type.__name__)
        stream, done = peermap.Stream("host"), threading.Event()
        stream.notify(lambda: 1 / 0)
        stream.notify(done.set)
        print(done.wait(20))
    """
    assert run_script(script) == "ZeroDivisionError\nTrue\n"


def test_after_take_progress_callbacks_run_on_the_callers_thread():
    script = """
        import select, threading, peermap
        descriptor, threads = peermap.take_progress(), []
        peermap.Stream("host").notify(lambda: threads.append(threading.current_thread().name))
        while not threads and select.select([descriptor], [], [], 20)[0]:
            peermap.progress()
        print(threads)
    """
    assert run_script(script) == "['MainThread']\n"


def test_tensors_flow_across_a_restart_of_the_daemon(folder):
    path = f"{folder}/peermap.sock"
    with daemon(path) as first:
        client = peermap.connect(path)
        buffer = client.alloc(8, "host")
        client.receive(client.share(buffer))
        first.kill()
        first.wait()
        assert client.receive(client.share(buffer)).address == buffer.address
        with refused("UNAVAILABLE"):
            client.ping(0.35)
    with daemon(path), client:
        client.ping()


def test_a_named_socket_is_never_started(folder):
    with refused("UNAVAILABLE", "no daemon"):
        peermap.connect(Path(folder) / "peermap.sock")
    assert os.listdir(folder) == []


def listener_of(path):
    with socket.socket(socket.AF_UNIX) as probe:
        if probe.connect_ex(path) != 0:
            return None
        return struct.unpack("3i", probe.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]


def end_listener_of(path):
    if pid := listener_of(path):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGTERM)
        time.sleep(0.3)
    return pid


needs_no_daemon = pytest.mark.skipif(
    os.path.exists("/run/peermap/peermap.sock"), reason="the node has a daemon"
)


def without_a_socket(folder):
    variables = {name: value for name, value in os.environ.items() if "SLURM" not in name}
    del variables["PEERMAP_SOCKET"]
    return variables | {"XDG_RUNTIME_DIR": folder}


@needs_no_daemon
def test_each_slurm_job_starts_a_daemon_of_its_own_which_exits_when_idle(folder):
    script = """
        import peermap
        client = peermap.connect()
        buffer = client.alloc(8, "host")
        print(client.export(buffer), flush=True)
        try:
            print(client.open(input()).size, flush=True)
        except peermap.Error as error:
            print(error.code, flush=True)
        input()
    """
    variables = without_a_socket(folder) | {"PEERMAP_IDLE_EXIT": "1"}
    ranks = [start_script(script, variables | {"SLURM_JOB_ID": job}) for job in ("7", "7", "8")]
    paths = [f"{folder}/peermap/job-{job}.sock" for job in (7, 8)]
    try:
        tokens = [rank.stdout.readline() for rank in ranks]
        for rank in ranks:
            rank.stdin.write(tokens[0])
            rank.stdin.flush()
        assert [rank.stdout.readline() for rank in ranks] == ["8\n", "8\n", "UNREACHABLE\n"]
        assert len({listener_of(path) for path in paths} - {None}) == 2
        assert not os.path.exists(f"{folder}/peermap/peermap.sock")
        ranks[2].kill()
        eventually(lambda: not os.path.exists(paths[1]))
        assert listener_of(paths[0])
    finally:
        for rank in ranks:
            rank.kill()
            rank.communicate()
        eventually(lambda: not any(map(end_listener_of, paths)))


@needs_no_daemon
def test_many_ranks_start_one_daemon_and_replace_it(folder):
    variables = without_a_socket(folder)
    refusing = """
        import peermap
        try:
            peermap.connect(autostart=False)
        except peermap.Error as error:
            print(error.code)
    """
    assert run_script(refusing, variables) == "UNAVAILABLE\n"
    script = """
        import peermap
        client = peermap.connect()
        buffer = client.alloc(8, "host")
        print(client.export(buffer), flush=True)
        token = input()
        print(client.open(token).size, flush=True)
        input()
    """
    ranks = [start_script(script, variables) for _ in range(4)]
    path = f"{folder}/peermap/peermap.sock"
    try:
        tokens = [rank.stdout.readline() for rank in ranks]
        first = listener_of(path)
        os.kill(first, signal.SIGKILL)
        for rank, token in zip(ranks, reversed(tokens), strict=True):
            rank.stdin.write(token)
            rank.stdin.flush()
        assert [rank.stdout.readline() for rank in ranks] == ["8\n"] * 4
        assert listener_of(path) not in (first, None)
    finally:
        for rank in ranks:
            rank.kill()
            rank.communicate()
        # One that a rank had only just started may take over from the one that is ended.
        eventually(lambda: not end_listener_of(path))


def test_the_command_is_the_packages_own():
    command = [sys.executable, "-m", "peermap", "--version"]
    assert (
        peermap.__version__
        in subprocess.run(command, capture_output=True, text=True, check=True).stdout
    )
