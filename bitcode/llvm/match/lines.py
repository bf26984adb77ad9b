"""Keeps line numbers out of matching when the source has moved.

After two lines are inserted, the location of line 10 equals one that the other side has for its
line 8, and matching by content would pair the two.
"""

from functools import cache

from bitcode.llvm.graph import Label, Shape
from bitcode.llvm.match.mapping import NodeMapping


def ignore_shifted_lines(mapping: NodeMapping) -> None:
    ours, theirs = (_positions(side.labels) for side in (mapping.a, mapping.b))
    if ours - theirs and theirs - ours:
        for side in (mapping.a, mapping.b):
            side.labels = [_without_lines(label) for label in side.labels]


def _positions(labels: list[Label]) -> set[Label]:
    """Each record's line, with the field after it, which for most is the column."""
    return {
        (label[0], *label[places[0] : places[0] + 2])
        for label in labels
        if (places := _line_places(label[0]))
    }


def _without_lines(label: Label) -> Label:
    for place in _line_places(label[0]):
        label = (*label[:place], 0, *label[place + 1 :])
    return label


@cache
def _line_places(shape: Shape) -> tuple[int, ...]:
    return tuple(n for n, name in enumerate(shape.literals, 1) if name in ("line", "scopeLine"))
