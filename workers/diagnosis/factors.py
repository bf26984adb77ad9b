"""Finds which factors a build's output depends on, and heap seeds that repeat each output.

Whatever is varied also shifts the heap. So the heap is varied first, with all else pinned, and
another factor is blamed only for a kind of difference that shows in every one of `WITH_FACTOR`
runs with it and in none of `WITHOUT_FACTOR` runs without it, each on a heap of its own. However
often a heap fault shows, independent runs do that less than 3 times in a million.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby, islice

from bitcode.comparison import Comparison, Finding, Impact, Kind
from workers.diagnosis.experiment import Experiment, Trial, TrialPair, layouts
from workers.model.conditions import Conditions, Factor, Variation
from workers.model.request import AuditOptions

WITHOUT_FACTOR = 16
WITH_FACTOR = 6
MAX_HEAPS = 64
"""How many heaps are tried. A fault that shows in one run of ten is missed once in 850 times."""

_PINNED = Conditions(pinned_clock=True)
# Which of these a heap fault shows, and in which records, is chance.
_SHUFFLES = (Kind.PERMUTED, Kind.RENUMBERED)


class FactorSearch:
    """Its attributes hold what is known so far, should time run out."""

    def __init__(self, experiment: Experiment, options: AuditOptions) -> None:
        self.blamed: list[Factor] = []
        self.cleared: list[Factor] = []
        self.notes: list[str] = []
        self.pair: TrialPair | None = None
        self._experiment, self._options = experiment, options
        self._heaps = layouts(_PINNED)
        self._baseline: list[Trial] = []
        self._signs: dict[str | None, set[str]] = {}

    def run(self) -> None:
        candidates = list(self._candidates())
        self._sample_until_it_differs(WITHOUT_FACTOR)
        for factor in candidates:
            (self.blamed if self._is_to_blame(factor) else self.cleared).append(factor)
        if not self.pair:
            self._sample_until_it_differs(MAX_HEAPS)
        if not self.pair:
            self.notes.append(
                f"The difference did not come back in {MAX_HEAPS} runs on this machine: it is "
                "rare, needs several factors at once, or lies between machines."
            )
        elif len(self.blamed) > 1 and Factor.HEAP not in self.blamed:
            together = self._experiment.run(_varied(_PINNED, *self.blamed))
            if together.digest != self.pair.a.digest:
                self.pair = TrialPair(self.pair.a, together)

    def _candidates(self) -> Iterator[Factor]:
        """What the job varied, and the clock, which moves by itself."""
        for variation in Variation:
            if variation not in self._options.vary and variation is not Variation.TIME:
                continue
            factor = Factor(variation.value)
            if reason := self._experiment.context.executor.obstacle(variation):
                self.notes.append(f"The effect of {factor.label} was not tried: {reason}.")
            else:
                yield factor
        if self._options.same_process and any(
            t.library for t in self._experiment.recipe.toolchains
        ):
            yield Factor.PROCESS

    def _sample_until_it_differs(self, most: int) -> None:
        while Factor.HEAP not in self.blamed and len(self._baseline) < most:
            self._sample()

    def _sample(self) -> None:
        self._baseline.append(self._experiment.run(next(self._heaps)))
        first = self._baseline[0]
        other = next((trial for trial in self._baseline if trial.digest != first.digest), None)
        if other and Factor.HEAP not in self.blamed:
            self.pair = TrialPair(first, other)
            if self._cannot_be_the_clock():
                self.blamed.insert(0, Factor.HEAP)

    def _cannot_be_the_clock(self) -> bool:
        """Where it cannot be stopped, it is ruled out by an output that goes and comes back."""
        if not self._experiment.context.executor.obstacle(Variation.TIME):
            return True
        spells = [digest for digest, _ in groupby(trial.digest for trial in self._baseline)]
        return len(spells) > len(set(spells))

    def _is_to_blame(self, factor: Factor) -> bool:
        trials = map(self._experiment.run, layouts(_varied(_PINNED, factor)))
        first = next(trials)
        if not self._novel(first):
            return False
        while len(self._baseline) < WITHOUT_FACTOR:
            self._sample()
        signs = self._novel(first)
        for trial in islice(trials, WITH_FACTOR - 1 if signs else 0):
            if not (signs := signs & self._novel(trial)):
                break
        if signs and not self.pair:
            self.pair = TrialPair(self._baseline[0], first)
        return bool(signs)

    def _novel(self, trial: Trial) -> set[str]:
        """The kinds of difference that it shows, and that no heap has shown."""
        if any(trial.digest == other.digest for other in self._baseline):
            return set()
        signs = set(self._signs_of(trial))
        for other in self._baseline:
            if signs and other.digest != self._baseline[0].digest:
                signs -= self._signs_of(other)
        return signs

    def _signs_of(self, trial: Trial) -> set[str]:
        if trial.digest not in self._signs:
            self._signs[trial.digest] = signs(self._experiment.compare(self._baseline[0], trial))
        return self._signs[trial.digest]


def signs(comparison: Comparison) -> set[str]:
    """The kinds of difference in a comparison, leaving out those that follow from others."""
    causes = [finding for finding in comparison.findings if finding.kind is not Kind.DERIVED]
    weighty = [finding for finding in causes if finding.impact is not Impact.ENCODING]
    return set(map(_sign, weighty or causes or comparison.findings))


def _sign(finding: Finding) -> str:
    kind = "shuffled" if finding.kind in _SHUFFLES else f"{finding.kind} {finding.record}"
    return f"{finding.output} {finding.part} {kind}"


def _varied(base: Conditions, *factors: Factor) -> Conditions:
    variations = frozenset(Variation(f.value) for f in factors if f is not Factor.PROCESS)
    return replace(base, variations=variations, same_process=Factor.PROCESS in factors)


MAX_SEEDS = 64
REPEATS = 5
"""How often each seed must repeat its output. Chance alone passes that once in 1,000 times."""


def find_seeds(experiment: Experiment, base: Conditions) -> TrialPair | None:
    first = experiment.run(replace(base, seed=1))
    others = (experiment.run(replace(base, seed=seed)) for seed in range(2, MAX_SEEDS + 1))
    return next((TrialPair(first, other) for other in others if other.digest != first.digest), None)


def repeats(experiment: Experiment, pair: TrialPair) -> bool:
    return all(
        experiment.run(trial.conditions).digest == trial.digest
        for _ in range(REPEATS)
        for trial in pair
    )
