"""Chooses what a page shows of a comparison, in which order, and which words it marks."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from app.reports.comparison_text import by_member
from bitcode.alignment import align
from bitcode.comparison import MAX_ROWS, Comparison, Finding, Impact, Kind, Part, PartStatus
from bitcode.wording import clipped
from workers.model.results import BuildResult

MAX_RECORD_CHARACTERS = 4000
_MAX_NAMES = 50

Piece = tuple[str, bool]
"""Some text, and whether it is marked."""

# A number stays whole, so that `1.5` against `1.25` reads as one changed value.
_WORD = re.compile(r"\d[\w.]*(?:(?<=[eE])[+-]\d+)?|\w+|\s+|.")


def marked(a: str | None, b: str | None) -> tuple[list[Piece], list[Piece]]:
    """Marks the words that differ between two sides. With only one side, none is marked."""
    left, right = (_WORD.findall(clipped(text or "", MAX_RECORD_CHARACTERS)) for text in (a, b))
    if a is None or b is None:
        return [("".join(left), False)], [("".join(right), False)]
    pairs = align(left, right)
    return _pieces(left, {i for i, _ in pairs}), _pieces(right, {j for _, j in pairs})


def marked_diff(lines: Sequence[str]) -> list[tuple[str, list[Piece]]]:
    """A unified diff's lines with their signs. A run's nth `-` is set against its nth `+`."""
    signs = [line[:1] for line in lines]
    pieces = [[(clipped(line[1:], MAX_RECORD_CHARACTERS), False)] for line in lines]
    for _, run in groupby(range(len(lines)), key=lambda i: signs[i] in ("-", "+")):
        places = list(run)
        for i, j in zip(*([k for k in places if signs[k] == s] for s in "-+"), strict=False):
            pieces[i], pieces[j] = marked(lines[i][1:], lines[j][1:])
    return list(zip(signs, pieces, strict=True))


def _pieces(words: list[str], kept: set[int]) -> list[Piece]:
    runs = groupby(range(len(words)), key=lambda i: i not in kept)
    return [("".join(words[i] for i in places), differs) for differs, places in runs]


def with_names(text: str, names: Sequence[str]) -> list[Piece]:
    """Marks the user's names, which are what a reader looks for in a record."""
    wanted = "|".join(re.escape(name) for name in names[:_MAX_NAMES] if name and name in text)
    pieces = re.split(rf"(?<![\w.])({wanted})(?![\w.])", text) if wanted else [text]
    return [(piece, place % 2 == 1) for place, piece in enumerate(pieces)]


MAX_PARTS = 60
_WIDEST_PART = 6
_HOLDERS = ("members", "shaders", "array")
"""The parts in which an archive, a pack and a source keep their members."""


@dataclass(frozen=True, slots=True)
class FindingPage:
    findings: list[Finding]
    start: int
    left: int
    """How many findings follow these."""

    def members(self) -> Iterator[tuple[tuple[str, ...], list[tuple[Finding, bool]]]]:
        """Each run of findings that are about one member, with the names that lead to it."""
        for member, run in groupby(self.with_folds(), key=lambda each: each[0].member):
            yield member, list(run)

    def with_folds(self) -> Iterator[tuple[Finding, bool]]:
        """Each finding, and whether it starts folded because it only follows from another."""
        drawn = set()
        for finding in self.findings:
            # An instruction's debug location moves with it, and would repeat its picture.
            place = finding.output, finding.member, finding.part
            moves = place, *((row.a_index, row.b_index) for row in finding.rows)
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
    """The findings from `start` on that fit: by member, worst first, and then pictures first."""
    ordered = sorted(
        comparison.findings,
        key=lambda f: (f.kind is Kind.DERIVED, -f.impact.rank, f.kind is not Kind.PERMUTED),
    )
    ordered = [finding for member in by_member(ordered) for finding in member.findings]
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
    grave = {
        (finding.output, part)
        for finding in comparison.findings
        if finding.impact.rank >= Impact.CODE.rank
        for part in (_HOLDERS if finding.member else (finding.part,))
    }
    return [_strip(output, parts, grave) for output, parts in list(outputs.items())[:MAX_PARTS]]


def _strip(output: str, parts: list[Part], grave: set[tuple[str, str]]) -> Strip:
    telling = sorted(range(len(parts)), key=lambda i: parts[i].status is PartStatus.IDENTICAL)
    shown = [parts[i] for i in sorted(telling[:MAX_PARTS])]
    sizes = [max(part.size_a or 0, part.size_b or 0, 1) for part in shown]
    # One part is often most of the file. True proportions would leave the others' names no room.
    widths = [math.ceil(_WIDEST_PART * math.sqrt(size / max(sizes))) for size in sizes]
    names = {part.name for part in shown if (output, part.name) in grave}
    return Strip(output, list(zip(shown, widths, strict=True)), len(parts) - len(shown), names)
