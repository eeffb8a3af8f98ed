"""Keeps PyTorch from handing out again the blocks of its pools that have been published.

A reader may use them for longer than anyone here can know. So they stay allocated for as long as
a pool that they may have come from can allocate; after that, freeing them harms no reader.
"""

import weakref

# By pool, the storages that it keeps, by their id.
_kept: "weakref.WeakKeyDictionary[object, dict[int, object]]" = weakref.WeakKeyDictionary()


def watch(pool: object) -> None:
    _kept.setdefault(pool, {})


def keep(storages: list[object]) -> None:
    for kept in _kept.values():
        kept.update((id(storage), storage) for storage in storages)
