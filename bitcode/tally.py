"""Gathers many small differences into a few findings, for files with thousands of pieces."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from bitcode.comparison import MAX_ROWS, Finding, Impact, Kind, Part, PartStatus, Row, part_status
from bitcode.wording import contrasted, counted, listed

MAX_UNFOLDED = 16


class _TallyLine(NamedTuple):
    phrase: str
    row: Row | None
    name: str
    is_function: bool


class Tally:
    """Differences with the same kind, impact, part, record and lead become one finding."""

    def __init__(self) -> None:
        self._groups: dict[tuple[Kind, Impact, str, str, str], list[_TallyLine]] = {}
        self.impacts: set[Impact] = set()

    def add(
        self,
        key: tuple[Kind, Impact, str, str],
        lead: str,
        phrase: str,
        row: Row | None = None,
        *,
        name: str = "",
        is_function: bool = False,
    ) -> None:
        """Counts one difference.

        `key` is the finding's first four fields. Its summary is the lead, then the phrases.
        """
        self.impacts.add(key[1])
        self._groups.setdefault((*key, lead), []).append(_TallyLine(phrase, row, name, is_function))

    def findings(self) -> list[Finding]:
        return [
            Finding(
                kind,
                impact,
                part,
                record,
                len(lines),
                f"{lead}: {listed((line.phrase for line in lines), 3, '; ')}".removesuffix(": "),
                names=_first(line.name for line in lines),
                functions=_first(line.name for line in lines if line.is_function),
                rows=tuple(line.row for line in lines[:MAX_ROWS] if line.row),
            )
            for (kind, impact, part, record, lead), lines in self._groups.items()
        ]


def changed_fields(old: Mapping[str, object], new: Mapping[str, object]) -> str:
    """Such as `size 4 → 8, binding local → global`; empty if nothing changed."""
    return ", ".join(
        f"{field} {contrasted(str(old.get(field, 'none')), str(new.get(field, 'none')))}"
        for field in {**old, **new}
        if old.get(field) != new.get(field)
    )


def folded(findings: Sequence[Finding], noun: str) -> list[Finding]:
    """Among many findings, the first of each sort stands for the rest, and counts them."""
    if len(findings) <= MAX_UNFOLDED:
        return list(findings)
    groups: dict[object, list[Finding]] = {}
    for f in findings:
        groups.setdefault((f.kind, f.impact, f.part, f.record, f.affects_later_steps), []).append(f)
    return [
        replace(
            first,
            count=first.count + sum(each.count for each in rest),
            summary=f"{first.summary}; and likewise in {counted(len(rest), f'more {noun}')}",
            names=_first(name for each in (first, *rest) for name in each.names),
            functions=_first(name for each in (first, *rest) for name in each.functions),
        )
        if rest
        else first
        for first, *rest in groups.values()
    ]


def parts_by_size(
    a: Mapping[str, int], b: Mapping[str, int], findings: Iterable[Finding]
) -> list[Part]:
    """The parts that have these names and sizes, each with the status that its findings give."""
    about: dict[str, list[Finding]] = {}
    for finding in findings:
        about.setdefault(finding.part, []).append(finding)
    parts = []
    for name in {**a, **b}:
        lone = PartStatus.REMOVED if name in a else PartStatus.ADDED
        status = part_status(about.get(name, ())) if name in a and name in b else lone
        parts.append(Part(name, status, a.get(name), b.get(name)))
    return parts


def _first(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, names)))[:MAX_ROWS]
