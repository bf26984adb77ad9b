"""How far and how fast `reduce` shrinks a fault, beside C-Vise, and how surely `bisect` places one.

`python -m benchmarks.reduce_speed --help` says how to choose the tries, and how to add an input.
"""

import json
import os
import re
import resource
import shlex
import signal
import statistics
import subprocess
import time
from argparse import ArgumentParser
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.figure import Figure
from tests.support.buried import buried_c, buried_shader
from tests.support.tools import PAIRS, SHADERAUDIT, tool
from workers.compilers.arguments import Use
from workers.reduce.languages.c_syntax import laid_out
from workers.toolchains.registry import load_toolchains
from workers.trace import linux

TRIES = 10
SECONDS = 180
MAX_LINES = 15
CLANGS = ("clang-14", "clang-16", "clang-19", "clang-22")
GENERATED = {"shader": buried_shader, "c": buried_c}

# Like ours, it takes turns with two allocators and stops at the first difference.
_PEER_TEST = """#!/bin/sh
other=glibc.malloc.perturb=165:glibc.malloc.tcache_count=0:glibc.malloc.mxfast=0
{compile} 2>/dev/null && mv {output} first || exit 1
for heap in $other "" $other ""; do
    GLIBC_TUNABLES=$heap {compile} 2>/dev/null || exit 1
    cmp -s {output} first || exit 0
done
exit 1
"""


@dataclass(frozen=True)
class Timing:
    lines: int
    wall: float
    cpu: float
    right: bool = True
    """It shows the problem of the original."""


def timed(work: Callable[[], tuple[int, bool]]) -> Timing:
    def cpu() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    wall_before, cpu_before = time.monotonic(), cpu()
    lines, right = work()
    return Timing(lines, time.monotonic() - wall_before, cpu() - cpu_before, right)


def ask(folder: Path, command: str, *args: object) -> dict:
    words = [SHADERAUDIT, command, "--format=json", *map(str, args)]
    return json.loads(subprocess.run(words, cwd=folder, capture_output=True).stdout or "{}")


def problem_of(folder: Path, *args: str) -> str | None:
    report = ask(folder, "check", "--diagnosis-seconds=0", *args)
    return report["builds"][0]["problem"] if report else None


def ours(folder: Path, command: list[str], tries: int, seconds: int) -> Iterator[Timing]:
    """`check` itself says whether a result has the problem that the original has."""
    problem = tries and problem_of(folder, "--runs=6", "--", *command)
    for _ in range(tries):
        with TemporaryDirectory() as result:

            def reduce() -> tuple[int, bool]:
                found = ask(folder, "reduce", f"--seconds={seconds}", "-o", result, "--", *command)
                return found.get("line_count", 0), bool(found)

            took = timed(reduce)
            right = took.right and bool(problem) and problem_of(Path(result)) == problem
        yield Timing(took.lines, took.wall, took.cpu, right)


def peers(folder: Path, command: list[str], seconds: int) -> Timing:
    """C-Vise is given the preprocessed source, and its lines are counted as we lay them out."""
    toolchain = load_toolchains()[command[0]]
    family, launcher = toolchain.family, toolchain.launcher()
    arguments = [a for a in family.read(command[1:]) if a.use is not Use.OUTPUT]
    suffix = Path(next(a.value for a in arguments if a.use is Use.SOURCE)).suffix
    with TemporaryDirectory() as scratch:
        source = Path(scratch, f"input{suffix}")
        words = [word for argument in arguments for word in argument.words]
        flags = family.preprocessing_flags(str(source))
        subprocess.run([*launcher, *words, *flags], cwd=folder, check=True, capture_output=True)
        source.write_text(re.sub(r"(?m)^#\s*(line )?\d.*\n", "", source.read_text()))
        settings = [word for a in arguments if a.use is Use.SETTING for word in a.words]
        [output] = family.missing_output(family.read([*settings, source.name]))
        compile_ = shlex.join([*launcher, *settings, source.name, *output.words])
        test = Path(scratch, "test.sh")
        test.write_text(_PEER_TEST.format(compile=compile_, output=output.value))
        test.chmod(0o755)

        def reduce() -> tuple[int, bool]:
            dialect = [] if suffix in (".c", ".cpp") else ["--not-c"]
            words = [
                tool("cvise"),
                "--n",
                str(os.cpu_count()),
                "--tidy",
                *dialect,
                test,
                source.name,
            ]
            _run_for(seconds, words, scratch)
            return laid_out(source.read_text()).count("\n"), True

        return timed(reduce)


