"""Pairs the files of two folders by relative path, and compares the pairs on all cores."""

import os
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from app.diffing.artifacts import CORES, compare_files, process_pool
from app.inputs.paths import PathPatterns
from bitcode.comparison import Comparison, Finding, Impact, Kind, Part, PartStatus, conclude
from workers.errors import TroubleError

LONE_RECORD = "FILE"

_MAX_CHUNK = 128
_CHUNKS_A_WORKER = 32
_IDENTICAL = conclude((), ())


class ComparedFiles(NamedTuple):
    comparisons: dict[str, Comparison]
    """By relative path, in order."""
    only_in_a: list[str]
    only_in_b: list[str]
    left_out: int
    """How many files the patterns did not choose."""


def compare_folders(
    a: Path, b: Path, *, include: Sequence[str], exclude: Sequence[str], seconds: int
) -> ComparedFiles:
    left, right = set(_files(a)), set(_files(b))
    if not (found := left | right):
        raise TroubleError(f"there are no files in {a} or {b}")
    wanted, unwanted = PathPatterns(include or ["*"]), PathPatterns(exclude)
    names = sorted(name for name in found if wanted.match(name) and not unwanted.match(name))
    if not names:
        raise TroubleError(f"--include and --exclude leave none of the {len(found):,} files")
    only_a, only_b = ([name for name in names if name not in other] for other in (right, left))
    shared = [name for name in names if name in left and name in right]
    results = dict(zip(shared, _compare_all(a, b, shared, seconds), strict=True))
    results |= dict.fromkeys(only_a, _lone(Kind.REMOVED, "A"))
    results |= dict.fromkeys(only_b, _lone(Kind.ADDED, "B"))
    ordered = {name: results[name] for name in names}
    return ComparedFiles(ordered, only_a, only_b, len(found) - len(names))


def _compare_all(a: Path, b: Path, names: list[str], seconds: int) -> list[Comparison]:
    compare = partial(_compare, a, b, seconds)
    workers = min(len(names), CORES)
    if workers < 2:
        return [*map(compare, names)]
    with process_pool(workers) as pool:
        chunk = max(1, min(_MAX_CHUNK, len(names) // (_CHUNKS_A_WORKER * workers)))
        return [*pool.map(compare, names, chunksize=chunk)]


def _compare(a: Path, b: Path, seconds: int, name: str) -> Comparison:
    found = compare_files(a / name, b / name, seconds)
    return _IDENTICAL if found.identical else found  # One shared object is quicker to send back.


def _lone(kind: Kind, side: str) -> Comparison:
    """With nothing to compare the file with, we cannot tell how much it matters."""
    finding = Finding(kind, Impact.UNKNOWN, "file", LONE_RECORD, 1, f"only {side} has this file")
    return conclude([Part("file", PartStatus(kind))], [finding])


def _files(root: Path, above: frozenset[str] = frozenset()) -> Iterator[str]:
    """Relative names with forward slashes. Links are followed: some builds make trees of them."""
    real = os.path.realpath(root)
    if real in above:
        return
    with os.scandir(root) as entries:
        for entry in entries:
            if entry.is_file(follow_symlinks=False):
                yield entry.name
            elif (path := root / entry.name).is_dir():
                yield from (f"{entry.name}/{name}" for name in _files(path, above | {real}))
            elif path.is_file() or not path.exists():
                yield entry.name
