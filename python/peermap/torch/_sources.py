"""Describes what a name was made from, so that it is made anew when that has changed."""

import hashlib
import os
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

Source = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

# A file's times do not tell two writes apart that are closer than the kernel's tick.
_TICK = 0.02


def _files_in(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
    for folder, folders, files in os.walk(path):
        # Tools keep their own books in hidden folders such as .git and .cache.
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from filter(Path.exists, (Path(folder, name) for name in sorted(files)))


def describe(source: Source) -> bytes:
    """A path stands for its file or its folder's files. Any other text stands for itself."""
    digest = hashlib.sha256()
    for item in [source] if isinstance(source, str | os.PathLike) else source:
        if isinstance(item, str) and not os.path.exists(item):
            digest.update(ascii(item).encode())
            continue
        for file in _files_in(Path(item)):
            facts = file.stat()
            if abs(time.time() - facts.st_ctime) < _TICK:
                time.sleep(_TICK)
            stamp = (facts.st_size, facts.st_ino, facts.st_mtime_ns, facts.st_ctime_ns)
            digest.update(ascii((file.name, stamp)).encode())
    return f"sha256 {digest.hexdigest()}".encode()
