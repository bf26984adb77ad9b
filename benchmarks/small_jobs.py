"""Jobs of a few hundred builds, in which starting up and the search for causes count for more."""

import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.audit_speed import C_FILE, CHECK, SHADERS, bare_run, first_and_next, sources, timed
from benchmarks.figure import Figure
from tests.support.tools import EXAMPLES, SHADERAUDIT, newest
from workers.toolchains.registry import load_toolchains

C_FILES = 400
SHADER_COUNT, FLAKY = 168, 12


def c_builds(folder: Path) -> list[str]:
    for n in range(C_FILES):
        (folder / f"{n}.c").write_text(C_FILE.format(n=n, size=1 + n % 11))
    return [f"-O2 -c {n}.c -o out/{n}.o" for n in range(C_FILES)]


def shader_builds(folder: Path) -> list[str]:
    flaky = (EXAMPLES / "texture_array.hlsl").read_text()
    for n in range(SHADER_COUNT):
        is_flaky = (n + 1) % (SHADER_COUNT // FLAKY) == 0
        (folder / f"{n}.hlsl").write_text(
            flaky if is_flaky else SHADERS["ps_6_0"].format(n=n, size=9)
        )
    return [f"-T ps_6_6 -Zi -Qembed_debug {n}.hlsl -Fo out/{n}.dxil" for n in range(SHADER_COUNT)]


def first_finding_and_end(folder: Path) -> tuple[float, float]:
    """Gives the seconds until `check` says that the job fails and why, and until it ends."""
    start, command = time.perf_counter(), [SHADERAUDIT, "check", "commands.txt"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, cwd=folder, text=True, **pipes) as job:
        lines = [(time.perf_counter() - start, line) for line in job.stdout]
    if f"{FLAKY} nondeterministic" not in lines[-1][1]:
        raise SystemExit(f"not every flaky shader was found: {lines[-1][1]}")
    return next(when for when, line in lines if line.startswith("Failing so far")), lines[-1][0]


def figures(scratch: Path) -> Iterator[Figure]:
    clang = newest("clang")
    folder = sources(scratch / "c", Path(clang).name, c_builds)
    before = bare_run([clang], folder)
    ours = timed([SHADERAUDIT, "check", "--format", "json", "commands.txt"], folder)
    twice = before + bare_run([clang], folder)
    yield Figure(
        f"`check --format json` of {C_FILES} C files", "xargs, twice", ours, twice, "s", 1.2
    )
    cold, warm = first_and_next(CHECK, folder, {})
    yield Figure("`check --evidence` after 1% changed", "the cold job", warm, cold, "s", 0.06)

    folder = sources(scratch / "shaders", "dxc", shader_builds)
    once = bare_run(load_toolchains()["dxc"].launcher(), folder)
    first, whole = first_finding_and_end(folder)
    work = f"{SHADER_COUNT} shaders of which {FLAKY} vary"
    yield Figure(f"The first finding of {work}", "one build", first, once, "s", 3)
    yield Figure(f"The whole job of {work}", "one build", whole, once, "s", 11)
