"""Other processes, which run a test's lambdas and inner functions."""

import builtins
import importlib
import marshal
import multiprocessing
import os
import pickle
import signal
import types

import peermap

PATIENCE = 60

# In a peer: its client, and whatever its calls keep for later ones.
here = types.SimpleNamespace()

# It has imported the frameworks, but has started no driver, so its children come up quickly.
context = multiprocessing.get_context("forkserver")


def _names(code):
    inner = [item for item in code.co_consts if isinstance(item, types.CodeType)]
    return set(code.co_names).union(*map(_names, inner))


def _pack(function):
    modules, values = {}, {}
    for name in _names(function.__code__) & function.__globals__.keys() - {"here"}:
        value = function.__globals__[name]
        if isinstance(value, types.ModuleType):
            modules[name] = value.__name__
        else:
            values[name] = value
    cells = [cell.cell_contents for cell in function.__closure__ or ()]
    return pickle.dumps((marshal.dumps(function.__code__), modules, values, cells))


def _unpack(packed):
    code, modules, values, cells = pickle.loads(packed)
    names = {name: importlib.import_module(module) for name, module in modules.items()}
    closure = tuple(types.CellType(value) for value in cells)
    return types.FunctionType(
        marshal.loads(code),
        {"__builtins__": builtins, **names, **values, "here": here},
        closure=closure,
    )


def _serve(pipe, variables, given):
    os.environ.update(variables)
    here.client = peermap.connect()
    vars(here).update(given)
    given.clear()
    while packed := pipe.recv_bytes():
        try:
            answer = pickle.dumps((_unpack(packed)(), None))
        except Exception as error:
            answer = pickle.dumps((None, error))
        pipe.send_bytes(answer)


class Peer:
    """`given` goes by multiprocessing's own pickling, and is found in `here`."""

    def __init__(self, variables=None, **given):
        self._pipe, far = context.Pipe()
        self._process = context.Process(target=_serve, args=(far, variables or {}, given))
        self._process.start()
        far.close()
        self.pid = self._process.pid
        self.patience = PATIENCE

    def start(self, function):
        self._pipe.send_bytes(_pack(function))

    def finish(self):
        if not self._pipe.poll(self.patience):
            raise TimeoutError("the peer has not answered")
        result, error = pickle.loads(self._pipe.recv_bytes())
        if error is not None:
            raise error
        return result

    def __call__(self, function):
        self.start(function)
        return self.finish()

    def exit(self):
        self._pipe.send_bytes(b"")
        self._process.join(PATIENCE)
        return self._process.exitcode

    def kill(self):
        if self._process.is_alive():
            os.kill(self.pid, signal.SIGKILL)
        self._process.join()


def keep(**values):
    """For a lambda in a peer."""
    vars(here).update(values)
