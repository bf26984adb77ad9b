"""Repeats one build under chosen conditions, each run in a new sandbox, until time is up."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from bitcode.comparison import Comparison
from workers.audit.difference import worst_difference
from workers.audit.parser import Parser, unexplained
from workers.audit.recipe import JobContext, Recipe, read_recipe
from workers.audit.runner import Attempt, Runner, RunRequest
from workers.audit.series import MAX_STOPS_IN_A_ROW
from workers.errors import TroubleError
from workers.executors.spool import FileSpool
from workers.model.conditions import Conditions
from workers.model.request import Build
from workers.model.results import RunStatus
from workers.stop import Stop


class ExperimentError(TroubleError):
    """Something could not be tried, which says nothing about the build."""


class Trial(NamedTuple):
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
        """The number of the first step that did."""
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
    """Ever other heaps. ASLR moves the whole heap; seeds change the order of things within it."""
    base = replace(base, seed=None, other_allocator=False)
    for seed in count(1, 2):
        yield base
        yield replace(base, other_allocator=True)
        yield replace(base, seed=seed)
        yield replace(base, seed=seed + 1)
