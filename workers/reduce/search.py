"""Holds the best candidate so far, and looks among others for the next."""

import math
import threading
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from functools import partial
from itertools import islice

from workers.diagnosis.repeats import disagreement
from workers.reduce.candidate import CandidateBuild
from workers.reduce.languages.edits import Cuts
from workers.reduce.oracle import CandidatePool, Observation, Oracle
from workers.stop import StoppedError

QUICK, THOROUGH = 0.05, 0.002
"""Chances of passing over a candidate that shows the problem as often as the best one does."""
MAX_RUNS = 200
OFTEN = 0.3
"""The share of pairs of runs that should still differ, unless the original has under twice it."""
_BEST_RATE = 0.8
"""The highest rate that is assumed, since a smaller input tends to show a fault less often."""
_LATE_RUN = 4
_RATE_SMOOTHING = 0.8
_SMALLEST_GROUP = 3


class Search:
    def __init__(
        self,
        pool: CandidatePool,
        oracle: Oracle,
        original: CandidateBuild,
        rate: float,
        on_progress: Callable[["Search"], None],
    ) -> None:
        self.pool, self.oracle = pool, oracle
        self.miss = QUICK
        self.floor = min(OFTEN, rate / 2)
        """A candidate that is found to differ less often than this is passed over."""
        self.tried = 0
        self._history = [original]
        self._rate = rate
        self._wary = False
        self._agreeing_runs: dict[str, float] = {}
        self._on_progress = on_progress

    @property
    def best(self) -> CandidateBuild:
        return self._history[-1]

    @property
    def runs(self) -> int:
        """How many runs must agree before a candidate is passed over."""
        agreeing = math.log(self.miss) / math.log(1 - min(self._rate, _BEST_RATE))
        return min(1 + math.ceil(agreeing), MAX_RUNS)

    def shrink(
        self, find: Callable[[CandidateBuild], Cuts[CandidateBuild]], *, smaller: bool = True
    ) -> None:
        """Tries cuts in groups that halve, and finds them anew after each that is taken."""
        cuts = find(self.best)
        size = cuts.count if cuts.grouped else 1
        while cuts.count:
            starts = range(0, cuts.count, size)
            while starts:
                groups = (range(start, min(start + size, cuts.count)) for start in starts)
                taken = self.take_first(map(cuts.make, groups), smaller=smaller)
                if taken is None:
                    break
                cuts = find(self.best)
                starts = range(starts[taken], cuts.count, size)
            if size == 1:
                return
            size = (min(size, cuts.count) + 1) // 2
            size = size if size >= _SMALLEST_GROUP else 1

    def take_first(
        self, candidates: Iterable[CandidateBuild], *, smaller: bool = True
    ) -> int | None:
        """Makes the first that shows the problem the best, and gives its place among them.

        Later ones are tried meanwhile, on the guess that the earlier ones will fail.
        """
        abandoned, runs = threading.Event(), self.runs
        waiting = (
            (place, candidate)
            for place, candidate in enumerate(candidates)
            if self._is_worth_trying(candidate, runs, smaller)
        )
        started: deque[tuple[int, CandidateBuild, Future[Observation]]] = deque()
        try:
            while True:
                room = self._room([future for _, _, future in started])
                for place, candidate in islice(waiting, room):
                    started.append((place, candidate, self._start(candidate, runs, abandoned)))
                if not started:
                    return None
                running = [future for _, _, future in started if not future.done()]
                if started[0][2] in running:
                    wait(running, return_when=FIRST_COMPLETED)
                    continue
                place, candidate, future = started.popleft()
                if self._take(candidate, future.result(), runs):
                    return place
        finally:
            abandoned.set()

    def is_hopeless(self, candidate: CandidateBuild) -> bool:
        """Says whether it was rejected for a reason that more runs would not change."""
        return self._agreeing_runs.get(candidate.digest) == math.inf

    def settle(self) -> None:
        """Measures the best, and returns to an earlier candidate if it differs too seldom."""
        steps_back = 1
        while not (rate := self._measure(self.best)) and len(self._history) > 1:
            for _ in range(min(steps_back, len(self._history) - 1)):
                self._agreeing_runs[self._history.pop().digest] = math.inf
            steps_back *= 2
            self._wary = True
        self._rate = rate or self._rate

    def _room(self, started: Sequence[Future[Observation]]) -> int:
        """Says how many more candidates to start, so that no thread is left without work.

        While the first needs many runs, later ones that have failed give up their places. Nothing
        is likely to be needed beyond one that has shown the problem.
        """
        ended = [future.result() for future in started if future.done()]
        is_held_up = started and not started[0].done() and not any(e.shown_at for e in ended)
        return max(2 * self.pool.size - 1 - len(started) + (len(ended) if is_held_up else 0), 0)

    def _measure(self, candidate: CandidateBuild) -> float:
        """Gives how often it differs, or 0 if two tries both find that too seldom."""
        runs = self._confirming_runs()
        observe = partial(self.oracle.observe, candidate=candidate, most=2 * runs, more=runs)
        for _ in range(2):
            seen = self.pool.submit(observe).result()
            if seen.shown_at and (rate := disagreement(seen.digests)) >= self.floor:
                return rate
        return 0

    def _confirming_runs(self) -> int:
        return min(max(8, math.ceil(2 / self._rate)), MAX_RUNS)

    def _is_worth_trying(self, candidate: CandidateBuild, runs: int, smaller: bool) -> bool:
        if self.pool.experiment.alarm.is_set():
            raise StoppedError
        if candidate == self.best or self._agreeing_runs.get(candidate.digest, 0) >= runs:
            return False
        return not smaller or candidate.size < self.best.size

    def _start(
        self, candidate: CandidateBuild, runs: int, abandoned: threading.Event
    ) -> Future[Observation]:
        earlier = int(self._agreeing_runs.get(candidate.digest, 1))
        # A difference that is slow to show may be a rare one, and is measured before it counts.
        late = math.ceil(max(_LATE_RUN, 2 / self._rate))
        observe = partial(
            self.oracle.observe,
            candidate=candidate,
            most=max(runs - earlier + 1, 2),
            more=self._confirming_runs() if self.floor else 0,
            more_from=0 if self._wary or earlier > 1 else late,
            abandoned=abandoned,
        )
        return self.pool.submit(observe)

    def _take(self, candidate: CandidateBuild, seen: Observation, runs: int) -> bool:
        self.tried += 1
        measured = len(seen.digests) > seen.shown_at > 0
        rare = measured and disagreement(seen.digests) < self.floor
        if taken := bool(seen.shown_at) and not rare:
            self._history.append(candidate)
            # The mean wait for a difference is what is averaged, as the rate is its inverse.
            self._rate = 1 / (
                _RATE_SMOOTHING / self._rate + (1 - _RATE_SMOOTHING) * (seen.shown_at - 1)
            )
        else:
            self._agreeing_runs[candidate.digest] = math.inf if seen.hopeless or rare else runs
        self._on_progress(self)
        return taken
