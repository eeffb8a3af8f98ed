"""Lists the C API, a fact to a line, as the compiler and the library's symbol table have it."""

import re
import subprocess
from pathlib import Path

import peermap
from tests.surface import compiler

_INCLUDE = '#include "peermap.h"\n'


def _symbols():
    library = Path(peermap.__file__).parent / "lib" / "libpeermap.so.1"
    command = [compiler.tool("nm"), "--dynamic", "--defined-only", library]
    listed = subprocess.check_output(command, text=True)
    return dict(re.findall(r" [^A] ([^@\s]+)@*(\S*)", listed))


def _functions(folder):
    compiler.run("c", _INCLUDE, "-fsyntax-only", "-aux-info", folder / "declared")
    symbols = _symbols()
    for linkage, prototype, name in re.findall(
        r"\*/ (extern|static) (.*?(peermap_\w+) \(.*?\));", (folder / "declared").read_text()
    ):
        yield f"{symbols.pop(name) if linkage == 'extern' else 'inline'} {prototype}"
    assert not symbols, "they are exported, but no header declares them"


def _program(text):
    """Prints the constants, and each struct's fields and the padding that must stay unused."""
    names = re.findall(r"^#define (PEERMAP_\w+) +(?!__attribute)\S", text, re.M)
    names = [name for name in names if not name.startswith("PEERMAP_VERSION_")]
    for name in names + re.findall(r"(PEERMAP_\w+) = ", text):
        yield f'printf("{name} = %lld\\n", (long long){name});'
    for name, body in re.findall(r"typedef struct (peermap_\w+) \{(.*?)\}", text, re.S):
        for declaration in (" ".join(one.split()) for one in body.split(";")[:-1]):
            field = re.search(r"(\w+)(\[.*\]|\)\(.*\))?$", declaration)[1]
            yield f"end = offsetof({name}, {field}) + sizeof((({name}*)0)->{field});"
            yield f'printf("{name} at %zu: {declaration}\\n", offsetof({name}, {field}));'
        if "struct_size" in body:
            yield f'if (end < sizeof({name})) printf("{name} at %zu: padding\\n", end);'
        else:
            yield f'printf("{name} has %zu bytes\\n", sizeof({name}));'


def facts(folder):
    yield from _functions(folder)
    text = compiler.run("c", _INCLUDE, "-E", "-P", "-dD")
    for typedef in re.findall(r"^typedef ([^{;]*peermap_[^{;]*);", text, re.M):
        yield "typedef " + " ".join(typedef.split())
    yield from re.findall(r"^#define (PEERMAP_\w+\(.*)", text, re.M)
    body = "\n".join(_program(text))
    source = f"#include <stdio.h>\n{_INCLUDE}int main(void) {{\nsize_t end;\n{body}\n}}"
    compiler.run("c", source, "-o", folder / "list")
    yield from subprocess.check_output([folder / "list"], text=True).splitlines()
