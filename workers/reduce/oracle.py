"""Compiles candidates on several threads, and says whether each still shows the problem."""

import threading
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from queue import SimpleQueue
from typing import Any, NamedTuple, Self, TypeVar

from bitcode.comparison import Comparison, Impact
from workers.audit.context import read_recipe
from workers.audit.parser import Parser
from workers.audit.problem import fingerprint
from workers.audit.runner import OpenSandbox, Runner
from workers.compilers.arguments import CommandError
from workers.compilers.known_faults import resembles
from workers.diagnosis.repeats import Experiment, ExperimentError, Sides, Trial, check_compiles
from workers.executors.executor import RunRequest, SandboxError
from workers.executors.spool import FileSpool
from workers.model.conditions import Conditions
from workers.model.results import RunStatus
from workers.reduce.candidate import CandidateBuild

RUNS_PER_SANDBOX = 64
"""A sandbox is replaced after this many, since a library compiler keeps its addresses in one."""

T = TypeVar("T")


class CandidateRunner:
    """Makes one thread's runs in sandboxes that it keeps. Each run is sent its own files."""

    def __init__(self, pool: "CandidatePool", parser: Parser) -> None:
        self._pool, self._experiment = pool, replace(pool.experiment, parser=parser)
        self._open: dict[tuple[Conditions, str], OpenSandbox] = {}
        self.runs = 0

    def run(self, candidate: CandidateBuild, conditions: Conditions, spool: FileSpool) -> Trial:
        """Raises CommandError if its command is not one that can be run."""
        context = replace(self._experiment.context, tree=candidate.digest)
        context = context.with_options(
            context.options.model_copy(update={"root_at": candidate.root})
        )
        recipe = read_recipe(candidate.build(), context)
        runner, key = Runner(context, spool, self._pool.seconds), (conditions, candidate.root)
        if not (held := self._open.get(key)):
            # The first recipe has every toolchain and system folder that a later one needs.
            widest = replace(self._experiment.recipe, root=recipe.root)
            held = self._open[key] = runner.open(RunRequest(widest, conditions))
        self.runs += 1
        try:
            attempt = runner.run_in(held, RunRequest(recipe, conditions, files=candidate.files))
        except BaseException:
            self._open.pop(key).close()
            raise
        if held.runs >= self._pool.runs_per_sandbox:
            self._open.pop(key).close()
        return Trial(conditions, attempt)

    def compare(self, a: Trial, b: Trial) -> Comparison:
        return self._experiment.compare(a, b)

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].close()


class CandidatePool:
    """Runs candidates of the experiment's build, whose own sources must be an empty folder."""

    def __init__(self, experiment: Experiment) -> None:
        self.experiment = experiment
        self.seconds: float = experiment.timeout
        self.runs_per_sandbox = RUNS_PER_SANDBOX
        self.size = experiment.context.parallel
        self._jobs: SimpleQueue[tuple[Future[Any], Callable[[CandidateRunner], Any]] | None]
        self._jobs = SimpleQueue()
        self._runners: list[CandidateRunner] = []
        self._threads = [threading.Thread(target=self._serve) for _ in range(self.size)]

    def __enter__(self) -> Self:
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.experiment.alarm.set()
        for _thread in self._threads:
            self._jobs.put(None)
        for thread in self._threads:
            thread.join()

    @property
    def runs(self) -> int:
        return sum(runner.runs for runner in self._runners)

    def submit(self, work: Callable[[CandidateRunner], T]) -> Future[T]:
        future: Future[T] = Future()
        self._jobs.put((future, work))
        return future

    def _serve(self) -> None:
        with Parser(self.experiment.alarm) as parser, ExitStack() as stack:
            self._runners.append(runner := CandidateRunner(self, parser))
            stack.callback(runner.close)
            while job := self._jobs.get():
                future, work = job
                if future.set_running_or_notify_cancel():
                    try:
                        future.set_result(work(runner))
                    except Exception as error:
                        future.set_exception(error)


SURVEY_RUNS = 12
MAX_SURVEY_RUNS = 64
_KINDS_COMPARED = 4


class ProblemKey(NamedTuple):
    """Identifies the problem to keep. Unrelated faults can share an id, so known ones count too."""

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
    """The test that a candidate must pass: two of its runs differ as the original's do."""

    sides: Sides
    problem: ProblemKey
    companions: frozenset[ProblemKey]
    """Other problems that the original sometimes shows. They neither pass nor fail a candidate."""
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
