"""Marks the words in which two forms of a record differ."""

import re
from itertools import groupby

from bitcode.alignment import align
from bitcode.wording import clipped

LONGEST_RECORD = 4000

Piece = tuple[str, bool]
"""Some text, and whether the other side lacks it."""

# A number stays whole, so that `1.5` against `1.25` reads as one changed value.
_WORD = re.compile(r"\d[\w.]*(?:(?<=[eE])[+-]\d+)?|\w+|\s+|.")


def marked(a: str | None, b: str | None) -> tuple[list[Piece], list[Piece]]:
    """A record that only one side has is not marked: there is nothing to tell it from."""
    left, right = (_WORD.findall(clipped(text or "", LONGEST_RECORD)) for text in (a, b))
    if a is None or b is None:
        return [("".join(left), False)], [("".join(right), False)]
    pairs = align(left, right)
    return _pieces(left, {i for i, _ in pairs}), _pieces(right, {j for _, j in pairs})


def _pieces(words: list[str], kept: set[int]) -> list[Piece]:
    runs = groupby(range(len(words)), key=lambda i: i not in kept)
    return [("".join(words[i] for i in places), differs) for differs, places in runs]
