"""Repeats a build in fresh sandboxes, and says how often it differs and how many runs tell."""

import math
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Self

from workers.diagnosis.experiment import Experiment, ExperimentError, Trial
from workers.diagnosis.subject import Sides
from workers.executors.spool import FileSpool

MISS = 0.001
"""The chance that a faulty build is called clean must be below this."""
FAILURES = 4
"""So many runs must all fail before a build is taken not to compile."""
_Z = 1.645
"""The normal quantile of a one-sided bound that holds 95 times in 100."""


class Sampler:
    """Makes runs on all cores, each in a sandbox of its own, with the two sides taking turns."""

    def __init__(self, experiment: Experiment, sides: Sides) -> None:
        self.experiment, self._sides = experiment, sides
        self.trials: list[Trial] = []
        self._spools: list[FileSpool] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for spool in self._spools:
            spool.close()

    @property
    def digests(self) -> list[str | None]:
        return [trial.digest for trial in self.trials]

    @property
    def differs(self) -> bool:
        return len(set(self.digests)) > 1

    def extend(self, total: int, *, until_it_differs: bool = False) -> list[Trial]:
        """Goes on to so many runs in all, and gives them."""
        while len(self.trials) < total and not (until_it_differs and self.differs):
            count = min(self.experiment.context.parallel, total - len(self.trials))
            self._spools += (FileSpool() for _ in range(count - len(self._spools)))
            with ThreadPoolExecutor(count) as pool:
                self.trials += list(pool.map(self._run, range(count)))
        return self.trials

    def _run(self, lane: int) -> Trial:
        conditions = self._sides[(len(self.trials) + lane) % 2]
        return replace(self.experiment, spool=self._spools[lane]).run(conditions)


def check_compiles(trials: Sequence[Trial], how: str = "") -> None:
    """Raises ExperimentError, with the compiler's words, once enough runs have all failed."""
    if len(trials) >= FAILURES and not any(trial.digest for trial in trials):
        attempt, fails = trials[0].attempt, f"the build does not compile {how}".strip()
        raise ExperimentError(f"{fails}: {attempt.reason}\n{attempt.run.log[:2000]}".strip())


def disagreement(digests: Sequence[str | None]) -> float:
    """Gives the share of all pairs of these runs that differ."""
    agreeing = sum(math.comb(count, 2) for count in Counter(digests).values())
    return 1 - agreeing / math.comb(len(digests), 2) if len(digests) > 1 else 0


def runs_to_clear(digests: Sequence[str | None]) -> int:
    """Gives how many runs of a build that varies like these all agree less often than MISS.

    If its commonest output has the chance p, n runs agree with a chance of at most p ** (n - 1).
    The share that was seen may be too low by luck, so Wilson's upper bound stands for p.
    """
    runs = len(digests)
    share, pull = max(Counter(digests).values()) / runs, _Z**2 / runs
    spread = math.sqrt(pull * (share * (1 - share) + pull / 4))
    commonest = (share + pull / 2 + spread) / (1 + pull)
    return 2 + math.floor(math.log(MISS) / math.log(commonest))
