"""Chooses what a page shows of a comparison, and in which order."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from bitcode.comparison import MAX_ROWS, Comparison, Finding, Impact, Kind, Part, PartStatus
from workers.model.results import BuildResult

MAX_PARTS = 60
_WIDEST_PART = 6


@dataclass(frozen=True, slots=True)
class FindingPage:
    findings: list[Finding]
    start: int
    left: int
    """How many findings follow these."""

    def with_folds(self) -> Iterator[tuple[Finding, bool]]:
        """Each finding, and whether it starts folded because it only follows from another."""
        drawn = set()
        for finding in self.findings:
            # An instruction's debug location moves with it, and would repeat its picture.
            moves = finding.output, finding.part, *((r.a_index, r.b_index) for r in finding.rows)
            repeats = finding.kind is Kind.PERMUTED and finding.rows != () and moves in drawn
            yield finding, repeats or finding.kind is Kind.DERIVED
            if finding.kind is Kind.PERMUTED:
                drawn.add(moves)

    @property
    def end(self) -> int:
        return self.start + len(self.findings)


@dataclass(frozen=True, slots=True)
class Strip:
    """The parts of one output, each with a width from 1 to 6."""

    output: str
    parts: list[tuple[Part, int]]
    left: int
    grave: set[str]
    """The parts whose difference is, or may be, one of code."""


def select(comparison: Comparison, start: int, most: int, most_rows: int) -> FindingPage:
    """The findings from `start` on that fit: worst first, and among equals, pictures first."""
    ordered = sorted(
        comparison.findings,
        key=lambda f: (f.kind is Kind.DERIVED, -f.impact.rank, f.kind is not Kind.PERMUTED),
    )
    chosen: list[Finding] = []
    for finding in ordered[start : start + most]:
        most_rows -= len(finding.rows)
        if chosen and most_rows < 0:
            break
        chosen.append(finding)
    return FindingPage(chosen, start, max(0, len(ordered) - start - len(chosen)))


def is_cut_short(finding: Finding) -> bool:
    return len(finding.rows) >= MAX_ROWS and finding.count > sum(
        not row.context for row in finding.rows
    )


def sides(build: BuildResult) -> list[str]:
    """What to call A and B."""
    runs = build.comparison.runs if build.comparison else ()
    if build.shipped and len(runs) == 1:
        return ["rebuilt", "shipped"]
    return [f"run {number}" for number in runs] if len(runs) == 2 else ["", ""]


def strips(comparison: Comparison) -> list[Strip]:
    outputs: dict[str, list[Part]] = {}
    for part in comparison.parts:
        outputs.setdefault(part.output, []).append(part)
    grave = {(f.output, f.part) for f in comparison.findings if f.impact.rank >= Impact.CODE.rank}
    return [_strip(output, parts, grave) for output, parts in list(outputs.items())[:MAX_PARTS]]


def _strip(output: str, parts: list[Part], grave: set[tuple[str, str]]) -> Strip:
    telling = sorted(range(len(parts)), key=lambda i: parts[i].status is PartStatus.IDENTICAL)
    shown = [parts[i] for i in sorted(telling[:MAX_PARTS])]
    sizes = [max(part.size_a or 0, part.size_b or 0, 1) for part in shown]
    # One part is often most of the file, and to scale it would leave no room for the others' names.
    widths = [math.ceil(_WIDEST_PART * math.sqrt(size / max(sizes))) for size in sizes]
    names = {part.name for part in shown if (output, part.name) in grave}
    return Strip(output, list(zip(shown, widths, strict=True)), len(parts) - len(shown), names)
