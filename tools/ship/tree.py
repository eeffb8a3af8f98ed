"""A relocatable folder of programs and the shared libraries that they load.

bin/           programs
lib/           only peermap's own libraries, so that a program linked there picks up nothing else
lib/peermap/   the programs' other libraries, and the builds of the MPI layer
"""

import os
import re
import shutil
import subprocess
from pathlib import Path

from tools.ship import archives

LIBRARY = "libpeermap.so.1"

_GLIBC = re.compile(r"(lib(c|m|dl|pthread|rt|resolv|util)|ld-linux-x86-64)\.so\.\d+")
_DRIVER = re.compile(r"lib(cuda|amdhip64)\.so.*")
_RESOLVED = re.compile(r"^\s*(\S+) => (.+?)(?: \(0x\w+\))?$", re.MULTILINE)


def _run(*command: str | Path) -> str:
    environment = {name: value for name, value in os.environ.items() if not name.startswith("LD_")}
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        raise SystemExit(f"`{' '.join(map(str, command))}` failed: {result.stderr}{result.stdout}")
    return result.stdout


def _libraries(binary: Path) -> dict[str, Path]:
    """Where the loader finds all that `binary` needs beyond glibc, by soname."""
    found = {}
    for name, path in _RESOLVED.findall(_run("ldd", binary.resolve())):
        if _DRIVER.fullmatch(name):
            raise SystemExit(f"{binary} links {name}; a GPU driver must be loaded with dlopen")
        if path == "not found":
            raise SystemExit(f"{binary} needs {name}, which the loader cannot find")
        if not _GLIBC.fullmatch(os.path.basename(name)):
            found[name] = Path(path)
    return found


def _copy(source: Path, destination: Path, rpath: str) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    _run("strip", "--strip-unneeded", "-o", destination, source)
    destination.chmod(0o755)
    # DT_RPATH rather than DT_RUNPATH: another protobuf on LD_LIBRARY_PATH must not win.
    _run("patchelf", "--force-rpath", "--set-rpath", rpath, destination)


def copy_extension(extension: Path, destination: Path) -> None:
    """Copies the Python package's extension, to lie beside a tree's lib/."""
    # Every system that runs Python has libgcc, and manylinux allows for it.
    if others := _libraries(extension).keys() - {LIBRARY, "libgcc_s.so.1"}:
        raise SystemExit(f"{extension} must not need {', '.join(sorted(others))}")
    _copy(extension, destination, "$ORIGIN/lib")


class Tree:
    def __init__(self, root: Path) -> None:
        """Replaces whatever is at `root`."""
        self.root = root
        # Where the libraries in lib/peermap/ came from.
        self.bundled: list[Path] = []
        if root.exists():
            shutil.rmtree(root)
        (root / "bin").mkdir(parents=True)

    def add_program(self, program: Path) -> None:
        for name, path in _libraries(program).items():
            if name == LIBRARY:
                self.add_library(path)
            elif not (copy := self.root / "lib" / "peermap" / name).exists():
                _copy(path, copy, "$ORIGIN")
                self.bundled.append(path)
        copy = self.root / "bin" / program.name
        # Under /usr/local, lib/ may have other builds of the same libraries.
        _copy(program, copy, "$ORIGIN/../lib/peermap:$ORIGIN/../lib")
        for name, path in _libraries(copy).items():
            if not path.resolve().is_relative_to(self.root.resolve()):
                raise SystemExit(f"{copy} still loads {name} from outside its tree: {path}")

    def add_mpi_program(self, program: Path) -> None:
        """Adds a program that uses the machine's own MPI, and the tree's other libraries."""
        _copy(program, self.root / "bin" / program.name, "$ORIGIN/../lib/peermap")

    def add_library(self, library: Path) -> None:
        """Adds libpeermap, which is loaded into other people's programs."""
        if others := _libraries(library):
            raise SystemExit(f"{LIBRARY} must need glibc alone, but needs {', '.join(others)}")
        # Removing the rpath without replacing it first would leave the builder's path in the file.
        copy = self.root / "lib" / LIBRARY
        _copy(library, copy, "$ORIGIN")
        _run("patchelf", "--remove-rpath", copy)

    def add_mpi_layer(self, front: Path, builds: list[Path]) -> None:
        """Adds libpeermap_mpi and what it loads. These too are loaded into others' programs."""
        for library in (front, *builds):
            if others := _libraries(library).keys() - {LIBRARY}:
                raise SystemExit(f"{library.name} must not need {', '.join(sorted(others))}")
        _copy(front, self.root / "lib" / front.name, "$ORIGIN")
        for build in builds:
            _copy(build, self.root / "lib" / "peermap" / build.name, "$ORIGIN/..")

    def archive(self, destination: Path) -> None:
        """Writes a .tar.gz that unpacks to one folder, readable by all whatever the umask was."""
        archives.write(self.root, self.root.name, destination)
