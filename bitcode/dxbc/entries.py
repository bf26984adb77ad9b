"""What a part decodes to, a list of named rows of fields, and how two such lists differ."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

from bitcode.comparison import MAX_ROWS, Finding, Impact, Kind, Row
from bitcode.text import compare_text
from bitcode.wording import clipped, common_prefix, contrasted, listed

_MAX_TEXTS = 8

_Item = TypeVar("_Item")
_Key = TypeVar("_Key")


class Entry(NamedTuple):
    record: str
    name: str
    """What the user is shown, and what the entry is paired by with one on the other side."""
    fields: Mapping[str, object]
    text: str | None = None
    """A file's content, which is compared line by line."""

    def __str__(self) -> str:
        return self.shown()

    def shown(self, around: int = 0) -> str:
        """The name, and as many fields as fit around that place in `listing`."""
        return f"{self.name}: {clipped(self.listing(), 400, around)}" if self.fields else self.name

    def listing(self) -> str:
        return ", ".join(f"{field} {value}" for field, value in self.fields.items())


def enumeration(names: str) -> list[str]:
    """The names of the values 0, 1, 2 and so on, written with commas between."""
    return names.split(", ")


def named(names: Sequence[str], number: int) -> str:
    """An enumerator's name; its number if it has none, so that no two values look alike."""
    return names[number] if number < len(names) else str(number)


def flags(names: Sequence[str], bits: int) -> str:
    chosen = [names[i] if i < len(names) else f"bit{i}" for i in range(64) if bits >> i & 1]
    return "|".join(chosen) or "none"


def keyed(items: Iterable[_Item], key: Callable[[_Item], _Key]) -> dict[tuple[_Key, int], _Item]:
    """Items by their key and by how many before them had it, so that repeats pair in order."""
    seen: Counter[_Key] = Counter()
    result = {}
    for item in items:
        name = key(item)
        result[name, seen[name]] = item
        seen[name] += 1
    return result


def compare_entries(
    a: Sequence[Entry], b: Sequence[Entry], *, part: str, impact: Impact
) -> list[Finding]:
    """One finding for each kind of record and way of differing; none if the lists are equal."""
    left, right = (keyed(side, lambda entry: (entry.record, entry.name)) for side in (a, b))
    texts: list[Finding] = []
    groups: dict[tuple[Kind, str], list[tuple[str, str, Row]]] = {}

    def note(kind: Kind, entry: Entry, phrase: str, row: Row) -> None:
        groups.setdefault((kind, entry.record), []).append((entry.name, phrase, row))

    for key, old in left.items():
        new = right.get(key)
        if new is None:
            note(Kind.REMOVED, old, clipped(str(old), 120), Row(str(old), None))
            continue
        if old.fields != new.fields:
            changes = listed(_changes(old.fields, new.fields))
            note(Kind.CHANGED, old, f"{old.name}: {changes}", _changed_row(old, new))
        texts += compare_text(
            old.text or "",
            new.text or "",
            part=part,
            record=old.record,
            name=old.name,
            impact=impact,
        )
    for key, new in right.items():
        if key not in left:
            note(Kind.ADDED, new, clipped(str(new), 120), Row(None, str(new)))

    positions = {key: index for index, key in enumerate(right)}
    shared = [(index, key) for index, key in enumerate(left) if key in right]
    for (index, key), other in zip(shared, (k for k in right if k in left), strict=True):
        if key != other:
            row = Row(str(left[key]), str(right[key]), index, positions[key])
            note(Kind.PERMUTED, left[key], left[key].name, row)

    lead = {
        Kind.ADDED: "only in B: ",
        Kind.REMOVED: "only in A: ",
        Kind.PERMUTED: "in another order: ",
    }
    return _folded(texts) + [
        Finding(
            kind,
            impact,
            part,
            record,
            len(notes),
            lead.get(kind, "") + listed((phrase for _, phrase, _ in notes), 3, "; "),
            names=tuple(name for name, _, _ in notes[:MAX_ROWS]),
            rows=tuple(row for _, _, row in notes[:MAX_ROWS]),
        )
        for (kind, record), notes in groups.items()
    ]


def _folded(texts: list[Finding]) -> list[Finding]:
    """Keeps the first findings about files, and sums up the rest in one.

    A checkout with other line endings makes every included file differ.
    """
    shown, rest = texts[:_MAX_TEXTS], texts[_MAX_TEXTS:]
    if len(rest) < 2:
        return texts
    names = tuple(name for each in rest[:MAX_ROWS] for name in each.names)
    summary = f"{len(rest):,} more files differ: {listed(names[:3])}{', …' * (len(rest) > 3)}"
    count = sum(each.count for each in rest)
    return [
        *shown,
        replace(rest[0], count=count, summary=summary, names=names, locations=(), rows=()),
    ]


def _changed_row(old: Entry, new: Entry) -> Row:
    at = common_prefix(old.listing(), new.listing())
    return Row(old.shown(at), new.shown(at))


def _changes(old: Mapping[str, object], new: Mapping[str, object]) -> Iterator[str]:
    for field in {**old, **new}:
        if old.get(field) != new.get(field):
            before, after = (str(side.get(field, "absent")) for side in (old, new))
            yield f"{field} {contrasted(before, after)}"
