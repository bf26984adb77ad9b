"""Says whether a candidate still shows the problem, from runs on ever other heaps."""

import threading
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from bitcode.comparison import Comparison, Impact
from workers.audit.problem import fingerprint
from workers.compilers.arguments import CommandError
from workers.compilers.families import resembles
from workers.diagnosis.experiment import ExperimentError, Trial
from workers.diagnosis.sampling import check_compiles
from workers.diagnosis.subject import Sides
from workers.executors.executor import SandboxError
from workers.executors.spool import FileSpool
from workers.model.results import RunStatus
from workers.reduce.candidate import CandidateBuild
from workers.reduce.pool import CandidateRunner

SURVEY_RUNS = 12
MAX_SURVEY_RUNS = 64
_KINDS_COMPARED = 4


class ProblemKey(NamedTuple):
    """What must stay the same. Unrelated faults can share an id, so known ones count too."""

    id: str
    impact: Impact
    known: frozenset[str]

    @classmethod
    def of(cls, comparison: Comparison) -> "ProblemKey":
        known = frozenset(fault.id for fault in resembles(comparison) if not fault.tentative)
        return cls(fingerprint(comparison), comparison.impact, known)


@dataclass
class Observation:
    digests: list[str | None] = field(default_factory=list)
    shown_at: int = 0
    """The number of the run that showed the problem, or 0 if none did."""
    hopeless: bool = False
    """It does not compile, or has another problem, so more runs would not help."""


@dataclass(frozen=True)
class Oracle:
    sides: Sides
    problem: ProblemKey
    companions: frozenset[ProblemKey]
    """What the original also shows now and then, which neither counts nor rejects."""
    may_fail: bool
    """The original compiles only some of the time."""

    def observe(
        self,
        runner: CandidateRunner,
        candidate: CandidateBuild,
        most: int,
        *,
        more: int = 0,
        more_from: int = 0,
        abandoned: threading.Event | None = None,
    ) -> Observation:
        """Stops at the first run that shows the problem, or after `most`.

        If it showed no sooner than run `more_from`, `more` runs follow, to tell how often it does.
        """
        seen = Observation()
        with FileSpool() as spool:
            first: Trial | None = None
            while len(seen.digests) < most and not (abandoned and abandoned.is_set()):
                trial = self._run(runner, candidate, len(seen.digests), spool)
                if trial is None:
                    return Observation(hopeless=True)
                is_new = trial.digest not in seen.digests
                seen.digests.append(trial.digest)
                if first and is_new and not seen.shown_at:
                    problem = ProblemKey.of(runner.compare(first, trial))
                    if problem == self.problem:
                        seen.shown_at = len(seen.digests)
                        most = seen.shown_at + more * (seen.shown_at >= more_from)
                    elif problem not in self.companions:
                        return Observation(hopeless=True)
                first = first or trial
        return seen

    def _run(
        self, runner: CandidateRunner, candidate: CandidateBuild, number: int, spool: FileSpool
    ) -> Trial | None:
        try:
            trial = runner.run(candidate, self.sides[number % 2], spool)
        except (CommandError, SandboxError):
            return None
        stopped = trial.attempt.run.status is RunStatus.STOPPED
        return None if stopped or not (trial.digest or self.may_fail) else trial


def survey(
    runner: CandidateRunner, original: CandidateBuild, sides: Sides, wanted: str | None
) -> tuple[Oracle | None, list[Trial]]:
    """Finds the problem to keep: the `wanted` one, or else the worst and most frequent."""
    trials: list[Trial] = []
    problems: dict[str | None, ProblemKey] = {}
    with FileSpool() as spool:
        while len(trials) < MAX_SURVEY_RUNS:
            trials.append(trial := runner.run(original, sides[len(trials) % 2], spool))
            if trial.attempt.run.status is RunStatus.STOPPED:
                raise ExperimentError(trial.attempt.reason)
            check_compiles(trials, "from the files that its command and compiler name")
            found = any(wanted in (None, problem.id) for problem in problems.values())
            is_new = trial.digest != trials[0].digest and trial.digest not in problems
            if is_new and (len(problems) < _KINDS_COMPARED or not found):
                problems[trial.digest] = ProblemKey.of(runner.compare(trials[0], trial))
            if found and len(trials) >= SURVEY_RUNS:
                break
    counts = Counter(problems[trial.digest] for trial in trials if trial.digest in problems)
    if not counts:
        return None, trials
    chosen = max(counts, key=lambda key: (key.id == wanted, key.impact.rank, counts[key]))
    may_fail = not all(trial.digest for trial in trials)
    return Oracle(sides, chosen, frozenset(counts) - {chosen}, may_fail), trials
