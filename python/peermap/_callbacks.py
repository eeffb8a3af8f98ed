"""The library knows a callback by a number, so a late call finds nothing instead of garbage."""

import itertools
import weakref
from collections.abc import Callable
from typing import Any

_keys = itertools.count(1)
_lasting: "weakref.WeakValueDictionary[int, Callback]" = weakref.WeakValueDictionary()
_once: dict[int, Callable[[], object]] = {}


def _check(function: object) -> None:
    if not callable(function):
        raise TypeError(f"a callback must be callable, not {type(function).__name__}")


class Callback:
    """While this lives, `function` is called with what `build` makes of the library's fields."""

    def __init__(self, function: Callable[[Any], object] | None, build: Callable[..., Any]) -> None:
        self.function = function
        self.build = build
        self.key = 0
        if function is not None:
            _check(function)
            self.key = next(_keys)
            _lasting[self.key] = self


def call_once(function: Callable[[], object], register: Callable[[int], None]) -> None:
    """Keeps `function` until the library calls the key that `register` gives it."""
    _check(function)
    key = next(_keys)
    _once[key] = function
    try:
        register(key)
    except BaseException:
        _once.pop(key, None)
        raise


def dispatch(key: int, fields: tuple[object, ...]) -> None:
    if (function := _once.pop(key, None)) is not None:
        function()
    elif (callback := _lasting.get(key)) is not None and callback.function is not None:
        callback.function(callback.build(*fields))
