"""Reachability among a file's declarations, which are given by number with those that each uses."""

from collections.abc import Iterable, Sequence, Set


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
