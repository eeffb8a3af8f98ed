"""Removes each mechanism of docs/guarantees.md in turn, and checks that a named test then fails."""

import argparse
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue

from tools.mutate import scratch, table, verdict


def _try(copy: scratch.Scratch, mutant: table.Mutant) -> verdict.Verdict:
    patterns = mutant.filter.split(":")
    try:
        texts = mutant.sources(copy.tree)
    except ValueError as error:
        return verdict.Verdict("error", str(error))
    with copy.changed(texts):
        return verdict.judge(*copy.test(mutant.target, patterns, mutant.name), patterns)


def _run_unmutated(
    copy: scratch.Scratch, mutants: Sequence[table.Mutant]
) -> dict[str, tuple[int, str]]:
    """One run for each target, of all the cases that these mutants name in it."""
    runs = {}
    for target in sorted({mutant.target for mutant in mutants}):
        filters = (mutant.filter for mutant in mutants if mutant.target == target)
        patterns = sorted(set(":".join(filters).split(":")))
        print(f"running {target} unmutated", file=sys.stderr)
        runs[target] = copy.test(target, patterns, f"unmutated-{target.rpartition(':')[2]}")
    return runs


def _try_all(
    copies: Sequence[scratch.Scratch], mutants: Sequence[table.Mutant]
) -> Iterator[verdict.Verdict]:
    """Several at once, since most tests fail by waiting half a minute for what never comes."""
    unmutated = _run_unmutated(copies[0], mutants)
    idle: SimpleQueue[scratch.Scratch] = SimpleQueue()
    for copy in copies:
        idle.put(copy)

    def try_one(mutant: table.Mutant) -> verdict.Verdict:
        if why := verdict.flaw(*unmutated[mutant.target], mutant.filter.split(":")):
            return verdict.Verdict("error", f"unmutated, {why}")
        copy = idle.get()
        try:
            return _try(copy, mutant)
        finally:
            idle.put(copy)

    with ThreadPoolExecutor(len(copies)) as pool:
        yield from pool.map(try_one, mutants)


def main(arguments: Sequence[str]) -> int:
    known = table.load()
    parser = argparse.ArgumentParser(prog="./dev mutate", description=__doc__)
    parser.add_argument(
        "names", metavar="NAME", nargs="*", help="a mutant, or a guarantee's number; all by default"
    )
    parser.add_argument("--jobs", type=int, default=3, help="mutants at once; 3 by default")
    options = parser.parse_args(arguments)
    if options.jobs < 1:
        parser.error("--jobs must be at least 1")
    names = set(options.names)
    for name in sorted(names):
        if not any(name in (mutant.name, str(mutant.guarantee)) for mutant in known):
            parser.error(f"there is no mutant {name!r}; see tools/mutate/mutants.toml")
    mutants = [one for one in known if not names or names & {one.name, str(one.guarantee)}]

    counts: Counter[str] = Counter()
    start = time.monotonic()
    with scratch.of_checkout(min(options.jobs, len(mutants))) as copies:
        for mutant, (outcome, detail) in zip(mutants, _try_all(copies, mutants), strict=True):
            counts[outcome] += 1
            print(f"{outcome:8} {mutant.guarantee} {mutant.name:24} {detail}", flush=True)
            if outcome == "survived":
                print(f"{'':11}no named case shows that: {mutant.mechanism}", flush=True)
    print(f"took {time.monotonic() - start:.0f} s; the logs are in {copies[0].logs}/")
    print(f"{counts['caught']} caught, {counts['survived']} survived, {counts['error']} errors")
    return 0 if counts["caught"] == len(mutants) else 1


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(130)
