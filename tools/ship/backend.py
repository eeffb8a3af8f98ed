"""The build backend of `pip install` from source. It has ./dev build the one wheel that there is.

It runs in the installing Python, from 3.10 on, with nothing but the standard library.
"""

import os
import subprocess
import tarfile
import tempfile
from pathlib import Path

from tools import workspace


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: str | None = None
) -> str:
    # pip's clone is gone afterwards, and must leave neither a server nor its outputs behind.
    with tempfile.TemporaryDirectory(prefix="peermap-build-") as outputs:
        variables = {**os.environ, "PEERMAP_DEV_OUTPUT_BASE": outputs}
        dev = str(workspace.ROOT / "dev")
        try:
            command = [dev, "package", "--wheel-only", os.path.abspath(wheel_directory)]
            built = subprocess.run(
                command, env=variables, stdout=subprocess.PIPE, text=True, check=False
            )
        finally:
            if os.listdir(outputs):
                subprocess.run([dev, "bazel", "shutdown"], env=variables, check=False)
    if built.returncode != 0:
        raise SystemExit("./dev could not build the wheel; its reason is above")
    return Path(built.stdout.splitlines()[-1]).name


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    """The files of a Git checkout."""
    listing = subprocess.run(
        ["git", "ls-files", "-z"], cwd=workspace.ROOT, stdout=subprocess.PIPE, text=True, check=True
    )
    stem = f"peermap-{workspace.version()}"
    with (
        tarfile.open(Path(sdist_directory, f"{stem}.tar.gz"), "w:gz") as archive,
        tempfile.NamedTemporaryFile("w") as about,
    ):
        about.write(f"Metadata-Version: 2.1\nName: peermap\nVersion: {workspace.version()}\n")
        about.flush()
        archive.add(about.name, f"{stem}/PKG-INFO")
        for name in filter(None, listing.stdout.split("\0")):
            archive.add(workspace.ROOT / name, f"{stem}/{name}")
    return f"{stem}.tar.gz"
