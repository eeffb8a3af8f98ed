"""Rows of results."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

# The sender's seconds, and the receiver's.
Sample = tuple[float, float]

_PARTS = 5


def _show(seconds: float) -> str:
    return f"{seconds * 1e6:.1f} us" if seconds < 1e-3 else f"{seconds * 1e3:.2f} ms"


def _describe(samples: Sequence[Sample]) -> str:
    sender, receiver = (statistics.median(side) for side in zip(*samples, strict=True))
    if sender == 0:
        return _show(receiver)
    return f"{_show(_total(samples))} ({_show(sender)} + {_show(receiver)})"


def _total(samples: Sequence[Sample]) -> float:
    return statistics.median(map(sum, samples))


@dataclass(frozen=True)
class Row:
    """`target` is how many times as fast as the other peermap is to be."""

    work: str
    own: Sequence[Sample]
    beside: str
    other: Sequence[Sample]
    target: float | None = None

    @property
    def speedup(self) -> float:
        return _total(self.other) / _total(self.own)

    @property
    def spread(self) -> tuple[float, float]:
        """The least and the greatest speedup among consecutive parts of the run."""
        count = min(_PARTS, len(self.own), len(self.other))

        def part(samples: Sequence[Sample], index: int) -> float:
            return _total(
                samples[index * len(samples) // count : (index + 1) * len(samples) // count]
            )

        speedups = [part(self.other, index) / part(self.own, index) for index in range(count)]
        return min(speedups), max(speedups)

    @property
    def missed(self) -> bool:
        return self.target is not None and self.speedup < self.target

    def cells(self) -> list[str]:
        def ratio(speedup: float) -> str:
            slower = self.target is not None and self.target < 1
            return f"{1 / speedup:.2f}x its time" if slower else f"{speedup:.2f}x as fast"

        verdict = "" if self.target is None else ratio(self.target)
        verdict += ": MISSED" if self.missed else ""
        return [
            self.work,
            _describe(self.own),
            self.beside,
            _describe(self.other),
            ratio(self.speedup),
            " to ".join(ratio(one).partition("x")[0] for one in self.spread),
            verdict,
        ]


def print_table(title: str, rows: Sequence[Row]) -> None:
    lines = [["WORK", "PEERMAP (SENDER + RECEIVER)", "BESIDE", "", "RATIO", "RANGE", "TARGET"]]
    lines += [row.cells() for row in rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    print(title)
    for line in lines:
        print(
            "  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip()
        )
    print(flush=True)


def print_figure(what: str, values: Sequence[float], most: float) -> bool:
    """Returns whether the target is missed."""
    median = statistics.median(values)
    verdict = ": MISSED" if median > most else ""
    print(f"{what}: {median:.3g} ({min(values):.3g} to {max(values):.3g}); target {most}{verdict}")
    return median > most
