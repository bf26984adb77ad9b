"""Pairs the named pieces of two files, such as symbols or members, by ever looser keys."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from bitcode.alignment import Pair, pair_equal

_Piece = TypeVar("_Piece")


@dataclass(frozen=True, slots=True)
class Pairing:
    """Pieces are known by their positions. Two have the same label only if they are a pair."""

    pairs: list[Pair]
    only_a: list[int]
    only_b: list[int]
    labels: tuple[list[str], list[str]]


def pair_pieces(
    a: Sequence[_Piece],
    b: Sequence[_Piece],
    name: Callable[[_Piece], str],
    keys: Iterable[Callable[[_Piece], Hashable]],
) -> Pairing:
    """Each key pairs, in order, the pieces that the keys before it left over."""
    partners: dict[int, int] = {}
    only_a, only_b = list(range(len(a))), list(range(len(b)))
    for key in keys:
        if not only_a or not only_b:
            break
        found = pair_equal([key(a[i]) for i in only_a], [key(b[j]) for j in only_b])
        partners |= {only_a[i]: only_b[j] for i, j in found}
        taken = set(partners.values())
        only_a = [i for i in only_a if i not in partners]
        only_b = [j for j in only_b if j not in taken]
    labels = _distinct([*map(name, a), *(name(b[j]) for j in only_b)])
    of_b = {j: labels[i] for i, j in partners.items()} | dict(
        zip(only_b, labels[len(a) :], strict=True)
    )
    both = labels[: len(a)], [of_b[j] for j in range(len(b))]
    return Pairing(sorted(partners.items()), only_a, only_b, both)


def _distinct(names: Sequence[str]) -> list[str]:
    seen: Counter[str] = Counter()
    taken = set(names)
    labels = []
    for name in names:
        label = name
        while seen[name] and label in taken:
            seen[name] += 1
            label = f"{name} ({seen[name]})"
        seen[name] = seen[name] or 1
        taken.add(label)
        labels.append(label)
    return labels
