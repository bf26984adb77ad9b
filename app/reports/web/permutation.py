"""Lays out the picture of a permutation: A's records, B's, and a line joining each to itself.

Heights are in rows, so the style sheet alone decides how tall a row is.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from bitcode.comparison import Row

HUES = 6
_MAX_BLANKS = 8
_LINE = 66
"""About how many characters of a record fit on one line of a column."""


@dataclass(frozen=True, slots=True)
class Record:
    pair: int
    """The same for a record on both sides, and for the line that joins the two."""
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
    a: list[Record | int | None]
    """A number is a place whose record is not known. None stands for places that are left out."""
    b: list[Record | int | None]
    links: list[Link]
    lines: int
    """How many lines its longest record takes, up to 4."""
    needs_lines: bool
    """Whether some records can be told apart only past their first line."""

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
    column_a, column_b = map(_column, (left, right), _axes(left, right))
    starts, ends = _middles(column_a), _middles(column_b)
    links = [Link(each.pair, starts[each.pair], ends[each.pair], each.hue) for each in left]
    # Later lines are drawn on top.
    links.sort(key=lambda link: link.hue is not None)
    texts = {record.text for record in left}
    lines = min(4, 1 + max(map(len, texts)) // _LINE)
    return Picture(column_a, column_b, links, lines, len({t[:_LINE] for t in texts}) < len(texts))


def _axes(left: list[Record], right: list[Record]) -> tuple[set[int], set[int]]:
    """The places that each column shows: the same ones if that is cheap, so a move has a slope."""
    a, b = ({record.index for record in side} for side in (left, right))
    return (a | b, a | b) if len(a ^ b) <= _MAX_BLANKS else (a, b)


def _column(records: list[Record], axis: set[int]) -> list[Record | int | None]:
    by_index: dict[int, list[Record]] = {}
    for record in records:
        by_index.setdefault(record.index, []).append(record)
    column: list[Record | int | None] = []
    for index in sorted(axis):
        if column and index - 1 not in axis:
            column.append(None)
        column += by_index.get(index) or [index]
    return column


def _middles(column: list[Record | int | None]) -> dict[int, float]:
    return {each.pair: at + 0.5 for at, each in enumerate(column) if isinstance(each, Record)}
