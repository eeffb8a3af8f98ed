"""The Debian package: the installed tree under /usr. It takes neither root nor dpkg to build."""

import gzip
import hashlib
import shutil
import subprocess
import tempfile
from pathlib import Path

from tools import workspace
from tools.ship import archives, extras


def _files(folder: Path) -> list[Path]:
    return sorted(file for file in folder.rglob("*") if file.is_file() and not file.is_symlink())


def _lay_out(tree: Path, root: Path) -> None:
    usr = root / "usr"
    shutil.copytree(tree, usr, symlinks=True)
    extras.fill_in(extras.DEPLOY / "peermapd.conf", root / "etc" / "peermap" / "peermapd.conf")
    (usr / "share" / "zsh" / "site-functions").rename(usr / "share" / "zsh" / "vendor-completions")
    for file in _files(usr / "lib"):
        file.chmod(0o644)
    # systemd would prefer a peermapd in /usr/local/bin, such as pip's.
    for unit in usr.glob("lib/systemd/*/peermap.service"):
        unit.write_text(unit.read_text().replace("ExecStart=", "ExecStart=/usr/bin/"))
    for page in _files(usr / "share" / "man"):
        Path(f"{page}.gz").write_bytes(gzip.compress(page.read_bytes(), mtime=0))
        page.unlink()
    (usr / extras.DOCS / "copyright").write_text(
        "peermap includes the software below. The texts are in /usr/share/doc/peermap/licenses/,\n"
        "and those of the GPL and the Apache licence in /usr/share/common-licenses/GPL-3 and\n"
        "/usr/share/common-licenses/Apache-2.0.\n\n"
        + (usr / extras.DOCS / "licenses" / "INDEX").read_text()
    )


def _describe(root: Path, control: Path) -> None:
    kib = sum(-(-file.stat().st_size // 1024) for file in _files(root))
    extras.fill_in(extras.DEPLOY / "debian", control, KIB=str(kib))
    with (control / "md5sums").open("w") as sums:
        for file in _files(root / "usr"):
            digest = hashlib.md5(file.read_bytes(), usedforsecurity=False).hexdigest()
            sums.write(f"{digest}  {file.relative_to(root)}\n")


def build(tree: Path, folder: Path) -> Path:
    """Writes the package of a complete tree into `folder`."""
    deb = folder.resolve() / f"peermap_{workspace.version()}_amd64.deb"
    deb.unlink(missing_ok=True)
    with tempfile.TemporaryDirectory() as name:
        staging = Path(name)
        _lay_out(tree, staging / "data")
        _describe(staging / "data", staging / "control")
        (staging / "debian-binary").write_text("2.0\n")
        for part in ("control", "data"):
            archives.write(staging / part, ".", staging / f"{part}.tar.gz")
        members = ("debian-binary", "control.tar.gz", "data.tar.gz")
        subprocess.run(
            ["x86_64-conda-linux-gnu-ar", "rcDS", deb, *members], cwd=staging, check=True
        )
    return deb
