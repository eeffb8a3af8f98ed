"""The mutants of mutants.toml."""

import tomllib
from dataclasses import dataclass
from pathlib import Path

from tools import workspace


@dataclass(frozen=True)
class Edit:
    file: str
    old: str
    new: str


@dataclass(frozen=True)
class Mutant:
    name: str
    guarantee: int
    mechanism: str
    target: str
    filter: str
    edits: tuple[Edit, ...]

    def sources(self, root: Path) -> dict[str, str]:
        """The mutated text of each file. Raises ValueError if an edit does not fit the tree."""
        texts: dict[str, str] = {}
        for edit in self.edits:
            path = root / edit.file
            if not path.resolve().is_relative_to(root.resolve()) or not path.is_file():
                raise ValueError(f"the tree has no file {edit.file}")
            text = texts[edit.file] if edit.file in texts else path.read_text()
            if (count := text.count(edit.old)) != 1:
                raise ValueError(f"{edit.file} has {edit.old!r} {count} times, not once")
            texts[edit.file] = text.replace(edit.old, edit.new)
        return texts


def load() -> list[Mutant]:
    entries = tomllib.loads((workspace.ROOT / "tools/mutate/mutants.toml").read_text())
    return [
        Mutant(name=name, **entry | {"edits": tuple(Edit(**edit) for edit in entry["edits"])})
        for name, entry in entries.items()
    ]
