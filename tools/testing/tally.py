"""Counts test cases from Bazel's build events and the XML reports that they point to."""

from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlparse
from xml.etree import ElementTree

type Event = Mapping[str, Any]


def _outcome(case: ElementTree.Element) -> str:
    if case.find("failure") is not None or case.find("error") is not None:
        return "failed"
    if case.find("skipped") is not None or case.get("status") == "notrun":
        return "skipped"
    return "passed"


def count_report(report: Path) -> Counter[str]:
    """A report that cannot be read is one failure."""
    try:
        return Counter(map(_outcome, ElementTree.parse(report).iter("testcase")))
    except (OSError, ElementTree.ParseError):
        return Counter(failed=1)


def describe(counts: Counter[str]) -> str:
    """The last line of a run, which .ci/run reads."""
    return f"{counts['passed']} passed, {counts['failed']} failed, {counts['skipped']} skipped"


def _count_run(result: Event) -> Counter[str]:
    """One process of a test: it may crash before its report, or fail after it on a leak."""
    counts = Counter(failed=1)
    reports = [file for file in result.get("testActionOutput", []) if file["name"] == "test.xml"]
    if reports:
        counts = count_report(Path(unquote(urlparse(reports[0]["uri"]).path)))
    if result.get("status") != "PASSED":
        counts["failed"] = max(counts["failed"], 1)
    return counts


def _is_unbuilt(event: Event) -> bool:
    if "aborted" in event:
        return bool(event["aborted"].get("reason") != "SKIPPED")
    return "completed" in event and not event["completed"].get("success")


def count(events: Iterable[Event], exit_status: int) -> Counter[str]:
    """A target that was not built is one failure, and a run that Bazel failed has at least one."""
    counts: Counter[str] = Counter()
    unbuilt = set()
    for event in events:
        target = event["id"].get("targetCompleted") or event["id"].get("targetConfigured")
        if "testResult" in event:
            counts += _count_run(event["testResult"])
        elif target and _is_unbuilt(event):
            unbuilt.add(target["label"])
    counts["failed"] += len(unbuilt)
    if exit_status != 0:
        counts["failed"] = max(counts["failed"], 1)
    return counts
