"""Marks words in records: those in which two forms differ, or the user's names."""

import re
from collections.abc import Sequence
from itertools import groupby

from bitcode.alignment import align
from bitcode.wording import clipped

MAX_RECORD_CHARACTERS = 4000
_MAX_NAMES = 50

Piece = tuple[str, bool]
"""Some text, and whether it is marked."""

# A number stays whole, so that `1.5` against `1.25` reads as one changed value.
_WORD = re.compile(r"\d[\w.]*(?:(?<=[eE])[+-]\d+)?|\w+|\s+|.")


def marked(a: str | None, b: str | None) -> tuple[list[Piece], list[Piece]]:
    """A record that only one side has is not marked: there is nothing to tell it from."""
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
