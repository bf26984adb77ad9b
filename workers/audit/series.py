"""Decides, run by run, whether one side of a build needs another."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from workers.audit.recipe import Recipe
from workers.audit.runner import Attempt, RunRequest
from workers.commands.words import under_root
from workers.model.conditions import Conditions
from workers.model.results import Run, RunStatus

MAX_STOPS_IN_A_ROW = 2
"""How often in a row a limit may stop a run."""
MAX_RUNS_TO_CAPTURE = 16
"""Runs that may be added to get hold of two outputs, once it is known that they exist."""


@dataclass
class Series:
    recipe: Recipe
    alternate: Conditions
    """The conditions of every second run."""
    runs: int
    up_to: int = 0
    witnessed: bool = False
    """Another job has shown that it differs."""
    needs_files: bool = False
    """Its outputs are wanted, so one run is made even if earlier runs are enough."""
    watch: bool = True
    attempts: list[Attempt] = field(default_factory=list)
    """Those that count. The ones from an earlier audit have no files."""
    stopped: list[Attempt] = field(default_factory=list)
    known: frozenset[str | None] = frozenset()
    """The digests of the earlier audit's runs."""
    explained: bool = False
    """The earlier audit has shown how those differ."""
    _watched: dict[Conditions, Attempt] = field(default_factory=dict)

    def complete(self) -> Generator[RunRequest, Attempt, None]:
        """Asks for runs until there are enough."""
        added = stops = 0
        while stops < MAX_STOPS_IN_A_ROW:
            if len(self.attempts) >= self.runs and not self._unsettled():
                if added == MAX_RUNS_TO_CAPTURE or not self._lacks_files():
                    return
                added += 1
            conditions = self.alternate if len(self.attempts) % 2 else Conditions()
            # Two runs within one second would agree on the time, and so hide that it is used.
            not_before = self.attempts[0].next_second if self.attempts else 0
            watch = conditions in self._yet_to_watch()
            attempt = yield RunRequest(self.recipe, conditions, not_before=not_before, watch=watch)
            if attempt.run.status is RunStatus.STOPPED:
                self.stopped.append(attempt)
                stops += 1
            else:
                self.attempts.append(attempt)
                self._watched |= {conditions: attempt} if watch else {}
                stops = 0

    def resume(self, runs: Iterable[Run]) -> None:
        """Counts those of an earlier audit's runs that are of this side."""
        own = (run for run in runs if run.side == self.recipe.side)
        self.attempts = [Attempt(run) for run in own if run.status is not RunStatus.STOPPED]
        self.known = frozenset(attempt.run.digest for attempt in self.attempts)

    def watched_runs(self) -> Generator[RunRequest, Attempt, list[Attempt]]:
        """Gives the runs that tell what it reads. One that is made only for that does not count."""
        for conditions in self._yet_to_watch() if self.attempts else ():
            attempt = yield RunRequest(self.recipe, conditions, watch=True)
            stopped = attempt.run.status is RunStatus.STOPPED
            self._watched[conditions] = replace(attempt, reads=None) if stopped else attempt
        return [*self._watched.values()]

    @property
    def has_new_output(self) -> bool:
        return any(attempt.run.digest not in self.known for attempt in self.attempts)

    @property
    def differs(self) -> bool:
        """A failed run has no digest, and so differs from one that compiled."""
        return self.witnessed or len({attempt.run.digest for attempt in self.attempts}) > 1

    @property
    def digests(self) -> list[str]:
        return [attempt.run.digest for attempt in self.attempts if attempt.run.digest]

    @property
    def with_files(self) -> dict[str | None, Attempt]:
        """For each output whose files we have, a run that gave it."""
        return {attempt.run.digest: attempt for attempt in self.attempts if attempt.files}

    def _yet_to_watch(self) -> list[Conditions]:
        """One watched run speaks for the others only if they agree, and nothing else steers them.

        A variation may lead a compiler to other files, and a script may act on anything.
        """
        if not self.watch or (self.known and not self.has_new_output):
            return []
        if any(attempt.reads is None for attempt in self._watched.values()):
            return []
        varied = self.alternate.variations or self.alternate.same_process
        both = varied or self.differs or self.recipe.sees_system
        wanted = [Conditions(), self.alternate] if both else [Conditions()]
        return [conditions for conditions in wanted if conditions not in self._watched]

    def _unsettled(self) -> bool:
        return len(self.attempts) < self.up_to and bool(self.digests) and not self.differs

    def _lacks_files(self) -> bool:
        all_compiled = len(self.digests) == len(self.attempts)
        is_news = self.differs and (self.has_new_output or not self.explained)
        return all_compiled and len(self.with_files) < (2 if is_news else self.needs_files)


MAX_LISTED = 100


def not_compared(sides: Sequence[Series]) -> list[str]:
    """Lists the files that runs wrote and that were left out, however many."""
    attempts = (attempt for series in sides for attempt in series.attempts)
    return [*{path: None for attempt in attempts for path in attempt.left_out}]


def omissions(sides: Sequence[Series]) -> Iterator[str]:
    """Yields a sentence for each thing that was left out. Some come more than once."""
    for series in sides:
        yield from _of_options(series)
        yield from (why for attempt in series.attempts for why in attempt.left_out.values())
        yield from _of_optional_outputs(series)
    if len(not_compared(sides)) > MAX_LISTED:
        yield f"Only the first {MAX_LISTED} of the files that were not compared are listed."


def _of_options(series: Series) -> Iterator[str]:
    for step, toolchain in zip(series.recipe.steps, series.recipe.toolchains, strict=True):
        if step.dropped:
            options = ", ".join(sorted(step.dropped))
            yield f"Options that only write a depfile or a log were dropped: {options}."
        if toolchain.library:
            given = {argument.option for argument in step.family.read(step.words[1:])}
            if ignored := ", ".join(sorted(given & {*toolchain.library.ignored_options})):
                yield f"Options on which only the executable acts were dropped: {ignored}."


def _of_optional_outputs(series: Series) -> Iterator[str]:
    recipe = series.recipe
    if sample := next((attempt for attempt in series.attempts if attempt.files), None):
        written = {*sample.left_out, *(output.path for output in sample.run.outputs)}
        for output in (o for step in recipe.steps if not step.asides for o in step.outputs):
            if output.optional and under_root(output.path, recipe.directory) not in written:
                yield f"The compiler wrote no `{output.role}` output, as it need not."
