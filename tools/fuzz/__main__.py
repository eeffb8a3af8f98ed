"""Builds the targets of tests/fuzz/ with libFuzzer, ASan and UBSan, and runs each in turn."""

import argparse
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from tools import workspace

_SUFFIX = "_fuzzer"
_FOLDER = workspace.DIST / "fuzz"


def _known_targets() -> list[str]:
    sources = (workspace.ROOT / "tests" / "fuzz").glob(f"*{_SUFFIX}.cc")
    return sorted(source.stem.removesuffix(_SUFFIX) for source in sources)


def _build(targets: Sequence[str], tools: Path) -> None:
    # Another compiler in the usual output base would make Bazel configure everything again.
    os.environ["PEERMAP_DEV_OUTPUT_BASE"] = str(_FOLDER / "bazel")
    options = ("--config=fuzz", f"--repo_env=CC={tools}/clang", "--show_result=0")
    labels = [f"//tests/fuzz:{target}{_SUFFIX}" for target in targets]
    link = f"--symlink_prefix={_FOLDER}/"
    links = "--experimental_convenience_symlinks=normal"
    if workspace.bazel("--max_idle_secs=600", "build", *options, link, links, *labels).returncode:
        raise SystemExit(f"cannot build {' '.join(labels)}")


def _run(target: str, seconds: int, tools: Path) -> bool:
    """Whether the run ended without a finding."""
    corpus = _FOLDER / "corpus" / target
    findings = _FOLDER / "findings"
    for folder in (corpus, findings):
        folder.mkdir(parents=True, exist_ok=True)
    command = [
        f"{_FOLDER}/bin/tests/fuzz/{target}{_SUFFIX}",
        f"-max_total_time={seconds}",
        f"-artifact_prefix={findings}/{target}-",
        "-timeout=30",
        "-print_funcs=0",
        "-print_final_stats=1",
        str(corpus),
    ]
    environment = os.environ | {
        "PEERMAP_FUZZ_SEEDS": str(corpus),
        "ASAN_SYMBOLIZER_PATH": f"{tools}/llvm-symbolizer",
        "UBSAN_OPTIONS": "print_stacktrace=1",
    }
    return subprocess.run(command, env=environment, check=False).returncode == 0


def main(arguments: Sequence[str]) -> int:
    known = _known_targets()
    parser = argparse.ArgumentParser(
        prog="./dev fuzz", usage="%(prog)s [SECONDS] [TARGET...]", description=__doc__
    )
    parser.add_argument("seconds", metavar="SECONDS", type=int, help="for each; 600 by default")
    parser.add_argument("targets", metavar="TARGET", nargs="*", help=", ".join(known))
    timed = bool(arguments) and arguments[0].lstrip("-")[:1].isdigit()
    options = parser.parse_args(arguments if timed else ["600", *arguments])
    if options.seconds <= 0:
        parser.error("SECONDS must be at least 1")
    for target in options.targets:
        if target not in known:
            parser.error(f"there is no target {target!r}; choose from {', '.join(known)}")

    targets = options.targets or known
    tools = workspace.clang_tools()
    _build(targets, tools)
    failed = [target for target in targets if not _run(target, options.seconds, tools)]
    for target in failed:
        print(f"{target} failed; its input is in {_FOLDER}/findings/")
    print(f"{len(targets) - len(failed)} passed, {len(failed)} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(130)
