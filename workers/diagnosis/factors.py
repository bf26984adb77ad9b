"""Finds which factors a build's output depends on, and heap seeds that repeat each output.

Whatever is varied also shifts the heap. So the heap is varied first, with all else pinned, and
another factor is blamed only for a kind of difference that shows in every one of `WITH_FACTOR`
runs with it and in none of `WITHOUT_FACTOR` runs without it, each on a heap of its own. However
often a heap fault shows, independent runs do that less than 3 times in a million.
"""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby, islice

from bitcode.comparison import Clue, Comparison, Finding, Impact, Kind
from workers.diagnosis.repeats import Experiment, ExperimentError, Trial, TrialPair, layouts
from workers.executors.executor import next_tick, wait_until
from workers.model.conditions import DEFAULT_VARIATIONS, Conditions, Factor, Variation
from workers.model.notes import Note, NoteKind
from workers.model.request import AuditOptions

WITHOUT_FACTOR = 16
WITH_FACTOR = 6
MAX_HEAPS = 64
"""How many heaps are tried. A fault that shows in one run of ten is missed once in 850 times."""

_PINNED = Conditions(pinned_clock=True, pinned_files=True)
_SECONDS_FOR_TWO_TICKS = 2.2
_RUNS_TO_FOLLOW_THE_CLOCK = 12
# A heap fault shows either of these kinds, in any records, so they all count as one sign.
_SHUFFLES = (Kind.PERMUTED, Kind.RENUMBERED)


Suspect = Variation | None
"""Something that can be varied. None is a second compile in the same process."""


