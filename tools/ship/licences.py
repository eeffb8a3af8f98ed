"""The licences of the conda packages whose code is shipped, from those packages' own metadata."""

import functools
import json
import os
import shutil
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tools import workspace

# The compiler links its runtimes statically, unseen by Bazel. Their shared builds have the notices.
_RUNTIMES = ("lib/libstdc++.so.6", "lib/libgcc_s.so.1")


@dataclass(frozen=True, order=True)
class Package:
    name: str
    version: str
    licence: str
    # Each text by its name, and where it lies.
    texts: tuple[tuple[str, Path], ...]


@functools.cache
def _owners(prefix: Path) -> Mapping[str, Package]:
    """An environment's packages, by the files that they installed."""
    owners = {}
    for record in (prefix / "conda-meta").glob("*.json"):
        about = json.loads(record.read_text())
        folder = Path(
            about.get("extracted_package_dir") or about["link"]["source"], "info/licenses"
        )
        texts = {
            str(file.relative_to(folder)): file for file in folder.rglob("*") if file.is_file()
        }
        for file in about["files"]:
            if file.startswith("share/licenses/"):
                texts.setdefault(os.path.basename(file), prefix / file)
        licence = about.get("license") or ""
        package = Package(about["name"], about["version"], licence, tuple(sorted(texts.items())))
        owners.update(dict.fromkeys(about["files"], package))
    return owners


def owner(file: Path) -> Package:
    """The package that installed `file`."""
    file = file.parent.resolve() / file.name
    for prefix in file.parents:
        if (prefix / "conda-meta").is_dir():
            if package := _owners(prefix).get(str(file.relative_to(prefix))):
                return package
            break
    raise SystemExit(f"{file} is shipped, but no conda package has it, so its licence is unknown")


def compiled_into(labels: Sequence[str]) -> set[Package]:
    """The packages whose headers, sources or static libraries the targets are built from."""
    # Python's headers describe the interpreter that loads the extension, which is not shipped.
    query = (
        f'let all = deps({" + ".join(labels)}) in filter("^@+(env|json|python_build)//", '
        'kind("source file", $all)) - filter(":include/python3", $all)'
    )
    found = workspace.bazel(
        "cquery", *workspace.QUIET, "--notool_deps", "--noimplicit_deps", query, capture=True
    )
    if found.returncode != 0 or not found.stdout:
        raise SystemExit(f"cannot list what {' '.join(labels)} are built from")
    external = workspace.bazel_path("output_base") / "external"
    names = (line.split()[0].lstrip("@").replace("//:", "/") for line in found.stdout.splitlines())
    files = [external / name for name in names]
    return set(map(owner, files + [workspace.environment() / name for name in _RUNTIMES]))


def write(packages: Iterable[Package], folder: Path) -> None:
    """Gives each package a folder of its texts, and lists the packages in `folder`/INDEX."""
    index = []
    for package in sorted(packages):
        if not package.licence or not package.texts:
            raise SystemExit(
                f"cannot ship {package.name}: its licence is missing. If conda's package cache was "
                f"cleaned, delete the environments in {workspace.cache()}, and run ./dev again"
            )
        for name, text in package.texts:
            (folder / package.name / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(text, folder / package.name / name)
        index.append(f"{package.name} {package.version}: {package.licence}\n")
    (folder / "INDEX").write_text("".join(index))
