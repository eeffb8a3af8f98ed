"""A copy of the checkout to mutate, so that not even a killed run can change the real one."""

import contextlib
import fcntl
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from tools import workspace

# Longer than the tests' own deadlines, which say more about a hang than Bazel's does.
_SECONDS_FOR_EACH_CASE = 180


def _write(path: Path, content: bytes) -> None:
    """Leaves an unchanged file alone, so that Bazel need not read it again."""
    if not path.is_file() or path.read_bytes() != content:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)


class Scratch:
    def __init__(self, folder: Path, logs: Path) -> None:
        self.tree = folder / "tree"
        self.logs = logs
        self._output_base = folder / "bazel"

    def mirror(self, root: Path) -> None:
        """Makes the tree equal to all that git does not ignore in `root`, committed or not."""
        command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
        listed = subprocess.check_output(command, cwd=root, text=True).split("\0")
        names = {Path(name) for name in listed if (root / name).is_file()}
        for path in sorted(self.tree.rglob("*"), reverse=True):
            if path.is_dir() and not path.is_symlink():
                if not any(path.iterdir()):
                    path.rmdir()
            elif path.is_symlink() or path.relative_to(self.tree) not in names:
                path.unlink()
        for name in names:
            _write(self.tree / name, (root / name).read_bytes())
            shutil.copymode(root / name, self.tree / name)

    @contextlib.contextmanager
    def changed(self, texts: Mapping[str, str]) -> Iterator[None]:
        originals = {name: (self.tree / name).read_bytes() for name in texts}
        try:
            for name, text in texts.items():
                _write(self.tree / name, text.encode())
            yield
        finally:
            for name, content in originals.items():
                _write(self.tree / name, content)

    def test(self, target: str, patterns: list[str], log: str) -> tuple[int, str]:
        """Bazel's exit status, and its output with the test's."""
        options = (
            f"--test_filter={':'.join(patterns)}",
            f"--test_timeout={_SECONDS_FOR_EACH_CASE * len(patterns)}",
            "--test_output=streamed",
            "--nocache_test_results",
        )
        result = self.bazel("test", *workspace.QUIET, *options, target)
        (self.logs / f"{log}.log").write_text(result.stdout)
        return result.returncode, result.stdout

    def bazel(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            [self.tree / "dev", "bazel", "--max_idle_secs=600", *arguments],
            env=os.environ | {"PEERMAP_DEV_OUTPUT_BASE": str(self._output_base)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            check=False,
        )


@contextlib.contextmanager
def of_checkout(count: int) -> Iterator[list[Scratch]]:
    """The copies are kept for the next run's sake, and serve one run at a time."""
    folder = workspace.cache() / "mutate"
    logs = folder / "logs"
    logs.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            print("waiting for another run to finish", file=sys.stderr)
            fcntl.flock(lock, fcntl.LOCK_EX)
        copies = [Scratch(folder / str(number), logs) for number in range(count)]
        for copy in copies:
            copy.mirror(workspace.ROOT)
        try:
            yield copies
        finally:
            for copy in copies:
                copy.bazel("shutdown")
