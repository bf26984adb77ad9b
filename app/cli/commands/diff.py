"""`shaderaudit diff`: explains how two artifacts, or two folders of them, differ."""

import json
import os
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

import bitcode
from app.cli.artifacts import read_artifact
from app.cli.exits import DIFFERENT, PASSED, TroubleError
from app.cli.parsing import CommandParser, number
from app.reports.comparison_text import IMPACT_STYLES, comparison_lines, headline, label_width
from app.reports.terminal import Line, Style, print_lines
from bitcode.comparison import Comparison, Finding, Impact, Kind, Part, PartStatus, conclude
from bitcode.wording import counted
from workers.compilers.known import resembles


def configure(parser: CommandParser) -> None:
    add = parser.runs(diff).add_argument
    add("a", metavar="A", type=Path, help="An artifact, or a folder of them.")
    add("b", metavar="B", type=Path, help="The same from another build.")
    parser.add_format()
    add("--detail", action="store_true", help="Show each finding's records side by side.")
    add("--seconds", **number(1, 999_999), default=60, help="Limit for each pair; 60 by default.")


def diff(given: Namespace) -> int:
    """Explain how two artifacts, or two folders of them, differ."""
    a, b, detail, seconds = given.a, given.b, given.detail, given.seconds
    folders = a.is_dir() and b.is_dir()
    if folders:
        compared = dict(_compare_folders(a, b, seconds))
    else:
        compared = {"": bitcode.compare(read_artifact(a), read_artifact(b), seconds=seconds)}
    differing = {name: each for name, each in compared.items() if not each.identical}

    if given.format == "json":
        known = dict.fromkeys(fault for each in differing.values() for fault in resembles(each))
        merged = bitcode.merge(compared.items())
        print(json.dumps({**asdict(merged), "known": list(map(asdict, known))}, indent=2))
    elif folders:
        for name, each in sorted(differing.items(), key=lambda item: -item[1].impact.rank):
            print_lines([*_lines(name, each, detail), Line()])
        print_lines([_tally(len(compared), [each.impact for each in differing.values()])])
    else:
        print_lines(_lines(f"{a} and {b}", compared[""], detail))
    return DIFFERENT if differing else PASSED


def _compare_folders(a: Path, b: Path, seconds: int) -> Iterator[tuple[str, Comparison]]:
    left, right = set(_files(a)), set(_files(b))
    if not left and not right:
        raise TroubleError(f"there are no files in {a} or {b}")
    for name in sorted(left | right):
        if name in left and name in right:
            old, new = read_artifact(a / name), read_artifact(b / name)
            yield name, bitcode.compare(old, new, seconds=seconds)
        else:
            kind, side = (Kind.ADDED, "B") if name in right else (Kind.REMOVED, "A")
            lone = Finding(kind, Impact.CODE, "file", "FILE", 1, f"only {side} has this file")
            yield name, conclude([Part("file", PartStatus(kind))], [lone])


def _files(root: Path, above: frozenset[str] = frozenset()) -> Iterator[str]:
    """Relative names with forward slashes. Links are followed: some builds make trees of them."""
    real = os.path.realpath(root)
    if real in above:
        return
    for entry in root.iterdir():
        if entry.is_dir():
            yield from (f"{entry.name}/{name}" for name in _files(entry, above | {real}))
        elif entry.is_file() or not entry.exists():
            yield entry.name


def _lines(title: str, comparison: Comparison, detail: bool) -> Iterator[Line]:
    style = IMPACT_STYLES[comparison.impact]
    mark = ("✓ ", Style.GREEN) if comparison.identical else ("✗ ", Style.RED)
    yield Line(mark, (title, Style.BOLD), "   ", (headline(comparison), style))
    yield from comparison_lines(comparison, detail=detail, indent=4)
    width = label_width(comparison)
    for fault in resembles(comparison):
        fixed = f" (fixed in {fault.fixed_in})" if fault.fixed_in else ""
        yield Line(("known".ljust(width), Style.CYAN), f"resembles {fault.title}", indent=4)
        yield Line(fault.url, fixed, indent=4 + width)
        if detail:
            yield Line(fault.remedy, indent=4 + width)


def _tally(files: int, impacts: list[Impact]) -> Line:
    if not impacts:
        return Line(("✓ ", Style.GREEN), f"{counted(files, 'file')}, all identical")
    by_impact = ", ".join(f"{impacts.count(i):,} {i}" for i in reversed(Impact) if i in impacts)
    return Line(
        ("✗ ", Style.RED), f"{len(impacts):,} of {counted(files, 'file')} differ: {by_impact}"
    )
