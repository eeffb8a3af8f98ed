"""Man pages, made from what the programs print for --help."""

import re
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path

_HEADING = re.compile(r"[A-Z][A-Za-z ]*:")
# CLI11 heads its lists of options and subcommands in capitals; the programs' own text does not.
_LIST = re.compile(r"[A-Z ]+:")
_HELP = re.compile(r"^ +-h, +--help +", re.MULTILINE)


def _escape(text: str) -> str:
    for plain, escaped in (("\\", r"\e"), ("-", r"\-"), ("'", r"\(aq"), ("`", r"\(ga")):
        text = text.replace(plain, escaped)
    return r"\&" + text if text.startswith(".") else text


def _column(text: str) -> int:
    """Where the descriptions in a list start."""
    if found := _HELP.search(text):
        return len(found[0])
    raise SystemExit(f"cannot make a man page of a help that does not list --help:\n{text}")


def _entries(lines: Sequence[str], column: int) -> list[tuple[str, str]]:
    """Each term and its description, which starts below a term that reaches the column."""
    entries: list[tuple[str, str]] = []
    for line in lines:
        term, text = line[:column], line[column:]
        if not term.isspace() and (line.endswith(" ") or not term.endswith(" ")):
            term, text = line, ""
        if term.isspace():
            term, above = entries.pop()
            text = f"{above} {text}"
        entries.append((" ".join(term.split()), text.strip()))
    return entries


def _blocks(text: str) -> list[list[str]]:
    return [block.splitlines() for block in re.split(r"\n(?: *\n)+", text.strip("\n"))]


def subcommands(text: str) -> list[str]:
    lists = (block[1:] for block in _blocks(text) if block[0] == "SUBCOMMANDS:")
    entries = (entry for lines in lists for entry in _entries(lines, _column(text)))
    return [term.split()[0].rstrip(",") for term, _ in entries]


def _body(blocks: Sequence[Sequence[str]], column: int) -> Iterator[str]:
    section = ""
    for first, *rest in blocks:
        if _LIST.fullmatch(first):
            section = first[:-1]
            yield f'.SH "{section}"'
            for term, text in _entries(rest, column):
                yield from (".TP", rf"\fB{_escape(term)}\fR", _escape(text) or r"\&")
        elif _HEADING.fullmatch(first):
            section = first[:-1].upper()
            yield from (f'.SH "{section}"', ".nf", *map(_escape, rest), ".fi")
        else:
            yield ".PP" if section == "NOTES" else ".SH NOTES"
            section = "NOTES"
            lines = list(map(_escape, [first, *rest]))
            laid_out = any("  " in line for line in lines)
            yield from (".nf", *lines, ".fi") if laid_out else lines


def render(command: Sequence[str], text: str, version: str, others: Sequence[str]) -> str:
    """The page of `command`, whose help is `text`, with references to the pages `others`."""
    name = "-".join(command)
    summary, usage, *blocks = _blocks(text)
    synopsis = "\n.br\n".join(map(_escape, usage))
    lines = [
        f'.TH "{name.upper()}" 1 "" "peermap {version}" "peermap manual"',
        ".nh",
        ".ad l",
        ".SH NAME",
        rf"{_escape(name)} \- {_escape(' '.join(summary).rstrip('.'))}",
        ".SH SYNOPSIS",
        synopsis,
        *_body(blocks, _column(text)),
        '.SH "SEE ALSO"',
        ",\n".join(f".BR {_escape(other)} (1)" for other in others),
    ]
    return "\n".join(lines) + "\n"


def settings(programs: Path) -> str:
    """The daemon's lists of settings and quotas, as the keys of its file."""
    text = subprocess.check_output([str(programs / "peermapd"), "--help"], env={}, text=True)
    lines = []
    for first, *rest in _blocks(text):
        if first not in ("SETTINGS:", "QUOTAS:"):
            continue
        lines.append(f".SH {first[:-1]}")
        for term, meaning in _entries(rest, _column(text)):
            key, _, value = term.removeprefix("--").partition(" ")
            if key != "tenant":
                lines += (".TP", rf"\fB{_escape(key)}\fR = {_escape(value)}", _escape(meaning))
    return "\n".join(lines)


def write(programs: Path, version: str, folder: Path) -> None:
    """Writes the pages of the two programs in `programs`, and of the CLI's subcommands."""

    def page(command: Sequence[str], others: Sequence[str]) -> list[str]:
        asked = [str(programs / command[0]), *command[1:], "--help"]
        text = subprocess.run(asked, env={}, stdout=subprocess.PIPE, text=True, check=True).stdout
        # CLI11 shows a program by the path that it was started with.
        text = text.replace(f"{programs}/", "")
        below = subcommands(text)
        others = [*others, *("-".join([*command, name]) for name in below)]
        (folder / f"{'-'.join(command)}.1").write_text(render(command, text, version, others))
        return below

    folder.mkdir(parents=True)
    page(["peermapd"], ["peermap"])
    for name in page(["peermap"], ["peermapd"]):
        page(["peermap", name], ["peermap"])
