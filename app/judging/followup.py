"""Decides which builds get more runs, and which get a diagnosis."""

from collections.abc import Iterable, Sequence

from app.judging.report import Summary
from app.spec.document import JobOptions
from workers.model.results import Verdict

DIAGNOSED_PER_PROBLEM = 2
MAX_DIAGNOSED = 12


def is_suspect(summary: Summary, toolchains: Iterable[str]) -> bool:
    return any(name in summary.suspects for name in toolchains)


def more_runs(options: JobOptions, runs_so_far: Sequence[int]) -> list[int]:
    """How many runs in all each reproducible build of a suspect toolchain should get.

    The job's cap is dealt out a run at a time, since a build's third run catches more than
    another build's eighth.
    """
    totals = list(runs_so_far)
    left = options.extra_runs
    for level in range(options.runs, options.suspect_runs):
        for index, total in enumerate(totals):
            if left and total <= level:
                totals[index] += 1
                left -= 1
    return totals


def to_diagnose(summary: Summary, options: JobOptions) -> list[int]:
    """The numbers of a few builds of each unwaived problem, every problem's first build first."""
    if not options.diagnosis_seconds:
        return []
    numbers = [
        problem.examples[turn].number
        for turn in range(DIAGNOSED_PER_PROBLEM)
        for problem in summary.problems
        if problem.verdict is Verdict.NONDETERMINISTIC and turn < problem.count - problem.waived
    ]
    return numbers[:MAX_DIAGNOSED]
