"""Compiles the library's kernels to PTX with NVRTC, and writes a C++ source that holds the text."""

import ctypes
import re
import sys
from pathlib import Path

# The reductions' modules come first, in the order of `Element`.
_ELEMENTS = 12
_OPTIONS = (
    "--std=c++17",
    "--gpu-architecture=compute_70",
    "--device-as-default-execution-space",
    "--device-int128",
    # A fused multiply-add would round differently from the host.
    "--fmad=false",
    "--include-path=.",
)
_CSTDINT = "".join(
    f"using int{bits}_t = signed {name}; using uint{bits}_t = unsigned {name};\n"
    for bits, name in ((8, "char"), (16, "short"), (32, "int"), (64, "long"))
)


def _strings(*texts: str) -> "ctypes.Array[ctypes.c_char_p]":
    return (ctypes.c_char_p * len(texts))(*(text.encode() for text in texts))


def _compile(nvrtc: ctypes.CDLL, source: Path, *defines: str) -> str:
    program = ctypes.c_void_p()

    def read(what: str) -> str:
        size = ctypes.c_size_t()
        getattr(nvrtc, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
        text = ctypes.create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{what}")(program, text)
        return text.value.decode()

    header = (1, _strings(_CSTDINT), _strings("cstdint"))
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.read_bytes(), bytes(source), *header)
    options = _strings(*_OPTIONS, *defines)
    if nvrtc.nvrtcCompileProgram(program, len(options), options) != 0:
        raise SystemExit(read("ProgramLog"))
    # Comments, spaces and long labels are a third of the text.
    text = read("PTX").replace(", ", ",").replace("$L__BB0_", "$")
    lines = (re.sub(r"\s+", " ", line.split("//")[0]).strip() for line in text.splitlines())
    return "\n".join(line for line in lines if line)


def main(library: str, source: str, output: str) -> None:
    nvrtc = ctypes.CDLL(str(Path(library).resolve()))
    defines = [[f"-DPEERMAP_ELEMENT={element}"] for element in range(_ELEMENTS)]
    defines += [[], ["-DPEERMAP_SCATTER"]]
    modules = "".join(f'R"({_compile(nvrtc, Path(source), *one)})",\n' for one in defines)
    Path(output).write_text(
        '#include "client/backend/kernels/modules.h"\n'
        f"const std::array<const char*, {len(defines)}> peermap::internal::kModules{{{modules}}};\n"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
