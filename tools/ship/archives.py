"""Tar files whose owners and modes do not depend on who built them."""

import tarfile
from pathlib import Path


def _normalize(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    entry.mode = 0o777 if entry.issym() else 0o755 if entry.mode & 0o100 else 0o644
    entry.uid = entry.gid = 0
    entry.uname = entry.gname = "root"
    return entry


def write(folder: Path, name: str, destination: Path) -> None:
    """Writes a .tar.gz in which `folder` is called `name`, and all is root's and readable."""
    # dpkg does not read Python's default format.
    with tarfile.open(destination, "w:gz", compresslevel=6, format=tarfile.GNU_FORMAT) as archive:
        archive.add(folder, name, filter=_normalize)
