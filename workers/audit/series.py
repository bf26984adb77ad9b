"""Decides, run by run, whether one side of a build needs another."""

import time
from collections.abc import Collection, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from workers.audit.runner import Attempt
from workers.commands.words import under_root
from workers.executors.executor import Recipe, RunRequest
from workers.model.conditions import DEFAULT_VARIATIONS, Conditions, Variation
from workers.model.notes import Note, NoteKind
from workers.model.results import Run, RunStatus
from workers.model.roles import PRECOMPILED_HEADER

MAX_STOPS_IN_A_ROW = 2
"""How often in a row a limit, or a signal from outside, may stop a run."""
MAX_RUNS_TO_CAPTURE = 16
"""Runs that may be added to get hold of two outputs, once it is known that they exist."""
MAX_LISTED = 100


@dataclass
class Series:
    """The runs of one side of a build, of which every second is under other conditions."""

    recipe: Recipe
    alternate: Conditions
    """The conditions of every second run."""
    runs: int
    up_to: int = 0
    witnessed: bool = False
    """Another job has shown that it differs."""
    needs_files: bool = False
    """Its outputs are wanted, so one run is made even if earlier runs are enough."""
    named: Collection[Variation] = ()
    """The variations that the user asked for."""
    after_recorded: bool = False
    """The user's own run came first, and is not among `attempts`."""
    uses: Collection[str] | None = None
    """The sources that it is known to use. A watched run finds them if they are not given."""
    attempts: list[Attempt] = field(default_factory=list)
    """Those that count. The ones from an earlier audit have no files."""
    stopped: list[Attempt] = field(default_factory=list)
    known: frozenset[str | None] = frozenset()
    """The digests of the earlier audit's runs."""
    explained: bool = False
    """The earlier audit has shown how those differ."""
    dated_headers: list[str] = field(default_factory=list)
    """The precompiled headers that were found to differ only by the dates of their sources."""
    _headers_tried: bool = False
    _watched: dict[Conditions, Attempt] = field(default_factory=dict)

    def complete(self) -> Generator[RunRequest, Attempt, None]:
        """Asks for runs until there are enough."""
        added = 0
        while True:
            if len(self.attempts) >= self.runs and not self._unsettled():
                if added == MAX_RUNS_TO_CAPTURE or not self._lacks_files():
                    return
                added += 1
            is_second = (len(self.attempts) + self.after_recorded) % 2
            attempt = yield from self._run(self.alternate if is_second else Conditions())
            if attempt is None:
                return
            self.attempts.append(attempt)
            yield from self._excuse_header_dates()

    def resume(self, runs: Iterable[Run]) -> None:
        """Counts those of an earlier audit's runs that are of this side."""
        own = (run for run in runs if run.side == self.recipe.side)
        self.attempts = [Attempt(run) for run in own if run.status is not RunStatus.STOPPED]
        self.known = frozenset(attempt.run.digest for attempt in self.attempts)

    def watched_runs(self) -> Generator[RunRequest, Attempt, list[Attempt]]:
        """Gives the runs that tell what it reads. One that is made only for that does not count."""
        for conditions in self._yet_to_watch() if self.attempts else ():
            attempt = yield self._request(conditions, watch=True)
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

    def _run(self, conditions: Conditions) -> Generator[RunRequest, Attempt, Attempt | None]:
        """Gives a run that ended by itself, or None if too many in a row were stopped."""
        # Two runs within one second would agree on the time, if libfaketime does not reach them.
        not_before = self.attempts[0].next_second if self.attempts else 0
        counts = conditions in self._yet_to_watch()
        watch = counts or self.uses is None
        request = self._request(conditions, watch=watch)._replace(not_before=not_before)
        for _ in range(MAX_STOPS_IN_A_ROW):
            attempt = yield request
            if attempt.run.status is not RunStatus.STOPPED:
                if counts:
                    self._watched[conditions] = attempt
                if watch:
                    self.uses = {*(self.uses or ()), *(attempt.sources_used or ())}
                return attempt
            self.stopped.append(attempt)
        return None

    def _request(self, conditions: Conditions, *, watch: bool) -> RunRequest:
        named = (path for step in self.recipe.step_files for path in step.inputs)
        uses = sorted({*named, *(name for name in self.uses or () if name[0] != "/")})
        return RunRequest(self.recipe, conditions, watch=watch, uses=uses, asked_at=time.time())

    def _excuse_header_dates(self) -> Generator[RunRequest, Attempt, None]:
        """Stops varying the dates of files, if they change nothing but precompiled headers.

        Such a header never ships, and what is compiled with it has been seen to agree.
        """
        dated = [a for a in self.attempts if Variation.FILE_DATES in a.conditions.variations]
        others = [a for a in self.attempts if Variation.FILE_DATES not in a.conditions.variations]
        if self._headers_tried or len(dated) != 1 or len({a.run.digest for a in others}) != 1:
            return
        if not (headers := self._differing_headers(others[0], dated[0])):
            return
        self._headers_tried = True
        variations = self.alternate.variations - {Variation.FILE_DATES}
        undated = replace(self.alternate, variations=variations)
        attempt = yield from self._run(undated)
        if attempt and attempt.run.digest == others[0].run.digest:
            self.attempts[self.attempts.index(dated[0])] = attempt
            if watched := self._watched.pop(self.alternate, None):
                self._watched[undated] = watched
            self.alternate, self.dated_headers = undated, headers

    def _differing_headers(self, plain: Attempt, dated: Attempt) -> list[str]:
        """Gives the outputs in which two runs differ, if all are headers that may be excused."""
        before = {output.label: output.digest for output in plain.run.outputs}
        changed = [o for o in dated.run.outputs if before.get(o.label) != o.digest]
        if not changed or before.keys() != dated.files.keys():
            return []
        starts = (next(dated.files[output.label].pieces(), b"")[:4] for output in changed)
        # If no later step uses the header, a user who varies the time is asking about the header.
        is_asked_about = changed[-1].step == len(self.recipe.steps) and any(
            variation in self.named for variation in (Variation.TIME, Variation.FILE_DATES)
        )
        excused = not is_asked_about and all(start == PRECOMPILED_HEADER for start in starts)
        return [output.path for output in changed] if excused else []

    def _yet_to_watch(self) -> list[Conditions]:
        """One watched run speaks for the others only if they agree, and nothing else steers them.

        A variation may lead a compiler to other files, and a script may act on anything.
        """
        if self.known and not self.has_new_output:
            return []
        if any(attempt.reads is None for attempt in self._watched.values()):
            return []
        varied = self.alternate.variations - DEFAULT_VARIATIONS or self.alternate.same_process
        is_script = any(toolchain.may_run_anything() for toolchain in self.recipe.toolchains)
        wanted = (
            [self.alternate, Conditions()]
            if self.after_recorded
            else [Conditions(), self.alternate]
        )
        if not (varied or self.differs or (is_script and not self.after_recorded)):
            del wanted[1]
        return [conditions for conditions in wanted if conditions not in self._watched]

    def _unsettled(self) -> bool:
        return len(self.attempts) < self.up_to and bool(self.digests) and not self.differs

    def _lacks_files(self) -> bool:
        all_compiled = len(self.digests) == len(self.attempts)
        is_news = self.differs and (self.has_new_output or not self.explained)
        return all_compiled and len(self.with_files) < (2 if is_news else self.needs_files)


