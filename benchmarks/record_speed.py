"""`record` with `check`, and `rebuild`, each against one plain `make -j` of the same build."""

import shutil
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.audit_speed import C_FILE, CPUS, SHADERS, timed
from benchmarks.figure import Figure
from benchmarks.usage import usage_of
from tests.support.tools import SHADERAUDIT, newest, tool

FILES = 400
MAKE = ["make", "-s", f"-j{CPUS}"]
RECORD = [SHADERAUDIT, "record", "-o", "builds.json", "--", *MAKE]
CHECK = [SHADERAUDIT, "check", "builds.json", "--evidence", "../evidence"]
REBUILD = [SHADERAUDIT, "rebuild", "--", *MAKE]

MAKEFILE = """all: $(patsubst %.{suffix},out/%.o,$(wildcard *.{suffix}))
out/%.o: %.{suffix} out/common.h
\t{compile} $< -o $@
out/common.h:
\tmkdir -p out; sh common.sh > $@
"""
STEADY_HEADER = "echo 'static const int id __attribute__((used)) = 1;'"
FAULTY_HEADER = """echo "static const int id __attribute__((used)) = $(date +%j | tr -d 0);" """
NAMED = ("1 nondeterministic", "the clock")
"""What `rebuild` must say of that header."""


def figures(scratch: Path) -> Iterator[Figure]:
    c_files, shaders = scratch / "c" / "src", scratch / "shaders" / "src"
    c_project(c_files)
    glslang = f"{tool('glslangValidator')} --quiet -D -V -S frag -e main"
    _project(shaders, "hlsl", SHADERS["ps_6_0"], glslang)
    for folder, what, targets in (
        (c_files, "small C files", (2.7, 1.35, 2.5)),
        (shaders, "glslang shaders", (2.3, 1.15, 2.2)),
    ):
        plain = _clean_time([MAKE], folder)
        cold = _clean_time([RECORD, CHECK], folder)
        for source in sorted(folder.glob("[0-9]*"))[::100]:
            source.write_text(source.read_text().replace("sum", "total"))
        warm, whole = _clean_time([RECORD, CHECK], folder), _clean_time([REBUILD], folder)
        plain = (plain + _clean_time([MAKE], folder)) / 2  # The machine's speed drifts.
        works = "`record` and `check --evidence`", "The same after 1% changed", "`rebuild`"
        for work, ours, target in zip(works, (cold, warm, whole), targets, strict=True):
            yield Figure(f"{work}, {FILES} {what}", "make", ours, plain, "s", target)
    yield _with_a_fault(c_files)
    yield from _growth(scratch)


def c_project(folder: Path, files: int = FILES) -> None:
    _project(folder, "c", C_FILE, f"{newest('clang')} -O2 -include out/common.h -c", files)


def _project(folder: Path, suffix: str, text: str, compile: str, files: int = FILES) -> None:
    folder.mkdir(parents=True)
    for n in range(files):
        (folder / f"{n}.{suffix}").write_text(text.format(n=n, size=1 + n % 11))
    (folder / "Makefile").write_text(MAKEFILE.format(suffix=suffix, compile=compile))
    (folder / "common.sh").write_text(STEADY_HEADER)


def _clean_time(commands: list[list[str]], folder: Path) -> float:
    shutil.rmtree(folder / "out", ignore_errors=True)
    return sum(timed(command, folder) for command in commands)


def _with_a_fault(folder: Path) -> Figure:
    (folder / "common.sh").write_text(FAULTY_HEADER)
    plain = _clean_time([MAKE], folder)
    shutil.rmtree(folder / "out")
    ours = time_to_name_fault(REBUILD, folder, *NAMED)
    return Figure("`rebuild` with a fault in a header of every file", "make", ours, plain, "s", 3.8)


def time_to_name_fault(command: list[str], folder: Path, *expected: str) -> float:
    start = time.perf_counter()
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if not all(each in done.stdout for each in expected):
        raise SystemExit(f"{command[0]} did not name the fault:\n{done.stdout}{done.stderr}")
    return time.perf_counter() - start


def _growth(scratch: Path) -> Iterator[Figure]:
    """Each action copies a file: of 100 kB for `rebuild`, and of one byte for `record`."""
    for work, command, count, size in (
        ("`rebuild` of 20,000 actions that leave 2 GB", REBUILD, 20_000, 100_000),
        ("`record` of 100,000 actions", RECORD, 100_000, 1),
    ):
        found = []
        for number in (count, count // 10):
            (folder := scratch / "growth").mkdir()
            (folder / "in").write_bytes(b"x" * size)
            copies = f"seq {number} | xargs -P{CPUS} -n1 cp in"
            (folder / "Makefile").write_text(f"all:\n\t{copies}\n")
            found.append(usage_of(*command, folder=folder))
            shutil.rmtree(folder)
        large, small = found
        yield Figure(work, "a tenth of it", large.seconds, small.seconds, "s", 12)
        yield Figure(work, "a tenth of it", large.megabytes, small.megabytes, "MB", 12)
