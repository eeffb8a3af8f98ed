"""What the installed tree has beside its programs, laid out as under /usr or /usr/local."""

import shutil
import subprocess
from pathlib import Path

from tools import workspace
from tools.ship import docs, manual
from tools.ship.tree import LIBRARY

DEPLOY = workspace.ROOT / "deploy"
DOCS = "share/doc/peermap"

# Where each file or folder of deploy/ goes.
_FILES = {
    "library/peermap.pc": "lib/pkgconfig/peermap.pc",
    "library/peermap-config.cmake": "lib/cmake/peermap/peermap-config.cmake",
    "library/peermap-config-version.cmake": "lib/cmake/peermap/peermap-config-version.cmake",
    "systemd/system": "lib/systemd/system",
    "systemd/user": "lib/systemd/user",
    "systemd/sysusers.conf": "lib/sysusers.d/peermap.conf",
    "systemd/tmpfiles.conf": "lib/tmpfiles.d/peermap.conf",
    "systemd/examples": "share/peermap/systemd",
    "peermapd.conf": "share/peermap/peermapd.conf",
    "prometheus/alerts.yml": "share/peermap/alerts.yml",
    "grafana/peermap.json": "share/peermap/grafana.json",
    "slurm/epilog": "share/peermap/slurm/epilog",
    "helm/peermap": "share/peermap/helm",
    "../proto/peermap": "share/peermap/proto/peermap",
}
_COMPLETIONS = {
    "bash": "share/bash-completion/completions/peermap",
    "zsh": "share/zsh/site-functions/_peermap",
    "fish": "share/fish/vendor_completions.d/peermap.fish",
}


def _write(file: Path, text: str) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)


def fill_in(source: Path, destination: Path, **values: str) -> None:
    """Copies a file or folder, with each @NAME@ replaced."""
    if source.is_dir():
        for entry in source.iterdir():
            fill_in(entry, destination / entry.name, **values)
        return
    text = source.read_text()
    for name, value in {"VERSION": workspace.version(), "SONAME": LIBRARY, **values}.items():
        text = text.replace(f"@{name}@", value)
    _write(destination, text)
    shutil.copymode(source, destination)


def add(root: Path) -> None:
    """Completes a tree that has the programs."""
    (root / "lib" / "libpeermap.so").symlink_to(LIBRARY)
    shutil.copytree(docs.HEADERS, root / "include", ignore=shutil.ignore_patterns("BUILD"))
    shutil.copy("integrations/mpi/include/peermap_mpi.h", root / "include")
    for source, destination in _FILES.items():
        fill_in(DEPLOY / source, root / destination)
    manual.write(root / "bin", workspace.version(), root / "share" / "man" / "man1")
    page = root / "share" / "man" / "man5" / "peermapd.conf.5"
    fill_in(DEPLOY / page.name, page, SETTINGS=manual.settings(root / "bin"))
    for shell, destination in _COMPLETIONS.items():
        command = [str(root / "bin" / "peermap"), "completion", shell]
        _write(root / destination, subprocess.check_output(command, env={}, text=True))
    docs.install(root / DOCS, root / "include")
