"""What programs are written against, beside the lines of pins/ that record it.

A released line never changes or goes. What a change adds gets new lines.
"""

import inspect
import subprocess
from pathlib import Path

import peermap
import peermap.torch
import peermap.vllm
from tests.surface import c_api, commands

pytest_plugins = ["conftest"]

HERE = Path(__file__).absolute().parent


def check(name, facts):
    pinned, found = set((HERE / "pins" / name).read_text().splitlines()), set(facts)
    broken, added = "\n".join(sorted(pinned - found)), "\n".join(sorted(found - pinned))
    assert not broken, f"programs rely on these, which no longer hold:\n{broken}\nNew:\n{added}"
    assert not added, f"add these lines to tests/surface/pins/{name}:\n{added}"


def test_c_symbols_types_and_constants(tmp_path):
    check("c.txt", c_api.facts(tmp_path))


def test_layouts_of_shared_memory():
    check("layouts.txt", subprocess.check_output([HERE / "layouts"], text=True).splitlines())


def test_commands_and_flags():
    listed = commands.flags().items()
    check("commands.txt", (f"{name} {flag}" for name, flags in listed for flag in flags))


def test_json_fields():
    listed = commands.json_fields().items()
    check("json.txt", (f"{name} {field}" for name, fields in listed for field in fields))


def python_facts(name, thing):
    """A call's positional parameters share a line, and each of its others has one."""
    if not inspect.isfunction(thing):
        yield name
    if inspect.isclass(thing):
        members = {
            key: value
            for base in reversed(thing.__mro__)
            if base.__module__.startswith("peermap")
            for key, value in (inspect.get_annotations(base) | dict(vars(base))).items()
        }
        for key, value in members.items():
            if not key.startswith("_"):
                yield from python_facts(f"{name}.{key}", getattr(value, "__func__", value))
    elif inspect.isfunction(thing):
        positional = []
        for one in inspect.signature(thing).parameters.values():
            text = str(one.replace(annotation=one.empty))
            if one.kind == one.KEYWORD_ONLY:
                yield f"{name}(*, {text})"
            elif one.name not in ("self", "cls"):
                positional.append(text)
        yield f"{name}({', '.join(positional)})"


def test_python_names_and_parameters():
    check(
        "python.txt",
        (
            fact
            for module in (peermap, peermap.torch, peermap.vllm)
            for name in module.__all__
            for fact in python_facts(f"{module.__name__}.{name}", getattr(module, name))
        ),
    )
