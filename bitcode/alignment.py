"""Lines up two sequences and tells which items moved, in near-linear time."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence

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
        while left and right and a[left[0]] == b[right[0]]:
            pairs.append((left[0], right[0]))
            left, right = left[1:], right[1:]
        while left and right and a[left[-1]] == b[right[-1]]:
            pairs.append((left[-1], right[-1]))
            left, right = left[:-1], right[:-1]
        if not left or not right or level == _MAX_LEVELS:
            continue
        items_a, items_b = [a[i] for i in left], [b[j] for j in right]
        anchors = in_order(pair_unique(items_a, items_b) or pair_equal(items_a, items_b))
        if anchors:
            pairs += [(left[i], right[j]) for i, j in anchors]
            spans += [
                (left[x.start : x.stop], right[y.start : y.stop], level + 1)
                for x, y in gaps(anchors, len(left), len(right))
            ]
    return sorted(pairs)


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
    counts_a, counts_b = Counter(a), Counter(b)
    places = {item: j for j, item in enumerate(b) if counts_b[item] == 1}
    return [(i, places[item]) for i, item in enumerate(a) if item in places and counts_a[item] == 1]


def in_order(pairs: Sequence[Pair]) -> list[Pair]:
    """The most pairs that do not cross. `pairs` rises in its first index."""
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
    stayed = set(in_order(pairs))
    return [pair for pair in pairs if pair not in stayed]
