"""Makes a module take a guard for each of its forward and backward passes."""

import contextlib
import functools
import itertools
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from types import MethodType
from typing import Any

import torch

from peermap import _native
from peermap._errors import Error
from peermap._names import Attachment, NameInfo
from peermap.torch._connection import default_client

# The kinds of guard, from the outermost.
_EXPLICIT, _WHOLE, _PART = range(3)

_numbers = itertools.count()
_readers: weakref.WeakValueDictionary[int, "Reader"] = weakref.WeakValueDictionary()


class _Held(threading.local):
    def __init__(self) -> None:
        self.numbers: set[int] = set()


_held = _Held()


class Reader:
    """The guards of one attachment, which outlast its `close`."""

    def __init__(self, attachment: Attachment, *, guarded: bool, writable: bool) -> None:
        self._native: _native.Attachment | None = attachment._native.copy()
        self._info = attachment.info
        self._pid = os.getpid()
        self._guarded = guarded
        # Whether the program takes guards itself, and so also covers what modules cannot.
        self.explicit = False
        # The kinds of the guards that are held.
        self.open: list[int] = []
        self.name = self._info.name
        self.writable = writable
        self.on_gpu = self._info.device not in (None, "host")
        self.number = next(_numbers)
        _readers[self.number] = self

    def _attachment(self) -> _native.Attachment | None:
        # A forked child can read its parent's host memory, but needs an attachment for its guards.
        if self._pid != os.getpid():
            try:
                self._native = (
                    default_client()
                    .attach(self.name, user=self._info.user, unready=True, guarded=self._guarded)
                    ._native
                )
            except Error as error:
                # A name that has been removed gets no update.
                if error.code != "NOT_FOUND":
                    raise
                self._native = None
            self._pid = os.getpid()
        return self._native

    def set_guarded(self, guarded: bool) -> None:
        native = self._attachment()
        if native and guarded != self._guarded:
            native.set_guarded(guarded, None)
        self._guarded = guarded

    def generation(self) -> int:
        native = self._attachment()
        return NameInfo(*native.info()).generation if native else 0

    def take(self, *, joins: bool = False, timeout: float | None = None) -> _native.Guard | None:
        native = self._attachment()
        return native.guard(joins, timeout) if native else None

    def enter(self, kind: int, timeout: float | None = None) -> _native.Guard | None:
        # The holder of an outer guard may be waiting for this thread, which must then not queue
        # behind an update.
        guard = self.take(joins=min(self.open, default=kind) < kind, timeout=timeout)
        self.open.append(kind)
        return guard

    def leave(self, kind: int, guard: _native.Guard | None) -> None:
        self.open.remove(kind)
        if guard:
            guard.release(None)

    @contextlib.contextmanager
    def guard(self, timeout: float | None = None, kind: int = _WHOLE) -> Iterator[None]:
        guard = self.enter(kind, timeout)
        try:
            yield
        finally:
            self.leave(kind, guard)

    def guard_explicitly(self, timeout: float | None) -> contextlib.AbstractContextManager[None]:
        self.explicit = True
        self.set_guarded(True)
        return self.guard(timeout, _EXPLICIT)

    def guard_backward(self, output: object) -> None:
        """Guards the backward pass of a result, and refuses it if the weights have changed."""
        generation = self.generation()

        def begin(_gradient: torch.Tensor) -> None:
            guard = self.take(joins=True)
            if guard is None:
                return
            torch.autograd.Variable._execution_engine.queue_callback(lambda: guard.release(None))
            if self.generation() != generation:
                guard.release(None)
                raise Error("STALE", f"{self.name!r} has changed since the forward pass")

        for leaf in torch.utils._pytree.tree_leaves(output):
            if isinstance(leaf, torch.Tensor) and leaf.grad_fn is not None:
                leaf.register_hook(begin)  # type: ignore[no-untyped-call]


def _give_up(number: int) -> bool:
    """Compiled code and graphs run without the module's guards, so updates must be refused."""
    reader = _readers.get(number)
    if reader is not None and not reader.explicit:
        reader.set_guarded(False)
    return True


# What torch.compiler.assume_constant_result does, without the second that its imports take.
_give_up._dynamo_marked_constant = True  # type: ignore[attr-defined]


def _own_forward(module: torch.nn.Module) -> Callable[..., Any]:
    return MethodType(type(module).forward, module)


