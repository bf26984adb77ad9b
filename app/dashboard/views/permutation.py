"""Lays out the picture of a permutation: A's records, B's, and a line joining each to itself.

Heights are in rows, so the style sheet alone decides how tall a row is.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from bitcode.comparison import Row

HUES = 6


@dataclass(frozen=True, slots=True)
class Record:
    pair: int
    """What it shares with its line, and with itself on the other side."""
    index: int
    text: str
    hue: int | None
    """None for a record that stayed in place. Records that moved together share one."""


@dataclass(frozen=True, slots=True)
class Link:
    pair: int
    start: float
    end: float
    hue: int | None


@dataclass(frozen=True, slots=True)
class Picture:
    a: list[Record | None]
    """None stands for records that are left out."""
    b: list[Record | None]
    links: list[Link]

    @property
    def height(self) -> int:
        return max(len(self.a), len(self.b))


def draw(rows: Sequence[Row]) -> Picture | None:
    """None unless every row has a place on both sides."""
    placed = [
        (row.a_index, row.b_index, row)
        for row in rows
        if row.a_index is not None and row.b_index is not None
    ]
    if not placed or len(placed) < len(rows):
        return None
    placed.sort(key=lambda each: each[0])
    left, right = [], []
    moves, follows = -1, None
    for pair, (a, b, row) in enumerate(placed):
        moves += not row.context and (a, b) != follows
        follows = None if row.context else (a + 1, b + 1)
        hue = None if row.context else moves % HUES
        left.append(Record(pair, a, row.a or "", hue))
        right.append(Record(pair, b, row.b or "", hue))
    column_a, column_b = _column(left), _column(right)
    starts, ends = _middles(column_a), _middles(column_b)
    links = [Link(each.pair, starts[each.pair], ends[each.pair], each.hue) for each in left]
    # Later lines are drawn on top.
    return Picture(column_a, column_b, sorted(links, key=lambda link: link.hue is not None))


def _column(records: list[Record]) -> list[Record | None]:
    column: list[Record | None] = []
    for record in sorted(records, key=lambda each: each.index):
        if column and column[-1] and record.index > column[-1].index + 1:
            column.append(None)
        column.append(record)
    return column


def _middles(column: list[Record | None]) -> dict[int, float]:
    return {record.pair: place + 0.5 for place, record in enumerate(column) if record}