class FactorSearch:
    """Its attributes always hold what is known so far, since time may run out at any run."""

    def __init__(
        self, experiment: Experiment, options: AuditOptions, base: Conditions = _PINNED
    ) -> None:
        self.suspects: list[Suspect] = []
        """What was seen to change the output."""
        self.unpinned: Factor | None = None
        """What the runs differ by although nothing is varied, if they do."""
        self.notes: list[Note] = []
        self.pair: TrialPair | None = None
        self.has_cleared_all = False
        self._experiment, self._options, self._base = experiment, options, base
        self._heaps = layouts(base)
        self._baseline: list[Trial] = []
        self._signs: dict[str | None, set[str]] = {}

    @property
    def blamed(self) -> list[Factor]:
        factors = (each.factor if each else Factor.PROCESS for each in self.suspects)
        return [*dict.fromkeys(filter(None, (self.unpinned, *factors)))]

    @property
    def is_steady(self) -> bool:
        """Tells whether all the runs with nothing varied have agreed."""
        return len({trial.digest for trial in self._baseline}) == 1

    def run(self) -> None:
        candidates = list(self._candidates(DEFAULT_VARIATIONS.union(self._options.vary)))
        self._sample_until_it_differs(WITHOUT_FACTOR)
        # Most faults are the heap's, and then one trial of all the rest together clears them.
        if self.is_steady or self._is_to_blame(*candidates):
            self.suspects += (each for each in candidates if self._is_to_blame(each))
        self.has_cleared_all = not self.suspects
        if not self.pair and not self._baseline[0].digest:
            raise ExperimentError(f"It fails in every run here: {self._baseline[0].attempt.reason}")
        if not self.pair:
            self._try_a_running_clock()
        if not self.pair:
            self._sample_until_it_differs(MAX_HEAPS)
        if not self.pair:
            self.notes.append(Note(kind=NoteKind.DID_NOT_RECUR, numbers=(MAX_HEAPS,)))
        elif len(self.suspects) > 1 and self.is_steady:
            together = self._experiment.run(_varied(self._base, *self.suspects))
            if together.digest != self.pair.a.digest:
                self.pair = TrialPair(self.pair.a, together)

    def run_briefly(self) -> None:
        """Replaces `run` if the repeats agree with each other, but not with the recorded run."""
        self._sample()
        # A recorded build is repeated at its own path, but all else may set it apart.
        candidates = self._candidates(frozenset(Variation) - {Variation.PATH})
        self.suspects += (each for each in candidates if self._is_to_blame(each))
        if not self.pair:
            self.notes.append(Note(kind=NoteKind.ONLY_RECORDED_RUN_DIFFERS))

    def rule_out_heap(self) -> None:
        """Finds what else the runs differ by, once they are known to differ on one heap."""
        if self._follows_the_clock():
            self.unpinned = Factor.TIME
            return
        self.unpinned = Factor.RANDOM
        if not self._search_behind_random_numbers():
            self.notes.append(Note(kind=NoteKind.DIFFERS_WHEN_PINNED))

    def try_random_numbers(self) -> None:
        """Tells random numbers from the heap, on a machine that cannot pin the heap.

        Only a frequent fault is tested, since a rare one would seem cured by luck.
        """
        while len(self._baseline) < WITHOUT_FACTOR:
            self._sample()
        commonest = max(Counter(trial.digest for trial in self._baseline).values())
        if commonest <= 0.6 * len(self._baseline) and self._search_behind_random_numbers():
            self.unpinned = Factor.RANDOM

    def _search_behind_random_numbers(self) -> bool:
        """Says whether pinned random numbers make it steady, and then finds what they hid."""
        base = replace(self._base, pinned_random=True)
        behind = FactorSearch(self._experiment, self._options, base)
        behind._sample_until_it_differs(WITHOUT_FACTOR)
        if behind.is_steady:
            candidates = behind._candidates(DEFAULT_VARIATIONS.union(self._options.vary))
            self.suspects = [each for each in candidates if behind._is_to_blame(each)]
        return behind.is_steady

    def _try_a_running_clock(self) -> None:
        """Finds a leak of durations or fractions of a second, which a stopped clock hides."""
        first, trials = self._baseline[0], list[Trial]()
        wait_until(next_tick(2))  # All runs so far may have dated their files in one second.
        for conditions in islice(layouts(replace(self._base, pinned_clock=False)), WITH_FACTOR):
            trials.append(self._experiment.run(conditions))
            if trials[-1].digest == first.digest:
                return
        self._baseline += trials
        self.pair, self.unpinned = TrialPair(first, trials[0]), Factor.TIME

    def _follows_the_clock(self) -> bool:
        """Tells whether the output follows the real clock, by which the kernel dates new files."""
        trials: list[Trial] = []
        end = time.monotonic() + _SECONDS_FOR_TWO_TICKS
        while len(trials) < _RUNS_TO_FOLLOW_THE_CLOCK or time.monotonic() < end:
            trials.append(self._experiment.run(replace(self._base, seed=1)))
            count = len({trial.digest for trial in trials})
            if _comes_back(trials) or count == len(trials) == _RUNS_TO_FOLLOW_THE_CLOCK // 2:
                return False
        return count > 1

    def _candidates(self, variations: frozenset[Variation]) -> Iterator[Suspect]:
        for variation in (each for each in Variation if each in variations):
            reason = self._experiment.context.executor.obstacle(variation)
            if reason and variation in self._options.vary:
                self.notes.append(
                    Note(kind=NoteKind.FACTOR_NOT_TRIED, subject=variation.factor, reason=reason)
                )
            # Where the clock cannot be moved, the local date still can.
            if not reason or variation is Variation.TIME:
                yield variation
        if self._options.same_process and any(
            t.library for t in self._experiment.recipe.toolchains
        ):
            yield None

    def _sample_until_it_differs(self, most: int) -> None:
        while not self.unpinned and len(self._baseline) < most:
            self._sample()

    def _sample(self) -> None:
        self._baseline.append(self._experiment.run(next(self._heaps)))
        first = self._baseline[0]
        other = next((trial for trial in self._baseline if trial.digest != first.digest), None)
        if other and not self.unpinned:
            self.pair = TrialPair(first, other)
            self.unpinned = self._first_guess(self._experiment.compare(first, other))

    def _first_guess(self, comparison: Comparison) -> Factor | None:
        """Blames the heap, unless the difference holds a date or an inode number."""
        clues = [finding.clues for finding in _weighty(comparison)]
        if any(Clue.INODE in each for each in clues):  # Each sandbox has its own device numbers.
            return Factor.INODE
        if clues and all(Clue.DATE in each for each in clues):
            return Factor.TIME
        # Where the clock cannot be stopped, it is ruled out by an output that goes and comes back.
        is_stopped = not self._experiment.context.executor.obstacle(Variation.TIME)
        return Factor.HEAP if is_stopped or _comes_back(self._baseline) else None

    def _is_to_blame(self, *suspects: Suspect) -> bool:
        trials = map(self._experiment.run, layouts(_varied(self._base, *suspects)))
        first = next(trials)
        if not self._novel(first):
            return False
        while len(self._baseline) < WITHOUT_FACTOR:
            self._sample()
        signs = self._novel(first)
        for trial in islice(trials, WITH_FACTOR - 1 if signs else 0):
            if not (signs := signs & self._novel(trial)):
                break
        if signs:  # What is not pinned may have changed meanwhile, as the real clock does.
            self._sample()
            signs &= self._novel(first)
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
    return set(map(_sign, _weighty(comparison)))


def _weighty(comparison: Comparison) -> Sequence[Finding]:
    causes = [finding for finding in comparison.findings if finding.kind is not Kind.DERIVED]
    weighty = [finding for finding in causes if finding.impact is not Impact.ENCODING]
    return weighty or causes or comparison.findings


def _comes_back(trials: Sequence[Trial]) -> bool:
    spells = [digest for digest, _ in groupby(trial.digest for trial in trials)]
    return len(spells) > len(set(spells))


def _sign(finding: Finding) -> str:
    kind = "shuffled" if finding.kind in _SHUFFLES else f"{finding.kind} {finding.record}"
    return f"{finding.output} {finding.part} {kind}"


def _varied(base: Conditions, *suspects: Suspect) -> Conditions:
    variations = frozenset(filter(None, suspects))
    return replace(base, variations=variations, same_process=None in suspects)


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