class _GuardedForward:
    """Stands in for `forward`, since libraries such as peft call that past the module's hooks."""

    def __init__(self, forward: Callable[..., Any], number: int, kind: int) -> None:
        self.__wrapped__ = forward
        self.number = number
        self.kind = kind
        # The module, if `forward` is its class's.
        module = getattr(forward, "__self__", None)
        is_own = isinstance(module, torch.nn.Module) and forward == _own_forward(module)
        self.module = module if is_own else None

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        if torch.compiler.is_compiling():
            _give_up(self.number)
            return self.__wrapped__(*arguments, **options)
        held = _held.numbers
        reader = None if self.number in held else _readers.get(self.number)
        if reader is None:
            return self.__wrapped__(*arguments, **options)
        guard = reader.enter(self.kind)
        held.add(self.number)
        try:
            if torch._C._is_tracing() or (
                reader.on_gpu and torch.cuda.is_current_stream_capturing()
            ):
                _give_up(self.number)
            output = self.__wrapped__(*arguments, **options)
            if torch.is_grad_enabled():
                reader.guard_backward(output)
            return output
        finally:
            held.discard(self.number)
            reader.leave(self.kind, guard)

    def __getattr__(self, name: str) -> Any:
        # From a bound method's parts, Accelerate would build a new `forward` that has no guard.
        if name in ("__wrapped__", "__deepcopy__", "__func__", "__self__"):
            raise AttributeError(name)
        return getattr(self.__wrapped__, name)

    def __reduce_ex__(self, protocol: Any) -> Any:
        """A copy of the module has its own weights, and needs no guard."""
        if self.module is not None:
            return functools.partial, (type(self.module).forward, self.module)
        return self.__wrapped__.__reduce_ex__(protocol)


def _remove_guards(module: torch.nn.Module, original: torch.nn.Module) -> torch.nn.Module:
    """`module` is `original`, or a replica that has its attributes."""
    while isinstance(forward := module.forward, _GuardedForward):
        _give_up(forward.number)
        module.forward = forward.__wrapped__
    if forward == _own_forward(original):
        vars(module).pop("forward", None)
    return module


def _without_guards(convert: Callable[..., Any]) -> Callable[..., Any]:
    """For a converter that needs the module's own `forward`. The module gets its guards back."""

    @functools.wraps(convert)
    def wrapper(*arguments: Any, **options: Any) -> Any:
        given = (*arguments, *options.values())
        guarded = {
            part: part.forward
            for module in given
            if isinstance(module, torch.nn.Module)
            for part in module.modules()
            if isinstance(vars(part).get("forward"), _GuardedForward)
        }
        try:
            for part in guarded:
                _remove_guards(part, part)
            return convert(*arguments, **options)
        finally:
            for part, forward in guarded.items():
                part.forward = forward

    return wrapper


def readers_in(forward: object) -> list[Reader]:
    """The readers whose guards a module's `forward` takes."""
    readers = []
    while forward is not None:
        if isinstance(forward, _GuardedForward) and (reader := _readers.get(forward.number)):
            readers.append(reader)
        forward = getattr(forward, "__wrapped__", None)
    return readers


def _entry_points(module: torch.nn.Module) -> set[torch.nn.Module]:
    """The module, and the parts that programs call by themselves, such as an encoder."""
    parts = {module, *module.children()}
    if modeling := sys.modules.get("transformers.modeling_utils"):
        parts.update(
            part for part in module.modules() if isinstance(part, modeling.PreTrainedModel)
        )
    return {part for part in parts if type(part).forward is not torch.nn.Module.forward}


def guard_method(kind: type[torch.nn.Module], name: str) -> None:
    """For a method that reads the weights. After a wake, only a guard maps them again."""
    stock = getattr(kind, name)

    @functools.wraps(stock)
    def guarded(self: torch.nn.Module, *arguments: Any, **options: Any) -> Any:
        readers = readers_in(vars(self).get("forward"))
        if not readers:
            return stock(self, *arguments, **options)
        with contextlib.ExitStack() as guards:
            for reader in readers:
                guards.enter_context(reader.guard())
            return stock(self, *arguments, **options)

    setattr(kind, name, guarded)


@functools.cache
def _guard_other_uses() -> None:
    for name in ("_apply", "state_dict", "__getstate__"):
        guard_method(torch.nn.Module, name)
    stock = torch.nn.Module._replicate_for_data_parallel

    def replicate(self: torch.nn.Module) -> Any:
        replica = stock(self)  # type: ignore[no-untyped-call]
        return _remove_guards(replica, self) if "forward" in vars(self) else replica

    torch.nn.Module._replicate_for_data_parallel = replicate  # type: ignore[method-assign]
    torch.export.export = _without_guards(torch.export.export)
    torch.jit._recursive.create_script_module = _without_guards(
        torch.jit._recursive.create_script_module
    )


def guard_passes(module: torch.nn.Module, reader: Reader) -> None:
    _guard_other_uses()
    parts = _entry_points(module)
    if not parts or any(isinstance(part, torch.jit.ScriptModule) for part in parts):
        return
    for part in parts:
        forward = part.forward
        while isinstance(forward, _GuardedForward) and (
            forward.number == reader.number or forward.number not in _readers
        ):
            forward = forward.__wrapped__
        part.forward = _GuardedForward(forward, reader.number, _WHOLE if part is module else _PART)
    reader.set_guarded(True)
