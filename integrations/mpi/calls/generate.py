"""generate.py TABLE FRONT LAYER: writes the functions of both libraries, from calls.toml."""

import sys
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Function:
    # Without MPI_.
    name: str
    parameters: tuple[str, ...]
    body: str
    # The preprocessor's condition for the hosts that declare it.
    where: str
    prefix: str
    # The prefix under which the headers declare it.
    declared: str
    form: str


def _started(name: str) -> str:
    if name.startswith("File_"):
        return name.replace("File_", "File_i")
    return "I" + name.lower()


def _expand(name: str, entry: dict[str, Any]) -> Iterator[Function]:
    forms = entry.get("forms", "").split()
    prefix = entry.get("prefix", "MPI_")
    takes = tuple(entry["takes"].split())
    where, form = entry.get("where", "1"), entry.get("form", "Blocking")
    blocking = Function(name, takes, entry["does"], where, prefix, prefix, form)
    common = tuple(parameter for parameter in blocking.parameters if parameter != "status")
    functions = [blocking]
    if "started" in forms:
        started = (*common, "request")
        functions.append(replace(blocking, name=_started(name), parameters=started, form="Started"))
    if "persistent" in forms:
        # Only a collective takes hints.
        more = ("info", "request") if "extension" in forms else ("request",)
        functions.append(
            replace(blocking, name=f"{name}_init", parameters=common + more, form="Persistent")
        )
    yield from functions
    if "extension" in forms:
        yield replace(functions[-1], prefix="MPIX_")
    if "large" in forms:
        large = f"MPI_VERSION >= 4 && {where}"
        yield from (replace(each, name=f"{each.name}_c", where=large) for each in functions)


def read(table: Path) -> list[Function]:
    return [
        function
        for first, entry in tomllib.loads(table.read_text()).items()
        for name in (first, *entry.get("also", "").split())
        for function in _expand(name, entry)
    ]


def write_front(functions: list[Function]) -> str:
    lines = [f"PEERMAP_MPI_ROUTES({len(functions)},"]
    lines += [f'  {{"P{function.prefix}{function.name}"}},' for function in functions]
    lines.append(")")
    for index, function in enumerate(functions):
        declared = ", ".join(f"Word {parameter}" for parameter in function.parameters)
        passed = ", ".join(function.parameters)
        symbol = function.prefix + function.name
        lines.append(f"PEERMAP_MPI_FORWARD({index}, {symbol}, ({declared}), ({passed}))")
    return "\n".join(lines) + "\n"


def _write_wrapper(index: int, function: Function) -> str:
    parameters = function.parameters
    symbol = function.prefix + function.name
    blocks = function.form == "Blocking"
    subject = next(
        (f".{name} = {name}" for name in ("file", "window", "comm") if name in parameters), ""
    )
    no_status = "status" in function.body and "status" not in " ".join(parameters)
    return f"""#if {function.where}
routes[{index}].layer = Convert<decltype(&{function.declared}{function.name})>(
    []({", ".join(f"auto {parameter}" for parameter in parameters)}) -> int {{
  try {{
    {"MPI_Status* status = MPI_STATUS_IGNORE;" if no_status else ""}
    const auto host = [&] {{
      return HOST_AS({function.declared}{function.name}, "P{symbol}")({", ".join(parameters)});
    }};
    [[maybe_unused]] const HostCall call("{symbol}", host, Form::k{function.form},
                                         {"nullptr" if blocks else "request"});
    return {function.body};
  }} catch (const std::exception&) {{
    return Raise("{symbol}", {{{subject}}});
  }}
}});
#endif
"""


def main() -> None:
    table, front, layer = map(Path, sys.argv[1:])
    functions = read(table)
    front.write_text(write_front(functions))
    layer.write_text("".join(_write_wrapper(*numbered) for numbered in enumerate(functions)))


if __name__ == "__main__":
    main()
