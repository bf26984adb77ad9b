"""The forms in which a language offers changes to a text, and which declarations are reachable."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T")

_WORD = re.compile(r"\\.|\.?\d[\w.]*|([^\W\d]\w*)", re.DOTALL)


class Splice(NamedTuple):
    """Puts `text` in the place of the characters from `start` up to `end`."""

    start: int
    end: int
    text: str = ""


Edit = Sequence[Splice]


@dataclass(frozen=True)
class Cuts(Generic[T]):
    """Numbered ways to make something smaller, in the order in which to try them."""

    count: int
    make: Callable[[range], T]
    """Gives what is left once the cuts with these numbers are made."""
    grouped: bool = True
    """Whether to try many at once before each alone."""


Pass = Callable[[str], Cuts[str]]


class Language:
    """Reduces any text line by line. A subclass knows the structure of its language."""

    def tidy(self, text: str) -> str:
        """Drops comments and lays the text out. Passes are given only what this has returned."""
        return text

    def passes(self, current: Callable[[], str], entries: Set[str]) -> Iterator[Pass]:
        """Yields one round of passes, coarse ones first, each of which is run before the next.

        `current` gives the text so far, and `entries` are names that the command may ask for.
        """
        yield lambda text: cuts_of(text, [[line] for line in _found(r".*\n|.+", text)][::-1])

    def names(self, text: str) -> Iterator[Splice]:
        """Finds every word that its author may have chosen, in strings and comments too."""
        return words_in(text)

    def literals(self, text: str) -> Cuts[str]:
        """Offers to empty each string."""
        return cuts_of(text, [])


def words_in(text: str, start: int = 0, end: int | None = None) -> Iterator[Splice]:
    matches = _WORD.finditer(text, start, len(text) if end is None else end)
    return (Splice(*match.span(1), match[1]) for match in matches if match[1])


def cuts_of(text: str, edits: Sequence[Edit], *, grouped: bool = True) -> Cuts[str]:
    def make(chosen: range) -> str:
        return spliced(text, (splice for number in chosen for splice in edits[number]))

    return Cuts(len(edits), make, grouped)


def spliced(text: str, splices: Iterable[Splice]) -> str:
    """Makes the splices. Of two that overlap, only the first or outer one is made."""
    pieces, at = [], 0
    for start, end, new in sorted(splices, key=lambda splice: (splice.start, -splice.end)):
        if start >= at:
            pieces += [text[at:start], new]
            at = end
    joined: list[str] = []
    for piece in filter(None, [*pieces, text[at:]]):
        touches = joined and re.fullmatch(r"\w\w", joined[-1][-1] + piece[0])
        joined.append(f" {piece}" if touches else piece)
    return "".join(joined)


def _found(pattern: str, text: str) -> Iterator[Splice]:
    return (Splice(*match.span()) for match in re.finditer(pattern, text))


def reached(
    uses: Sequence[Set[int]], roots: Iterable[int], known: Set[int] = frozenset()
) -> set[int]:
    """Gives the roots and all that they lead to, without going through what is `known`."""
    found, waiting = set(), list(roots)
    while waiting:
        if (number := waiting.pop()) not in found and number not in known:
            found.add(number)
            waiting += uses[number]
    return found


def roots_of(uses: Sequence[Set[int]], anchors: Iterable[int]) -> list[int]:
    """Gives the other roots that, with `anchors`, lead to everything. The last comes first."""
    covered, roots = reached(uses, anchors), []
    used = {other for number, others in enumerate(uses) for other in others if other != number}
    # What is used and yet not reached from anything unused lies on a cycle.
    for number in sorted(range(len(uses)), key=lambda number: (number in used, -number)):
        if number not in covered:
            roots.append(number)
            covered |= reached(uses, [number], covered)
    return roots
