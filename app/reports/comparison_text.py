"""Shows a comparison as lines of text: each part that differs, its findings, then what is equal."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from itertools import zip_longest
from typing import NamedTuple, Protocol

from app.reports.terminal import Line, Style, printable
from bitcode.comparison import Comparison, Finding, Impact, Kind, PartStatus, Row
from bitcode.wording import common_prefix, listed
from workers.compilers.known_faults import resembles
from workers.model.faults import KnownFault

IMPACT_PHRASES = {
    Impact.NONE: "identical",
    Impact.ENCODING: "encoding only",
    Impact.DEBUG: "debug info only",
    Impact.CODE: "the code differs",
    Impact.UNKNOWN: "impact unknown: treat it as a change of code",
}
"""What is true of every difference that has an impact. `headline` says more of one."""
_ASSURANCES = {
    Impact.ENCODING: "the same content, written differently",
    Impact.DEBUG: "the code is identical",
}
IMPACT_STYLES = {
    Impact.NONE: Style.GREEN,
    Impact.ENCODING: Style.CYAN,
    Impact.DEBUG: Style.YELLOW,
    Impact.CODE: Style.RED,
    Impact.UNKNOWN: Style.RED,
}
LABEL_WIDTH = 7
"""The least width of the column of labels (`ILDB`, `same`, `known`), with its gap."""

_MAX_FINDINGS_A_PART = 8
_COLUMN = 56
_FOLDED = ""
"""The record of a finding that stands for several."""
_ITSELF = ""
"""Stands among a file's members for the file itself."""


class HasImpact(Protocol):
    """A comparison, or a problem that several share."""

    @property
    def impact(self) -> Impact: ...

    @property
    def affects_later_steps(self) -> bool: ...


def headline(difference: HasImpact) -> str:
    """Such as `debug info only: the code is identical`, unless a later step may disagree."""
    phrase, assurance = IMPACT_PHRASES[difference.impact], _ASSURANCES.get(difference.impact)
    if assurance and difference.affects_later_steps:
        return f"{phrase}, but it can change a later step"
    return f"{phrase}: {assurance}" if assurance else phrase


def known_sentence(fault: KnownFault) -> str:
    fixed = f" (fixed in {fault.fixed_in})" if fault.fixed_in else ""
    return f"{'may be' if fault.tentative else 'resembles'} {fault.title}{fixed}"


def comparison_lines(
    comparison: Comparison, *, detail: bool = False, indent: int = 0
) -> Iterator[Line]:
    """The findings under their members and parts. With `detail`, their records follow them."""
    outputs: dict[str, list[Finding]] = {}
    for finding in comparison.findings:
        outputs.setdefault(finding.output, []).append(finding)
    same: dict[str, list[str]] = {}
    for part in comparison.parts:
        if part.status is PartStatus.IDENTICAL:
            same.setdefault(part.output, []).append(part.name)
    named = len(outputs.keys() | same.keys()) > 1
    width = label_width(comparison)
    for output, findings in outputs.items():
        inner = indent + 2 if named else indent
        if named:
            yield Line((output, Style.BOLD), indent=indent)
        for member, headings, own in by_member(findings):
            depth = len(member) - len(headings)
            for level, name in enumerate(headings, depth):
                yield Line((name, Style.BOLD), indent=inner + 2 * level)
            parts: dict[str, list[Finding]] = {}
            for finding in own:
                parts.setdefault(finding.part, []).append(finding)
            margin = inner + 2 * len(member)
            for name, found in parts.items():
                yield from _part_lines(name.ljust(width), found, comparison.impact, detail, margin)
        if output in same:
            yield Line(("same".ljust(width) + " ".join(same[output]), Style.DIM), indent=inner)


class MemberFindings(NamedTuple):
    member: tuple[str, ...]
    headings: tuple[str, ...]
    """The last names of `member`: those that the member before it does not share."""
    findings: list[Finding]


def by_member(findings: Iterable[Finding]) -> Iterator[MemberFindings]:
    """The findings as a tree, in their own order, but with a file's members kept together."""
    groups: dict[tuple[str, ...], list[Finding]] = {}
    firsts: dict[tuple[str, ...], int] = {}
    for number, finding in enumerate(findings):
        groups.setdefault(finding.member, []).append(finding)
        for depth in range(len(finding.member)):
            firsts.setdefault(finding.member[: depth + 1], number)
        firsts.setdefault((*finding.member, _ITSELF), number)

    def place(member: tuple[str, ...]) -> list[int]:
        path = (*member, _ITSELF)
        return [firsts[path[: depth + 1]] for depth in range(len(path))]

    last: tuple[str, ...] = ()
    for member in sorted(groups, key=place):
        yield MemberFindings(member, member[common_prefix(member, last) :], groups[member])
        last = member


def label_width(comparison: Comparison) -> int:
    """The width that `comparison_lines` gives its labels, for lines that follow them."""
    return max([LABEL_WIDTH, *(len(finding.part) + 2 for finding in comparison.findings)])


