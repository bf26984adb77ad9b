"""Takes a build that differs from itself to a folder with the smallest input that still does."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from bitcode.wording import counted
from workers.diagnosis.bundle import ReportWriter
from workers.diagnosis.factors import MAX_HEAPS, FactorSearch
from workers.diagnosis.repeats import (
    Experiment,
    ExperimentError,
    Sampler,
    Sides,
    Subject,
    check_compiles,
    check_sides,
    disagreement,
    open_experiment,
    sides_for,
)
from workers.executors.spool import FileSpool
from workers.model.diagnosis import REDUCTION_SECONDS, Reduction
from workers.reduce.candidate import CandidateBuild, as_sources
from workers.reduce.commands import shrink_command
from workers.reduce.obfuscation import obfuscate
from workers.reduce.oracle import CandidatePool, CandidateRunner, survey
from workers.reduce.result import conclude
from workers.reduce.search import THOROUGH, Search
from workers.reduce.sources import expand_macros, inline_includes, shrink_sources
from workers.stop import Stop, StoppedError, StopSignal

_TIMEOUT_FACTOR = 10
"""A candidate may take this many times as long as the original, and at least this many seconds."""
_MIN_GAIN_RATIO = 0.9
"""A round that removes no line, and leaves more than this share of the tokens, gained little."""


class NothingToReduceError(ExperimentError):
    def __init__(self, runs: int) -> None:
        super().__init__(
            f"the build gave the same output in {runs} runs, so there is nothing to reduce. "
            "If it differs only when something is varied, name that with --vary"
        )


@dataclass(frozen=True)
class ReductionOptions:
    seconds: float = REDUCTION_SECONDS
    """For the search. Checking and writing the result come after it."""
    obfuscate: bool = False
    problem: str | None = None
    """The one to keep, if the build shows several."""
    enough: StopSignal | None = None
    """Ends the search early, and the best so far is written. It must follow the context's stop."""
    programs: Mapping[str, str] = field(default_factory=dict)
    """What the manifest is to call toolchains that are not known by their names."""
    on_progress: Callable[[str, str], None] = lambda stage, detail: None


def reduce(
    subject: Subject, folder: Path, options: ReductionOptions, write_report: ReportWriter
) -> Reduction:
    """Shrinks a build that differs from itself, and writes the result to `folder`.

    Raises StoppedError if the context stops, or `enough` is set before the problem shows.
    """
    started, context = time.monotonic(), subject.context
    enough, timeout = options.enough or context.stop, subject.options.timeout
    options.on_progress("Looking for the fault", "")
    # A recorded command is read like any other from here on, since its words are to be edited.
    build = subject.build.model_copy(update={"recorded": None, "written_at": None})
    with open_experiment(build, replace(context, stop=enough), timeout) as experiment:
        sides = subject.sides or _find_sides(experiment, subject)
        check_sides(experiment, sides)
        original = CandidateBuild.of(experiment)
        empty = as_sources({}, experiment.context, experiment.scratch)
        with CandidatePool(replace(experiment, context=empty)) as pool:
            search, alarm = _begin(pool, original, sides, options), experiment.alarm
            alarm.parent = context.stop
            inline_includes(search)
            alarm.parent = Stop(enough, started + options.seconds)
            try:
                _shrink(search)
                finished = True
            except StoppedError:
                finished = False
            alarm.parent = context.stop
            if not finished:
                options.on_progress("Stopping with the best so far", "")
                search.settle()
            kept = []
            if options.obfuscate:
                kept = obfuscate(search)
                subject = _without_idle_patterns(subject, search)
                kept += (f"the pattern {pattern}" for pattern in subject.options.ignore_outputs)
        found = Reduction(
            problem=search.oracle.problem.id,
            finished=finished,
            obfuscated=options.obfuscate,
            kept=kept,
            original_line_count=original.line_count,
            line_count=search.best.line_count,
            candidate_count=search.tried,
            compile_count=pool.runs,
        )
    options.on_progress("Checking the result in fresh runs", "")
    programs = {} if options.obfuscate else options.programs
    found = conclude(found, search.best, search.oracle, subject, folder, programs, write_report)
    return found.model_copy(update={"seconds": round(time.monotonic() - started, 1)})


def _find_sides(experiment: Experiment, subject: Subject) -> Sides:
    """Finds the conditions under which the build differs, such as two settings of the clock."""
    with Sampler(experiment, subject.audit_sides()) as sampler:
        while not any(sampler.digests):
            check_compiles(sampler.extend(len(sampler.trials) + 1))
    factors = FactorSearch(experiment.with_known_sources(), subject.options)
    factors.run()
    if factors.pair is None:
        raise NothingToReduceError(MAX_HEAPS)
    return sides_for(factors.blamed, factors.pair.a.conditions, factors.pair.b.conditions)


def _begin(
    pool: CandidatePool, original: CandidateBuild, sides: Sides, options: ReductionOptions
) -> Search:
    look = partial(survey, original=original, sides=sides, wanted=options.problem)
    oracle, trials = pool.submit(look).result()
    if oracle is None:
        # It may depend on the addresses that runs in one sandbox share.
        pool.runs_per_sandbox = 1
        oracle, trials = pool.submit(look).result()
    if oracle is None:
        raise NothingToReduceError(pool.runs)
    slowest = max(trial.attempt.run.seconds for trial in trials)
    pool.seconds = min(pool.seconds, _TIMEOUT_FACTOR * max(slowest, 1))

    def tell(search: Search) -> None:
        lines, tried = counted(search.best.line_count, "line"), counted(search.tried, "candidate")
        options.on_progress("Reducing", f"{lines}, after {tried}")

    return Search(pool, oracle, original, disagreement([t.digest for t in trials]), tell)


def _without_idle_patterns(subject: Subject, search: Search) -> Subject:
    """Drops the patterns of `ignore_outputs` if they match nothing, since they disclose names."""

    def leaves_files_out(runner: CandidateRunner) -> bool:
        with FileSpool() as spool:
            return bool(runner.run(search.best, search.oracle.sides[0], spool).attempt.left_out)

    if subject.options.ignore_outputs and search.pool.submit(leaves_files_out).result():
        return subject
    return replace(subject, options=subject.options.model_copy(update={"ignore_outputs": ()}))


def _shrink(search: Search) -> None:
    """Makes rounds until one gains little, and then again with more runs for each candidate."""
    while True:
        before = search.best
        shrink_sources(search)
        expand_macros(search)
        shrink_command(search)
        if search.best != before:
            search.settle()
        after = search.best
        if (
            after.line_count >= before.line_count
            and after.size[0] > _MIN_GAIN_RATIO * before.size[0]
        ):
            if search.miss == THOROUGH:
                return
            search.miss = THOROUGH
