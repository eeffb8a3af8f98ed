"""mpich_suite.py FOLDER MPI_PREFIX -- LAUNCHER...: builds and runs MPICH's GPU and stream tests.

FOLDER is test/mpi of MPICH's source, 4.2 or later. As a program this needs nvcc and a real GPU.
"""

import re
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

# What its configure script would find.
SETTINGS = (
    "CUDA STDARG_H STRING_H UNISTD_H STDINT_H SYS_TIME_H LONG_LONG LONG_DOUBLE _BOOL "
    "FLOAT__COMPLEX DOUBLE__COMPLEX LONG_DOUBLE__COMPLEX MPI_WIN_CREATE"
)
# The one-sided tests are left out, since the layer leaves windows to the MPI.
LISTS = ("pt2pt/testlist.gpu", "coll/testlist.gpu", "impls/mpich/cuda/testlist")
UNLISTED = (
    "datatype/struct_pack_mpi_bottom 1",
    "datatype/struct_unpack_mpi_bottom 1",
    *(
        f"{test} arg=-type=MPI_INT:4+MPI_DOUBLE:8 arg=-sendcnt=512 arg=-recvcnt=512 arg=-seed=1 "
        "arg=-testsize=16 arg=-sendmem=device arg=-recvmem=device"
        for test in ("pt2pt/sendself 1", "pt2pt/pingping 2", "part/pingping 2")
    ),
)


@dataclass(frozen=True)
class Case:
    test: str
    ranks: int
    arguments: tuple


def list_cases(folder):
    """The variables on its lines choose between MPICH's own algorithms, and are left out."""
    lines = list(UNLISTED)
    for file in map(Path, LISTS):
        listed = re.findall(r"^\w.*", (folder / file).read_text(), re.MULTILINE)
        lines += [f"{file.parent}/{line}" for line in listed]
    cases = (
        Case(test, int(ranks), tuple(word[4:] for word in words if word.startswith("arg=")))
        for test, ranks, *words in map(str.split, lines)
    )
    return list(dict.fromkeys(cases))


@dataclass
class Builder:
    """`flags` name the MPI, the layer and the CUDA runtime."""

    folder: Path
    output: Path
    flags: list
    built: dict = field(default_factory=dict)

    def _run(self, *command):
        subprocess.run(list(map(str, command)), cwd=self.output, check=True)

    def _compile_c(self, *arguments):
        folders = ("include", "dtpools/include")
        includes = [f"-I{self.folder / one}" for one in folders]
        self._run("gcc", "-w", "-O1", "-I.", "-Iinner", *includes, *arguments, *self.flags, "-lm")

    def _helpers(self):
        if not (self.output / "inner").exists():
            (self.output / "inner").mkdir()
            lines = [f"#define HAVE_{one} 1\n" for one in SETTINGS.split()]
            lines.append("#define THREAD_PACKAGE_NAME THREAD_PACKAGE_NONE\n")
            (self.output / "mpitestconf.h").write_text("".join(lines))
            (self.output / "dtpoolsconf.h").write_text("#include <stdint.h>\n")
            names = ("mtest", "mtest_common", "mtest_single")
            sources = [self.folder / f"util/{name}.c" for name in names]
            self._compile_c("-c", *sources, *self.folder.glob("dtpools/src/*.c"))
        return list(self.output.glob("*.o"))

    def compile_cuda(self, source, program):
        self._run("nvcc", "-include", "peermap_mpi.h", source, "-o", program, *self.flags)

    def program(self, test):
        if test not in self.built:
            program, source = self.output / test.replace("/", "-"), self.folder / f"{test}.c"
            if source.exists():
                self._compile_c(source, *self._helpers(), "-o", program)
            else:
                self.compile_cuda(source.with_suffix(".cu"), program)
            self.built[test] = program
        return self.built[test]


def has_passed(status, output):
    return status == 0 and "No Errors" in output


def main(folder, mpi, _separator, *launcher):
    folder, output = Path(folder).resolve(), Path("mpich-tests").resolve()
    output.mkdir()
    nvcc, peermap = (Path(shutil.which(name)).resolve().parents[1] for name in ("nvcc", "peermap"))
    flags = []
    for prefix, lib in ((peermap, "lib"), (Path(mpi), "lib"), (nvcc, "lib64")):
        flags += [f"-I{prefix}/include", f"-L{prefix / lib}", "-Xlinker", f"-rpath={prefix / lib}"]
    builder = Builder(folder, output, [*flags, "-lpeermap_mpi", "-lmpi", "-lcudart"])
    verdicts = []
    for case in list_cases(folder):
        command = [*launcher, "-n", str(case.ranks), builder.program(case.test), *case.arguments]
        job = subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)
        verdicts.append(has_passed(job.returncode, job.stdout))
        if not verdicts[-1]:
            print(f"{case} has failed:\n{job.stdout[-1000:]}{job.stderr[-1000:]}", flush=True)
    print(f"{sum(verdicts)} passed, {verdicts.count(False)} failed")
    return not all(verdicts)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