def _run_for(seconds: int, words: list, folder: str) -> None:
    """C-Vise kills the tests that it no longer needs. We adopt them, so that their time counts."""
    linux.set_flag(linux.PR_SET_CHILD_SUBREAPER, 1)
    with Path(folder, "log").open("w") as log:
        peer = subprocess.Popen(
            words,
            cwd=folder,
            env={**os.environ, "TMPDIR": folder},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    try:
        if peer.wait(seconds):
            raise RuntimeError(Path(folder, "log").read_text()[-2000:])
    except subprocess.TimeoutExpired:
        os.killpg(peer.pid, signal.SIGKILL)
    with suppress(ChildProcessError):
        while True:
            os.wait()


def bisections(tries: int) -> Iterator[Timing]:
    def bisect() -> tuple[int, bool]:
        command = "clang-16", "-c", "-flto=thin", "versions.c"
        found = ask(PAIRS / "clang-symver-order", "bisect", *CLANGS, "--", *command)
        return 0, found.get("boundary") == ["clang-16", "clang-19"]

    return (timed(bisect) for _ in range(tries))


def figures(scratch: Path) -> Iterator[Figure]:
    for name, make in GENERATED.items():
        command = make(folder := scratch / name)
        tries, peer = list(ours(folder, command, TRIES, SECONDS)), peers(folder, command, SECONDS)
        work = f"Reduce `{command[-1]}`"
        misses = sum(not t.right or t.lines > MAX_LINES or t.wall > SECONDS for t in tries)
        yield Figure(f"{work}: misses", "the aim", misses, TRIES // 10, f"of {TRIES}", 1)
        for unit, field in (("lines", "lines"), ("s", "wall"), ("CPU s", "cpu")):
            middle = statistics.median(getattr(each, field) for each in tries)
            yield Figure(work, "C-Vise", middle, getattr(peer, field), unit, 1)
    wrong = sum(not each.right for each in bisections(TRIES))
    yield Figure("Bisect `versions.c`: wrong places", "the aim", wrong, 0, f"of {TRIES}", 1)


def main() -> None:
    parser = ArgumentParser(description="Prints each try as a line of a Markdown table.")
    parser.add_argument(
        "inputs",
        nargs="*",
        default=[*GENERATED, "bisect"],
        help="shader, c, bisect, or the path of a file with one command that runs in its folder.",
    )
    parser.add_argument("--tries", type=int, default=TRIES)
    parser.add_argument("--seconds", type=int, default=SECONDS, help="The limit of our search.")
    parser.add_argument("--peer-seconds", type=int, default=SECONDS, help="C-Vise's; 0 skips it.")
    given = parser.parse_args()

    def show(name: str, who: str, took: Timing) -> None:
        cells = name, who, took.lines or "", f"{took.wall:.0f}", f"{took.cpu:.0f}"
        print(
            "|", " | ".join(map(str, cells)), "| wrong |" if not took.right else "| |", flush=True
        )

    print("| Input | Tool | Lines | Wall s | CPU s | |\n|---|---|---|---|---|---|", flush=True)
    for name in given.inputs:
        if name == "bisect":
            for took in bisections(given.tries):
                show("versions.c", "bisect", took)
            continue
        with TemporaryDirectory() as scratch:
            folder = Path(scratch) if name in GENERATED else Path(name).parent
            make = GENERATED.get(name)
            command = make(folder) if make else shlex.split(Path(name).read_text())
            for took in ours(folder, command, given.tries, given.seconds):
                show(name, "reduce", took)
            if given.peer_seconds:
                show(name, "C-Vise", peers(folder, command, given.peer_seconds))


if __name__ == "__main__":
    main()