def _part_lines(
    label: str, findings: Sequence[Finding], overall: Impact, detail: bool, indent: int
) -> Iterator[Line]:
    if not detail:
        findings = _folded(findings)
    shown = findings if detail else findings[:_MAX_FINDINGS_A_PART]
    margin = indent + len(label)
    named: tuple[str, ...] = ()
    for finding in shown:
        derived = finding.kind is Kind.DERIVED
        lesser = finding.impact is not overall and not derived
        yield Line(
            (label, Style.DIM if derived else IMPACT_STYLES[finding.impact]),
            (finding.summary_in_member, Style.DIM if derived else Style.PLAIN),
            (f"  [{finding.impact}]" if lesser else "", Style.DIM),
            indent=indent,
        )
        label = " " * len(label)
        if finding.record == _FOLDED:
            yield Line(_subject(finding), indent=margin)
        if finding.also_in and (detail or finding.also_in != named):
            named = finding.also_in
            others = listed(named, len(named) if detail else 4)
            yield Line((f"also in {others}", Style.DIM), indent=margin)
        if detail:
            for place in finding.locations:
                if place.text and place.text.strip():
                    source = f"{place.file}:{place.line}: {place.text.strip()}"
                    yield Line((source, Style.CYAN), indent=margin + 2)
            yield from _row_lines(finding.rows, margin + 2)
    if hidden := len(findings) - len(shown):
        where = "`diff --detail` and JSON"
        yield Line((f"and {hidden:,} more, which {where} show", Style.DIM), indent=margin)


def _folded(findings: Sequence[Finding]) -> list[Finding]:
    """Records of several kinds that moved for the same variables are one event to a reader."""
    groups: dict[object, list[Finding]] = {}
    for number, finding in enumerate(findings):
        together = finding.kind is Kind.PERMUTED and finding.names
        key = (finding.impact, frozenset(finding.names)) if together else number
        groups.setdefault(key, []).append(finding)
    return [
        replace(
            group[0],
            record=_FOLDED,
            summary=f"{sum(each.count for each in group):,} records permuted: "
            + ", ".join(f"{each.count:,} {each.record}" for each in group),
            functions=tuple(name for each in group for name in each.functions),
            also_in=tuple(dict.fromkeys(name for each in group for name in each.also_in)),
        )
        if len(group) > 1
        else group[0]
        for group in groups.values()
    ]


def _subject(finding: Finding) -> str:
    places = listed((f"{place.file}:{place.line}" for place in finding.locations), 3)
    functions = listed(finding.functions)
    return (
        listed(finding.names) + f" ({places})" * bool(places) + f" in {functions}" * bool(functions)
    )


def _row_lines(rows: Sequence[Row], indent: int) -> Iterator[Line]:
    digits = max((len(str(i)) for r in rows for i in (r.a_index, r.b_index) if i), default=0)
    if all(row.a == row.b and None not in (row.a_index, row.b_index) for row in rows):
        yield from (_move_line(row, digits, indent) for row in rows)
        return
    cells = [(_cell(r.a, r.a_index, digits), _cell(r.b, r.b_index, digits)) for r in rows]
    width = max((len(text) for left, _ in cells for text in left), default=0)
    for row, (left, right) in zip(rows, cells, strict=True):
        for a, b in zip_longest(left, right, fillvalue=""):
            yield Line(
                (a.ljust(width), Style.DIM if row.context else Style.RED),
                (" │ ", Style.DIM),
                (b, Style.DIM if row.context else Style.GREEN),
                indent=indent,
            )


def _move_line(row: Row, digits: int, indent: int) -> Line:
    """A record that is the same on both sides is written once, after its two places."""
    there = "" if row.a_index == row.b_index else f"→ {row.b_index}"
    places = f"{row.a_index:>{digits}} {there:<{digits + 2}}  "
    style = Style.DIM if row.context else Style.PLAIN
    return Line(
        (places, style if row.context else Style.YELLOW), (row.a or "", style), indent=indent
    )


def _cell(text: str | None, index: int | None, digits: int) -> list[str]:
    import textwrap  # Only `--detail` needs it.

    if text is None:
        return []
    number = f"{'' if index is None else index:>{digits}}  " if digits else ""
    wrapped = textwrap.wrap(printable(text), _COLUMN, tabsize=4, break_on_hyphens=False) or [""]
    return [number + wrapped[0], *(" " * (len(number) + 2) + rest for rest in wrapped[1:])]


def pair_lines(title: str, comparison: Comparison, *, detail: bool) -> Iterator[Line]:
    style = IMPACT_STYLES[comparison.impact]
    mark = ("✓ ", Style.GREEN) if comparison.identical else ("✗ ", Style.RED)
    yield Line(mark, (title, Style.BOLD), "   ", (headline(comparison), style))
    yield from comparison_lines(comparison, detail=detail, indent=4)
    width = label_width(comparison)
    for fault in resembles(comparison):
        yield Line(("known".ljust(width), Style.CYAN), known_sentence(fault), indent=4)
        yield Line(fault.url, indent=4 + width)
        if detail:
            yield Line(fault.remedy, indent=4 + width)


def pair_document(comparison: Comparison) -> dict[str, object]:
    return {**asdict(comparison), "known": [*map(asdict, resembles(comparison))]}