def not_compared(sides: Sequence[Series]) -> list[str]:
    """Lists the files that runs wrote and that were left out, however many."""
    attempts = (attempt for series in sides for attempt in series.attempts)
    return [*{path: None for attempt in attempts for path in attempt.left_out}]


def run_notes(sides: Sequence[Series]) -> Iterator[Note]:
    """Yields a note for each thing that was left out or not varied. Some come more than once."""
    for series in sides:
        yield from _of_options(series)
        for attempt in series.attempts:
            yield from attempt.left_out.values()
            for variation, reason in attempt.not_varied.items():
                yield Note(kind=NoteKind.VARIATION_NOT_APPLIED, subject=variation, reason=reason)
        yield from _of_optional_outputs(series)
        yield from (
            Note(kind=NoteKind.HEADER_DATE_IGNORED, subject=p) for p in series.dated_headers
        )
    if len(not_compared(sides)) > MAX_LISTED:
        yield Note(kind=NoteKind.LIST_CUT, numbers=(MAX_LISTED,))


def _of_options(series: Series) -> Iterator[Note]:
    for step, toolchain in zip(series.recipe.steps, series.recipe.toolchains, strict=True):
        if step.dropped:
            yield Note(kind=NoteKind.OPTIONS_DROPPED, subject=", ".join(sorted(step.dropped)))
        if toolchain.library:
            given = {argument.option for argument in step.family.read(step.words[1:])}
            if ignored := ", ".join(sorted(given & {*toolchain.library.ignored_options})):
                yield Note(kind=NoteKind.EXECUTABLE_OPTIONS_DROPPED, subject=ignored)


def _of_optional_outputs(series: Series) -> Iterator[Note]:
    recipe = series.recipe
    if sample := next((attempt for attempt in series.attempts if attempt.files), None):
        written = {*sample.left_out, *(output.path for output in sample.run.outputs)}
        for output in (o for step in recipe.steps if not step.asides for o in step.outputs):
            if output.optional and under_root(output.path, recipe.directory) not in written:
                yield Note(kind=NoteKind.OPTIONAL_OUTPUT_ABSENT, subject=output.role)
