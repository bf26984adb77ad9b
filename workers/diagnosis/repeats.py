"""Repeats one build under chosen conditions, each run in a new sandbox, and counts its outputs.

Diagnosis, replay, bisection and reduction all start from here. An `Experiment` makes one run at a
time, and a `Sampler` makes many on all cores. A `Subject` is what the user gave to be looked into.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import count, cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple, Self

from bitcode.comparison import Comparison
from workers.audit.context import JobContext, read_recipe
from workers.audit.difference import worst_difference
from workers.audit.parser import Parser, unexplained
from workers.audit.runner import Attempt, Runner
from workers.audit.series import MAX_STOPS_IN_A_ROW
from workers.errors import TroubleError
from workers.executors.executor import Recipe, RunRequest
from workers.executors.spool import FileSpool
from workers.model.conditions import Conditions, Factor, second_run
from workers.model.request import AuditOptions, Build
from workers.model.results import RunStatus
from workers.stop import Stop
from workers.toolchains.toolchain import Toolchain


class ExperimentError(TroubleError):
    """Something could not be tried, which says nothing about the build."""


class Trial(NamedTuple):
    """One run, with the conditions under which it was made."""

    conditions: Conditions
    attempt: Attempt

    @property
    def digest(self) -> str | None:
        """None if it did not compile, which is an outcome like any other."""
        return self.attempt.run.digest


class TrialPair(NamedTuple):
    """Two runs that ended differently."""

    a: Trial
    b: Trial

    @property
    def step(self) -> int:
        """The number of the first step whose outputs differ."""
        a, b = ({(o.step, o.digest) for o in side.attempt.run.outputs} for side in self)
        if not a or not b:
            return min(side.attempt.step for side in self)
        return min((step for step, _ in a ^ b), default=1)


@dataclass(frozen=True)
class Experiment:
    """Runs one build again and again. Once its alarm is set, its methods raise StoppedError."""

    build: Build
    recipe: Recipe
    context: JobContext
    timeout: int
    alarm: Stop
    scratch: Path
    spool: FileSpool
    parser: Parser
    uses: Sequence[str] | None = None
    """The sources that the build is known to use, if a run has been watched."""

    def run(
        self,
        conditions: Conditions,
        *,
        step: int = 1,
        on_stderr: Callable[[bytes], None] | None = None,
        watch: bool = False,
    ) -> Trial:
        request = RunRequest(self.recipe, conditions, step, on_stderr, watch=watch, uses=self.uses)
        runner = Runner(self.context, self.spool, self.timeout)
        # What has been streamed cannot be taken back, so such a run gets no second try.
        for _ in range(1 if on_stderr else MAX_STOPS_IN_A_ROW):
            [(_, attempt)] = runner.run_all([request])
            if attempt.run.status is not RunStatus.STOPPED:
                return Trial(conditions, attempt)
        raise ExperimentError(attempt.reason)

    def compare(self, a: Trial, b: Trial) -> Comparison:
        if not a.digest or not b.digest:
            return unexplained("STATUS", "it compiles in one run and not in the other")
        return worst_difference(
            {1: a.attempt, 2: b.attempt}, self.parser, self.context.artifacts
        ).comparison

    def with_flags(self, flags: Iterable[str], step: int) -> "Experiment":
        recipe = read_recipe(self.build, self.context, flags=list(flags), step=step)
        return replace(self, recipe=recipe)

    def with_known_sources(self) -> "Experiment":
        """Watches a run, so that later ones need not copy every source to change its date."""
        return replace(self, uses=self.run(Conditions(), watch=True).attempt.sources_used)

    def with_sources(self, sources: Path) -> "Experiment":
        return replace(self, context=replace(self.context, sources=sources, index=None))


@contextmanager
def open_experiment(build: Build, context: JobContext, timeout: int) -> Iterator[Experiment]:
    alarm = Stop(context.stop)
    with TemporaryDirectory(prefix="shaderaudit-") as scratch, FileSpool() as spool:
        private = replace(context, stop=alarm, artifacts=Path(scratch, "artifacts"))
        with Parser(alarm) as parser:
            recipe = read_recipe(build, private)
            yield Experiment(build, recipe, private, timeout, alarm, Path(scratch), spool, parser)


def layouts(base: Conditions) -> Iterator[Conditions]:
    """Yields these conditions without end, each time with another heap layout.

    ASLR moves the whole heap, and a seed changes the order of things within it.
    """
    base = replace(base, seed=None, other_allocator=False)
    for seed in count(1, 2):
        yield base
        yield replace(base, other_allocator=True)
        yield replace(base, seed=seed)
        yield replace(base, seed=seed + 1)


Sides = tuple[Conditions, Conditions]
"""Two sets of conditions, which the runs of a build use in turn."""


@dataclass(frozen=True)
class Subject:
    """A build that is to be replayed, reduced or bisected, from a bundle or from a command."""

    build: Build
    context: JobContext
    options: AuditOptions
    step: int = 1
    """The step whose compiler is suspected."""
    sides: Sides | None = None
    """The conditions under which it differs, if a diagnosis has found them."""

    def audit_sides(self) -> Sides:
        """Gives the conditions of the first and second run of an audit with these options."""
        second = second_run(self.options.vary, same_process=self.options.same_process)
        # What the user named stays, so that `check_sides` refuses if it cannot be applied.
        lacking = self.context.executor.obstacles(second.variations.difference(self.options.vary))
        return Conditions(), replace(second, variations=second.variations.difference(lacking))

    def with_toolchain(self, toolchain: Toolchain) -> "Subject":
        """Puts another compiler in the place of the suspected one."""
        toolchains = {**self.context.toolchains, self.build.steps[self.step - 1][0]: toolchain}
        return replace(self, context=replace(self.context, toolchains=toolchains))


def sides_for(factors: Sequence[Factor], a: Conditions, b: Conditions) -> Sides:
    """Gives sides from two runs that differed. Their seeds fit no other source or compiler."""
    if factors and Factor.HEAP not in factors:
        return replace(a, seed=None), replace(b, seed=None)
    base = Conditions(pinned_clock=Factor.TIME in factors, pinned_files=len(factors) > 1)
    return base, replace(base, other_allocator=True)


def check_sides(experiment: Experiment, sides: Sides) -> None:
    """Raises ExperimentError if this machine cannot apply the sides' conditions.

    Agreement proves nothing if what the output depends on could not be varied.
    """
    for variation in sorted(sides[0].variations | sides[1].variations):
        if reason := experiment.context.executor.obstacle(variation):
            raise ExperimentError(
                f"the runs must vary `{variation}`, which cannot be done: {reason}"
            )
    if sides[1].same_process and not any(t.library for t in experiment.recipe.toolchains):
        raise ExperimentError("compiling twice in one process needs the compiler's library")


MISS = 0.001
"""The chance that a faulty build is called clean must be below this."""
FAILURES = 4
"""This many runs must all fail before we conclude that a build does not compile."""
_Z = 1.645
"""The normal quantile of a one-sided bound that holds 95 times in 100."""


class Sampler:
    """Makes runs on all cores, each in a sandbox of its own, under these conditions in turn."""

    def __init__(self, experiment: Experiment, conditions: Iterable[Conditions]) -> None:
        self.experiment, self._conditions = experiment, cycle(conditions)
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
        """Makes more runs until there are `total`, and gives them all."""
        while len(self.trials) < total and not (until_it_differs and self.differs):
            count = min(self.experiment.context.parallel, total - len(self.trials))
            self._spools += (FileSpool() for _ in range(count - len(self._spools)))
            with ThreadPoolExecutor(count) as pool:
                self.trials += list(
                    pool.map(self._run, islice(self._conditions, count), self._spools)
                )
        return self.trials

    def one_by_one(self, most: int) -> Iterator[Trial]:
        """Yields up to `most` runs to a caller who may stop early.

        It runs ahead by no more than it has yielded, so that stopping early stays cheap.
        """
        for number in range(most):
            if number == len(self.trials):
                self.extend(min(most, number + min(self.experiment.context.parallel, number or 2)))
            yield self.trials[number]

    def _run(self, conditions: Conditions, spool: FileSpool) -> Trial:
        return replace(self.experiment, spool=spool).run(conditions)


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
