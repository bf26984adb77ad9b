"""How often two runs miss a live fault, against two plain runs: speed must not cost catches."""

import json
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.figure import Figure
from tests.support.tools import EXAMPLES, PAIRS, SHADERAUDIT, dxc_library, tool
from workers.compilers import dxc_driver as driver

TRIALS = 300


def our_misses(folder: Path, command: list[str]) -> int:
    builds = [{"name": str(trial), "command": command} for trial in range(TRIALS)]
    spec = {"builds": builds, "extra_runs": 0, "diagnosis_seconds": 0}
    (folder / "spec.json").write_text(json.dumps(spec))
    words = [SHADERAUDIT, "check", "--format=json", "spec.json"]
    counts = json.loads(subprocess.run(words, cwd=folder, capture_output=True).stdout)["counts"]
    return TRIALS - counts["nondeterministic"]


def plain_misses(folder: Path, command: list[str]) -> int:
    def output() -> bytes:
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        return (folder / "out").read_bytes()

    return sum(output() == output() for _ in range(TRIALS))


def figures(scratch: Path) -> Iterator[Figure]:
    dxc = [sys.executable, "-I", "-S", driver.__file__, str(dxc_library())]
    shader, c_file = EXAMPLES / "texture_array.hlsl", PAIRS / "clang-symver-order" / "versions.c"
    for source, name, program, flags in [
        (shader, "dxc", dxc, "-T ps_6_6 -E main -Zi -Qembed_debug -Fo out"),
        (c_file, "clang-16", [tool("clang-16")], "-c -flto=thin -o out"),
    ]:
        shutil.copy(source, scratch)
        arguments = [*flags.split(), source.name]
        ours = our_misses(scratch, [name, *arguments])
        theirs = plain_misses(scratch, [*program, *arguments])
        yield Figure(
            f"Two runs miss `{source.name}`", "plain runs", ours, theirs, f"of {TRIALS}", 1
        )
