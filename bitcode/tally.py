"""Gathers many small differences into a few findings, for files with thousands of pieces."""

from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

from bitcode.budget import Budget
from bitcode.comparison import (
    MAX_ROWS,
    Clue,
    Finding,
    Impact,
    Kind,
    Part,
    PartStatus,
    Pending,
    Row,
    member_name,
    part_status,
)
from bitcode.errors import LimitError
from bitcode.wording import contrasted, counted, listed

MAX_UNFOLDED = 16
MAX_MEMBERS_NAMED = 10_000

_MAX_PENDING = 64
_Pair = TypeVar("_Pair")


class _TallyLine(NamedTuple):
    phrase: str
    row: Row | None
    name: str
    is_function: bool
    clue: Clue | None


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
        clue: Clue | None = None,
        times: int = 1,
    ) -> None:
        """Counts one difference, or several that read the same.

        `key` is the finding's first four fields. Its summary is the lead, then the phrases.
        """
        self.impacts.add(key[1])
        line = _TallyLine(phrase, row, name, is_function, clue)
        self._groups.setdefault((*key, lead), []).extend([line] * times)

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
                clues=tuple(dict.fromkeys(line.clue for line in lines if line.clue)),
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
    return _folded([findings], noun, 0)


def compare_members(
    pairs: Sequence[_Pair], start: Callable[[_Pair], Pending], budget: Budget, part: str
) -> list[Finding]:
    """The findings of many members: the worst few whole, and the others folded.

    If the budget runs out, what was found so far stands, and the rest is `unknown`.
    """
    members, pending = [], deque[Pending]()
    for done, pair in enumerate(pairs):
        try:
            budget.check()
            pending.append(start(pair))
        except LimitError as error:
            left = len(pairs) - done
            summary = f"{counted(left, 'member')} could not be compared: {error.message}"
            members.append(
                [Finding(Kind.UNEXPLAINED, Impact.UNKNOWN, part, "MEMBER", left, summary)]
            )
            break
        if len(pending) > _MAX_PENDING:
            members.append(pending.popleft()())
    members += (findings() for findings in pending)
    ordered = sorted(filter(None, members), key=lambda each: -max(f.impact.rank for f in each))
    return _folded(ordered, "member", MAX_UNFOLDED)


def _folded(batches: Sequence[Sequence[Finding]], noun: str, room: int) -> list[Finding]:
    """Joins findings that say the same. Past `room` findings, those of one sort are joined too."""
    if sum(map(len, batches)) <= MAX_UNFOLDED:
        return [finding for batch in batches for finding in batch]
    groups: dict[object, list[Finding]] = {}
    latest: dict[object, object] = {}
    for batch in batches:
        has_room = len(groups) < room
        for f in batch:
            sort = f.kind, f.impact, f.part, f.record, f.affects_later_steps
            key: object = sort, f.summary_in_member
            if key not in groups and not has_room:
                key = latest.get(sort, key)
            groups.setdefault(key, []).append(f)
            latest[sort] = key
    return [_joined(group, noun) if len(group) > 1 else group[0] for group in groups.values()]


def _joined(group: Sequence[Finding], noun: str) -> Finding:
    first = group[0]
    members = dict.fromkeys(name for f in group for name in (member_name(f.member), *f.also_in))
    others = tuple(name for name in members if name and name != member_name(first.member))
    more = len(others) - len(first.also_in) or len(group) - 1
    return replace(
        first,
        count=sum(each.count for each in group),
        summary=f"{first.summary}; and likewise in {counted(more, f'more {noun}')}",
        names=_first(name for each in group for name in each.names),
        functions=_first(name for each in group for name in each.functions),
        also_in=others[:MAX_MEMBERS_NAMED],
        clues=tuple(dict.fromkeys(clue for each in group for clue in each.clues)),
    )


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
