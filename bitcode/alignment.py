"""Lines up two sequences, or the named pieces of two files, and tells which items moved."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import compress, count
from operator import lt, ne
from typing import NamedTuple, TypeVar

Pair = tuple[int, int]
"""An index into the first sequence and one into the second."""

_MAX_LEVELS = 8
"""Each level of splitting reads an item once, so this bounds the work per item."""


def align(a: Sequence[Hashable], b: Sequence[Hashable]) -> list[Pair]:
    """Pairs equal items without crossing, in rising order: what a diff leaves unmarked.

    Items that occur once on each side anchor the result, as in a patience diff. It is a common
    subsequence, though not always the longest.
    """
    pairs: list[Pair] = []
    spans = [(range(len(a)), range(len(b)), 0)]
    while spans:
        left, right, level = spans.pop()
        items_a, items_b = a[left.start : left.stop], b[right.start : right.stop]
        head = _equal_run(items_a, items_b)
        pairs += zip(left[:head], right, strict=False)
        left, right = left[head:], right[head:]
        if not left or not right:
            continue
        if tail := _equal_run(items_a[head:][::-1], items_b[head:][::-1]):
            pairs += zip(left[-tail:], right[-tail:], strict=True)
            left, right = left[:-tail], right[:-tail]
        if not left or not right or level == _MAX_LEVELS:
            continue
        items_a, items_b = a[left.start : left.stop], b[right.start : right.stop]
        anchors = in_order(pair_unique(items_a, items_b) or pair_equal(items_a, items_b))
        if anchors:
            pairs += [(left[i], right[j]) for i, j in anchors]
            spans += [
                (left[x.start : x.stop], right[y.start : y.stop], level + 1)
                for x, y in gaps(anchors, len(left), len(right))
                if x and y
            ]
    return sorted(pairs)


def _equal_run(a: Sequence[Hashable], b: Sequence[Hashable]) -> int:
    """How many items agree from the start."""
    return next(compress(count(), map(ne, a, b)), min(len(a), len(b)))


def gaps(pairs: Sequence[Pair], length_a: int, length_b: int) -> Iterator[tuple[range, range]]:
    """The stretches that an alignment leaves out. One of the two ranges may be empty."""
    next_a = next_b = 0
    for i, j in (*pairs, (length_a, length_b)):
        if i > next_a or j > next_b:
            yield range(next_a, i), range(next_b, j)
        next_a, next_b = i + 1, j + 1


def pair_equal(a: Sequence[Hashable], b: Sequence[Hashable]) -> list[Pair]:
    """Pairs each item's nth occurrence in `a` with its nth in `b`, wherever they stand."""
    places: dict[Hashable, list[int]] = {}
    for j in reversed(range(len(b))):
        places.setdefault(b[j], []).append(j)
    return [(i, free.pop()) for i, item in enumerate(a) if (free := places.get(item))]


def pair_unique(a: Sequence[Hashable], b: Sequence[Hashable]) -> list[Pair]:
    """Pairs the items that occur exactly once on each side, wherever they stand."""
    # Hashing the items is the cost, so each is looked up once and then known by its place in `b`.
    places = dict(zip(b, count(), strict=False))
    found = list(map(places.get, a))
    repeated = {j for j, times in Counter(found).items() if times > 1}
    if len(places) < len(b):
        repeated.update(last for j, last in enumerate(map(places.get, b)) if last != j)
    return [(i, j) for i, j in enumerate(found) if j is not None and j not in repeated]


def in_order(pairs: Sequence[Pair]) -> list[Pair]:
    """The most pairs that do not cross. `pairs` rises in its first index."""
    if _is_rising(pairs):
        return list(pairs)
    ends: list[int] = []
    last: list[int] = []
    previous = []
    for position, (_, j) in enumerate(pairs):
        length = bisect_left(ends, j)
        previous.append(last[length - 1] if length else -1)
        ends[length : length + 1] = (j,)
        last[length : length + 1] = (position,)
    kept = []
    position = last[-1] if last else -1
    while position >= 0:
        kept.append(pairs[position])
        position = previous[position]
    return kept[::-1]


def moved(pairs: Sequence[Pair]) -> list[Pair]:
    """The fewest pairs whose moving explains the new order. `pairs` rises in its first index."""
    if _is_rising(pairs):
        return []
    stayed = set(in_order(pairs))
    return [pair for pair in pairs if pair not in stayed]


def _is_rising(pairs: Sequence[Pair]) -> bool:
    seconds = [j for _, j in pairs]
    return all(map(lt, seconds, seconds[1:]))


_Piece = TypeVar("_Piece")


class Pairing(NamedTuple):
    """Which pieces of two files belong together, by position. Only a pair share a label."""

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
    """Pairs symbols, members and the like by each key in turn. The strictest comes first."""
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
    if len(taken := set(names)) == len(names):
        return list(names)
    seen: Counter[str] = Counter()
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
