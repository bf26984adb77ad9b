"""Times `diff` on files that hold shaders, zips and packs, and on large files that hold none."""

import struct
import sys
import time
import zipfile
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from random import Random

from benchmarks.figure import Figure
from benchmarks.usage import Usage, usage_of

SHADERS = 2503

_DIFF = Path(sys.executable).parent / "shaderaudit", "diff"
_PAIRS = Path(__file__).parents[1] / "tests" / "data" / "pairs"
_DIFFERING_IN_A_PACK = 100


def figures(scratch: Path) -> Iterator[Figure]:
    yield two_zips(scratch)
    yield from two_packs(scratch)
    yield one_byte(scratch)


def two_zips(scratch: Path) -> Figure:
    """Wall time. The shaders are copies of the recorded pairs, and neither program caches."""
    pairs = _recorded("dxil")
    zips = scratch / "a.zip", scratch / "b.zip"
    for side, path in enumerate(zips):
        with zipfile.ZipFile(path, "w") as archive:
            for number in range(SHADERS):
                shader = pairs[number // 10 % len(pairs)][0 if number % 10 else side]
                entry = zipfile.ZipInfo(f"set{number // 100}/{number}.dxil")
                archive.writestr(entry, shader, zipfile.ZIP_DEFLATED)
    started = time.perf_counter()
    usage_of(*_DIFF, *zips, status=1, expected="records permuted")
    ours = time.perf_counter() - started
    usage_of("diffoscope", *zips, status=1)
    theirs = time.perf_counter() - started - ours
    work = f"`diff` of two zips of {SHADERS:,} shaders, a tenth differing"
    return Figure(work, "diffoscope", ours, theirs, "s", 0.1)


def two_packs(scratch: Path) -> Iterator[Figure]:
    small, large = _diff_of_packs(scratch, 100 << 20), _diff_of_packs(scratch, 1 << 30)
    work = "`diff` of two 1 GB packs of DXIL and SPIR-V"
    yield Figure(work, "Two of 100 MB", large.seconds, small.seconds, "s", 12)
    yield Figure(f"{work}: memory", "The limit", large.megabytes, 500, "MB", 1)


def _diff_of_packs(scratch: Path, size: int) -> Usage:
    """Each entry is a name, a size and a shader. Those that differ are spread evenly."""
    pairs = [*_recorded("dxil"), *_recorded("spv")]
    packs = scratch / "a.pak", scratch / "b.pak"
    with packs[0].open("wb") as a, packs[1].open("wb") as b:
        differing = 0
        for number in count():
            if a.tell() >= size:
                break
            old, new = pairs[number % len(pairs)]
            if differs := a.tell() * _DIFFERING_IN_A_PACK >= size * differing:
                differing += 1
            for file, shader in ((a, old), (b, new if differs else old)):
                file.write(struct.pack("<32sI", b"shaders/%d.bin" % number, len(shader)) + shader)
    usage = usage_of(*_DIFF, *packs, status=1, expected="records permuted")
    for pack in packs:
        pack.unlink()
    return usage


def one_byte(scratch: Path) -> Figure:
    files = scratch / "a.bin", scratch / "b.bin"
    for side, path in enumerate(files):
        random = Random(1)
        with path.open("wb") as file:
            for megabyte in range(200):
                file.write(random.randbytes(1 << 20) + bytes([side]) * (megabyte == 150))
    usage = usage_of(*_DIFF, *files, status=1, expected="bytes differ at")
    work = "`diff` of two 200 MB files that differ in one byte: memory"
    return Figure(work, "The limit", usage.megabytes, 100, "MB", 1)


def _recorded(suffix: str) -> list[tuple[bytes, bytes]]:
    firsts = sorted(_PAIRS.glob(f"*/a.{suffix}"))
    return [(path.read_bytes(), path.with_stem("b").read_bytes()) for path in firsts]
