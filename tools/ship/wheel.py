"""The Python package as it is installed, and its wheel.

One wheel serves every Python from 3.10 on. It has the extension for the stable ABI, which nanobind
can use from 3.12, and beside it one for each older release, which that release prefers.
"""

import base64
import hashlib
import shutil
import tempfile
import tomllib
import zipfile
from pathlib import Path

from tools import workspace
from tools.ship import licences
from tools.ship.tree import Tree, copy_extension

_VLLM_ENTRY = "_peermap_vllm.py"
_EXTENSION = "//python/native:_native.so"
_TAG = "cp310-abi3-manylinux_2_28_x86_64"
_EXTENSIONS = {
    "cp310": "_native.cpython-310-x86_64-linux-gnu.so",
    "cp311": "_native.cpython-311-x86_64-linux-gnu.so",
    # Last, so that the checkout's build is left as other commands want it.
    "": "_native.abi3.so",
}


def install_package(package: Path) -> None:
    """Adds the modules and extensions to a folder that has, or links to, a tree's bin/ and lib/."""
    sources = workspace.ROOT / "python" / "peermap"
    shutil.copytree(
        sources, package, dirs_exist_ok=True, ignore=shutil.ignore_patterns("__pycache__")
    )
    shutil.copy(sources.with_name(_VLLM_ENTRY), package.parent)
    shutil.copytree(workspace.ROOT / "proto" / "peermap" / "v1", package / "v1")
    for python, name in _EXTENSIONS.items():
        options = [f"--define=python={python}"] if python else []
        (extension,) = workspace.build(_EXTENSION, options=options)
        copy_extension(extension, package / name)


def describe() -> dict[str, str]:
    """The files of its .dist-info, but for RECORD."""
    project = tomllib.loads((workspace.ROOT / "pyproject.toml").read_text())["project"]
    fields = [
        "Metadata-Version: 2.1",
        f"Name: {project['name']}",
        f"Version: {workspace.version()}",
        f"Summary: {project['description']}",
        f"Requires-Python: {project['requires-python']}",
        *(f"Classifier: {classifier}" for classifier in project["classifiers"]),
        "Description-Content-Type: text/markdown",
    ]
    entry_points = "".join(
        f"[{group}]\n" + "".join(f"{name} = {function}\n" for name, function in entries.items())
        for group, entries in (
            {"console_scripts": project["scripts"]} | project["entry-points"]
        ).items()
    )
    return {
        "METADATA": "\n".join(fields) + "\n\n" + (workspace.ROOT / project["readme"]).read_text(),
        "WHEEL": f"Wheel-Version: 1.0\nGenerator: peermap\nRoot-Is-Purelib: false\nTag: {_TAG}\n",
        "entry_points.txt": entry_points,
    }


def _add(archive: zipfile.ZipFile, name: str, data: bytes, mode: int = 0o644) -> str:
    """Returns its line of RECORD."""
    entry = zipfile.ZipInfo(name)
    entry.external_attr = (0o100000 | mode) << 16
    archive.writestr(entry, data, zipfile.ZIP_DEFLATED)
    digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
    return f"{name},sha256={digest},{len(data)}\n"


def build(programs: Tree, included: set[licences.Package], folder: Path) -> Path:
    """Writes the wheel into `folder`, from a tree of nothing but programs, and their licences."""
    stem = f"peermap-{workspace.version()}"
    wheel = folder / f"{stem}-{_TAG}.whl"
    with tempfile.TemporaryDirectory() as staging:
        package = Path(staging) / "peermap"
        for part in ("bin", "lib"):
            shutil.copytree(programs.root / part, package / part)
        install_package(package)
        shutil.copytree(workspace.ROOT / "integrations/mpi/include", package / "include")
        texts = Path(staging) / f"{stem}.dist-info" / "licenses"
        licences.write(included | licences.compiled_into([_EXTENSION]), texts)
        folder.mkdir(parents=True, exist_ok=True)
        with zipfile.ZipFile(wheel, "w") as archive:
            record = []
            files = [
                package.with_name(_VLLM_ENTRY),
                *sorted(package.rglob("*")),
                *sorted(texts.rglob("*")),
            ]
            for file in filter(Path.is_file, files):
                mode = 0o755 if file.stat().st_mode & 0o100 else 0o644
                record.append(
                    _add(archive, str(file.relative_to(staging)), file.read_bytes(), mode)
                )
            for name, text in describe().items():
                record.append(_add(archive, f"{stem}.dist-info/{name}", text.encode()))
            record.append(f"{stem}.dist-info/RECORD,,\n")
            _add(archive, f"{stem}.dist-info/RECORD", "".join(record).encode())
    return wheel
