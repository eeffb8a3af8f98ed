"""The translation units that Bazel compiles, with their flags and the headers they reach."""

import functools
import itertools
import json
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tools import workspace

_INCLUDE = re.compile(rb'^\s*#\s*include\s*["<]([^">]+)[">]', re.MULTILINE)
_GENERATED = "bazel-out/"
_EXTERNAL = "external/"
# As tools/bazel/cc.bzl names a batch of sources.
_BATCH = "UnifiedSource_"
# They compile nothing, and would download their environments.
_WITHOUT_SLOW_SUITES = "--build_tag_filters=-full"


@dataclass(frozen=True)
class Layout:
    """Maps the paths of Bazel's command lines, the same in every checkout, to this one's."""

    root: Path
    execution_root: Path

    def locate(self, path: str) -> Path:
        if path.startswith(_GENERATED):
            return self.execution_root / path
        if path.startswith(_EXTERNAL):
            return self.execution_root.parent.parent / path
        return self.root / path


@dataclass(frozen=True)
class Unit:
    source: str
    flags: tuple[str, ...]
    folders: tuple[str, ...]
    # The source and the project's headers, written or generated, that it includes.
    files: tuple[str, ...]
    uses_grpc: bool

    @property
    def is_test(self) -> bool:
        sources = [file for file in self.files if is_written(file) and file.endswith((".c", ".cc"))]
        return all(file.startswith(("tests/", "bench/")) or "_test" in file for file in sources)


def is_written(path: str) -> bool:
    """Whether the path is in the checkout rather than generated or in the environment."""
    return not path.startswith((_GENERATED, _EXTERNAL))


@functools.cache
def _included_names(file: Path) -> list[str]:
    return [name.decode() for name in _INCLUDE.findall(file.read_bytes())]


def parse_unit(arguments: Sequence[str], layout: Layout) -> Unit:
    """Reads a GCC command line. Includes are followed whatever #if surrounds them."""
    source = arguments[arguments.index("-c") + 1]
    flags = [flag for flag in arguments if flag.startswith(("-D", "-U", "-std="))]
    folders = []
    for flag, following in itertools.pairwise(arguments):
        if flag in ("-iquote", "-isystem"):
            folders.append(following)
        elif flag.startswith("-I"):
            folders.append(flag.removeprefix("-I"))

    searched = [folder for folder in folders if not folder.startswith(_EXTERNAL)]
    files = [source]
    uses_grpc = False
    for file in files:
        for name in _included_names(layout.locate(file)):
            uses_grpc |= name.startswith(("grpcpp/", "google/protobuf/"))
            places = [os.path.dirname(file), *searched]
            paths = (os.path.normpath(os.path.join(place, name)) for place in places)
            found = next((path for path in paths if layout.locate(path).is_file()), None)
            if found and found not in files:
                files.append(found)
    return Unit(source, tuple(flags), tuple(folders), tuple(files), uses_grpc)


def generate_headers() -> bool:
    """Builds what compiling needs, and compiles nothing. False if some target is broken."""
    groups = "--output_groups=compilation_prerequisites_INTERNAL_"
    options = (
        *workspace.QUIET,
        "--keep_going",
        "--build_manual_tests",
        _WITHOUT_SLOW_SUITES,
        groups,
    )
    return workspace.bazel("build", *options, "//...").returncode == 0


def load_units(layout: Layout, *, separate: bool) -> Iterator[Unit]:
    """Yields each batch or written source once, although several targets may compile it."""
    options = [*workspace.QUIET, "--keep_going", "--output=jsonproto", "--noinclude_artifacts"]
    options.append(_WITHOUT_SLOW_SUITES)
    if separate:
        options.append("--config=separate")
    query = workspace.bazel("aquery", *options, "mnemonic(CppCompile, //...)", capture=True)
    seen = set()
    for arguments in sorted(a["arguments"] for a in json.loads(query.stdout).get("actions", [])):
        source = arguments[arguments.index("-c") + 1]
        ours = is_written(source) or os.path.basename(source).startswith(_BATCH)
        if ours and source not in seen and layout.locate(source).is_file():
            seen.add(source)
            yield parse_unit(arguments, layout)
