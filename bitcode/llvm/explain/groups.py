"""Gathers single differences into a few findings."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable
from dataclasses import replace
from itertools import islice
from typing import NamedTuple, TypeVar

from bitcode.alignment import Pair
from bitcode.comparison import MAX_ROWS, Finding, Impact, Kind, Location, Row
from bitcode.llvm.spelling import clip, joined, printable

MAX_NAMES = 20
_MAX_NAME = 200
_MAX_SUMMARY = 600
_EXAMPLES = 2
_PLACES = 3
_CONTEXT = 2
T = TypeVar("T")


class Remark(NamedTuple):
    """One difference, in words."""

    sentence: str
    rows: tuple[Row, ...] = ()
    names: tuple[str, ...] = ()
    function: str = ""
    location: Location | None = None
    place: str = ""
    """Where it is, for a summary to put before the sentence."""


class _Group:
    def __init__(self) -> None:
        self.count = 0
        self.notes: list[Remark] = []


class Groups:
    """The findings of one part."""

    def __init__(self, part: str) -> None:
        self.part = part
        self._groups: defaultdict[tuple[Kind, Impact, str, str, str], _Group] = defaultdict(_Group)
        self._whole: list[Finding] = []

    def add(
        self,
        kind: Kind,
        impact: Impact,
        record: str,
        note: Callable[[], Remark],
        topic: str = "",
        reason: str = "",
    ) -> None:
        """Counts a difference. Each `topic` gets a finding of its own, which ends in `reason`.

        Words cost time, so `note` is called only for the differences that will be shown.
        """
        group = self._groups[kind, impact, record, topic, reason]
        group.count += 1
        if group.count <= MAX_ROWS:
            group.notes.append(note())

    def say(self, kind: Kind, impact: Impact, record: str, sentence: str, *rows: Row) -> None:
        self.add(kind, impact, record, lambda: Remark(sentence, rows))

    def add_whole(self, finding: Finding) -> None:
        self._whole.append(finding)

    def findings(self) -> list[Finding]:
        made = []
        for (kind, impact, record, _, reason), got in self._groups.items():
            one = finding(
                kind, impact, self.part, record, got.count, _summary(record, got), got.notes
            )
            made.append(replace(one, summary=f"{one.summary}; {reason}") if reason else one)
        return self._whole + made


def finding(
    kind: Kind,
    impact: Impact,
    part: str,
    record: str,
    count: int,
    summary: str,
    notes: list[Remark],
) -> Finding:
    """Makes a finding from notes, with the artifact's text clipped and safe to print."""
    rows = [row for note in notes for row in note.rows][:MAX_ROWS]
    return Finding(
        kind,
        impact,
        part,
        record,
        count,
        printable(clip(summary, _MAX_SUMMARY)),
        names=tuple(map(_name, few(name for note in notes for name in note.names))),
        functions=tuple(map(_name, few(note.function for note in notes))),
        locations=tuple(
            Location(_name(at.file), at.line, at.text and printable(at.text.expandtabs(4)))
            for at in few(note.location for note in notes)
        ),
        rows=tuple(map(_printable_row, rows)),
    )


def _printable_row(row: Row) -> Row:
    a, b = row.a and printable(row.a), row.b and printable(row.b)
    return row if (a, b) == (row.a, row.b) else replace(row, a=a, b=b)


def with_context(
    pairs: list[Pair], shown: list[Pair], hidden: Container[Pair] = ()
) -> list[tuple[int, int, bool]]:
    """The first moved pairs among `shown`, and some neighbours that stayed, which are marked."""
    wanted = set(shown[: MAX_ROWS // 2])
    steps = range(-_CONTEXT, _CONTEXT + 1)
    near_a, near_b = ({pair[side] + step for pair in wanted for step in steps} for side in (0, 1))
    out_of_place = set(shown)
    context = [
        pair
        for pair in pairs
        if (pair[0] in near_a or pair[1] in near_b)
        and pair not in out_of_place
        and pair not in hidden
    ]
    rows = [*wanted, *context[: MAX_ROWS - len(wanted)]]
    return [(i, j, (i, j) not in wanted) for i, j in sorted(rows)]


def few(items: Iterable[T | None]) -> list[T]:
    """The first different ones that are not empty."""
    return [item for item in dict.fromkeys(items) if item][:MAX_NAMES]


def fold(findings: list[Finding], most: int) -> list[Finding]:
    """Worst first. Past `most`, the last findings of each kind and impact become one."""
    alike: defaultdict[tuple[Kind, Impact, str], list[Finding]] = defaultdict(list)
    for one in sorted(findings, key=lambda one: -one.impact.rank):
        alike[one.kind, one.impact, one.part].append(one)
    room = max(map(len, alike.values()), default=1)
    while room > 1 and sum(min(len(group), room) for group in alike.values()) > most:
        room = min(room - 1, most)
    folded = []
    for group in alike.values():
        folded += group if len(group) <= room else [*group[: room - 1], _merged(group[room - 1 :])]
    return folded


def _merged(findings: list[Finding]) -> Finding:
    first = findings[0]
    records = few(one.record for one in findings)
    count = sum(one.count for one in findings)
    share = max(1, MAX_ROWS // len(findings))
    # Each permuted finding numbers its rows on its own, so they cannot be mixed.
    shown = [first.rows] if first.kind is Kind.PERMUTED else [one.rows[:share] for one in findings]
    return replace(
        first,
        record=records[0] if len(records) == 1 else "VARIOUS",
        count=count,
        affects_later_steps=any(one.affects_later_steps for one in findings),
        summary=f"{count} more {first.kind} ({joined(records, most=6)}), such as {first.summary}",
        names=tuple(few(name for one in findings for name in one.names)),
        functions=tuple(few(name for one in findings for name in one.functions)),
        locations=tuple(few(place for one in findings for place in one.locations)),
        rows=tuple(row for rows in shown for row in rows)[:MAX_ROWS],
    )


def _summary(record: str, group: _Group) -> str:
    """The first examples, each with the places that it applies to."""
    if record == "VALUE_NAME":
        return _renaming(group)
    alike: defaultdict[str, list[str]] = defaultdict(list)
    for note in group.notes:
        alike[note.sentence].append(note.place)
    shown: list[str] = []
    left = group.count
    for sentence, places in islice(alike.items(), _EXAMPLES):
        where = few(places)[:_PLACES]
        example = f"{', '.join(where)}: {sentence}" if where else sentence
        if shown and len(shown[0] + example) > _MAX_SUMMARY // 3:
            break
        shown.append(example)
        left -= len(where) or 1
    return "; ".join(shown) + (f" (and {left} more)" if left else "")


def _renaming(group: _Group) -> str:
    """The summary of renamed local values, in which one example stands for the rest."""
    first = group.notes[0]
    example = f"{first.sentence} in {first.place}" if first.place else first.sentence
    if group.count == 1:
        return f"1 local value renamed: {example}"
    return f"{group.count:,} local values renamed, such as {example}"


def _name(name: str) -> str:
    return printable(clip(name, _MAX_NAME))
