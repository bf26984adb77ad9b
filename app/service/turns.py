"""Decides whose turn it is by the work that each has had, and not by the number of its batches.

This is weighted fair queueing. A newcomer starts level with whoever was served last, so a small
job goes ahead of a large one's next batch, and no stream of small jobs starves a large one.
"""

from collections.abc import Hashable, Iterable


class Turns:
    def __init__(self) -> None:
        self._level = 0
        self._had: dict[Hashable, int] = {}

    def waiting(self, owners: Iterable[Hashable]) -> None:
        """Notes who has work waiting. Time spent without any earns no credit."""
        ahead = {owner: had for owner, had in self._had.items() if had > self._level}
        self._had = ahead | {owner: self._had.get(owner, self._level) for owner in owners}

    def place(self, owner: Hashable, cost: int) -> int:
        """Gives the place in line of a batch that costs this much. The lowest goes first."""
        return self._had[owner] + cost

    def serve(self, owner: Hashable, cost: int) -> None:
        self._level = max(self._level, self._had[owner])
        self._had[owner] += cost
