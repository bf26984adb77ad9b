"""Times `diff` against diffoscope on shaders: one pair, and two releases of a game's worth."""

import os
import resource
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.figure import Figure

SHADERS = 2503

_DIFF = Path(sys.executable).parent / "shaderaudit", "diff"
_PAIRS = Path(__file__).parents[1] / "tests" / "data" / "pairs"


def figures(scratch: Path) -> Iterator[Figure]:
    yield one_shader()
    yield two_releases(scratch)


def one_shader() -> Figure:
    """The least processor time of 15 runs of each program, which take turns."""
    pair = [_PAIRS / "dxil-debug-renumbered" / f"{side}.dxil" for side in "ab"]
    commands = [*_DIFF, *pair], ["diffoscope", *pair]
    runs = [[_timed(command, _processor_time) for command in commands] for _ in range(15)]
    ours, theirs = map(min, zip(*runs, strict=True))
    work = "`diff` of a shader whose debug records moved"
    return Figure(work, "diffoscope", ours, theirs, "s", 0.5)


def two_releases(scratch: Path) -> Figure:
    """Wall time. The shaders are copies of the recorded pairs, and neither program caches."""
    pairs = sorted(path.parent for path in _PAIRS.glob("*/a.dxil"))
    for number in range(SHADERS):
        pair = pairs[number // 10 % len(pairs)]
        for side, source in (("a", "a"), ("b", "a" if number % 10 else "b")):
            folder = scratch / side / f"set{number // 100}"
            folder.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(pair / f"{source}.dxil", folder / f"{number}.dxil")
    folders = scratch / "a", scratch / "b"
    ours = _timed([*_DIFF, *folders], time.perf_counter)
    theirs = _timed(["diffoscope", *folders], time.perf_counter)
    work = f"`diff` of two folders of {SHADERS:,} shaders, a tenth differing"
    return Figure(work, "diffoscope", ours, theirs, "s", 0.1)


def _processor_time() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _timed(command: list[str | Path], clock: Callable[[], float]) -> float:
    # An installed program has its bytecode cached; the first run sees to that in a checkout.
    env = {**os.environ, "PYTHONDONTWRITEBYTECODE": ""}
    start = clock()
    done = subprocess.run(command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    if done.returncode != 1:
        raise subprocess.CalledProcessError(done.returncode, command)
    return clock() - start
