"""Counts the user's own recorded run of a command as its first, and holds the repeats to it."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

from bitcode.wording import listed
from workers.audit.context import JobContext
from workers.audit.difference import RunDifference, unknown_difference, worst_difference
from workers.audit.identity import machine_digest
from workers.audit.parser import Parser
from workers.audit.runner import Attempt
from workers.audit.series import Series
from workers.commands.words import is_ignored, under_root
from workers.executors.executor import Recipe
from workers.executors.spool import SpooledFile
from workers.model.conditions import Conditions
from workers.model.notes import Note, NoteKind
from workers.model.reads import ReadKind, is_set_by_sandbox
from workers.model.request import Build
from workers.model.results import BuildResult, Output, Run, RunStatus
from workers.model.roles import Role


class RecordedCheck:
    """One build's comparison with its recorded run."""

    def __init__(self, build: Build, recipe: Recipe, context: JobContext) -> None:
        assert build.recorded
        self._recorded, self._written_at = build.recorded, build.written_at
        self._recipe, self._context = recipe, context

    def obstacle(self) -> Note | None:
        """Says why the recorded run is not a run of what we are about to repeat."""
        if path := self._context.tree_index.first_changed(self._recorded.reads):
            return Note(kind=NoteKind.RECORDED_INPUT_CHANGED, subject=path)
        if self._recorded.toolchain != self._recipe.toolchain_digest:
            name = self._recipe.toolchains[0].name
            return Note(kind=NoteKind.RECORDED_TOOLCHAIN_DIFFERS, subject=name)
        return None

    def agrees_with(self, run: Run) -> bool:
        return run.status is RunStatus.OK and not self._differing(run)

    def covers(self, run: Run) -> bool:
        """Tells whether the recording holds a digest for all that this run left."""
        return all(output.path in self._recorded.writes for output in run.final_outputs())

    def contradicts(self, earlier: BuildResult) -> bool:
        """Tells whether an earlier pass had other outputs, beyond headers known to hold dates."""
        dated = {n.subject for n in earlier.note_facts if n.kind is NoteKind.HEADER_DATE_IGNORED}
        return earlier.verdict.is_clean and not dated.issuperset(self._differing(earlier.runs[0]))

    def excuse(self, series: Series, watched: Sequence[Attempt]) -> Note | None:
        """Finds a way in which the repeats were given other inputs than the recorded run."""
        recipe, reads = self._recipe, self._recorded.reads
        if {*self._differing(series.attempts[0].run)} <= {*series.dated_headers}:
            return Note(kind=NoteKind.HEADER_DATE_IGNORED, subject=series.dated_headers[0])
        seen_at = self._context.executor.root(Conditions(), recipe.key, recipe.root)
        if self._written_at and seen_at != self._written_at:
            reason = recipe.root_obstacle or f"It was recorded at {self._written_at}."
            return Note(kind=NoteKind.ROOT_MOVED, reason=reason)
        for attempt in watched:
            absent = {read.partition(":")[2] for read in attempt.absent}
            found = (read.partition(":") for read in attempt.reads or ())
            opened = {path for kind, _, path in found if kind == ReadKind.OPEN} - absent
            for path in sorted(opened | absent):
                if path[0] != "/":
                    is_source = path in self._context.tree_index.files
                    is_other = is_source and path not in reads and path not in self._recorded.writes
                elif path in reads and not is_set_by_sandbox(path):
                    is_other = path in absent or machine_digest(path) != reads[path]
                else:
                    is_other = False
                if is_other:
                    return Note(kind=NoteKind.RECORDED_INPUT_CHANGED, subject=path)
        return None

    def as_run(self, repeat: Run) -> Run:
        """Describes the recorded run with the names and roles that this repeat's files have."""
        writes = self._recorded.writes
        last = {output.label for output in repeat.final_outputs() if output.path in writes}
        outputs = [
            o.model_copy(update={"digest": writes[o.path]}) if o.label in last else o
            for o in repeat.outputs
        ]
        outputs += (
            Output(role=Role.OTHER, path=path, digest=writes[path], size=0, label=path)
            for path in sorted(self._expected - {output.path for output in outputs})
        )
        return Run.of_recording(self._recorded, outputs)

    def explain(self, repeat: Attempt, parser: Parser) -> tuple[Run, RunDifference]:
        """Compares the repeat with the files that the recorded run left, if they still exist."""
        run, differing = self.as_run(repeat.run), self._differing(repeat.run)
        with ExitStack() as stack:
            files = dict(repeat.files)
            for output in (o for o in run.final_outputs() if o.path in differing):
                if not (repeat.files and (file := self._on_disk(output, stack))):
                    summary = (
                        f"the recorded run left other bytes in {listed(differing)}, "
                        "which are no longer there to be compared"
                    )
                    return run, unknown_difference("RUN", summary, 1, 2)
                files[output.label], output.size = file, file.size
            runs = {1: Attempt(run, files), 2: repeat}
            return run, worst_difference(runs, parser, self._context.artifacts)

    def _differing(self, run: Run) -> list[str]:
        ours, writes = {o.path: o.digest for o in run.final_outputs()}, self._recorded.writes
        compared = self._expected | (ours.keys() & writes.keys())
        return sorted(path for path in compared if ours.get(path) != writes[path])

    @cached_property
    def _expected(self) -> set[str]:
        """Gives the recorded files that a repeat must leave too: all but depfiles and the like."""
        recipe = self._recipe
        ignored = [*self._context.ignore_outputs, *(p for s in recipe.steps for p in s.asides)]
        measured = [
            under_root(p, recipe.directory) or p for s in recipe.steps for p in s.measurements
        ]
        return {
            path
            for path in self._recorded.writes
            if path[0] != "/"
            and not any(is_ignored(path, pattern) for pattern in ignored)
            and not any(fnmatchcase(path, pattern) for pattern in measured)
        }

    def _on_disk(self, output: Output, stack: ExitStack) -> SpooledFile | None:
        for place in self._places(output.path):
            with suppress(OSError):
                file = SpooledFile.of(stack.enter_context(place.open("rb")))
                if file.digest == output.digest:
                    return file
        return None

    def _places(self, path: str) -> Iterator[Path]:
        context = self._context
        if name := under_root(path, "."):
            folders = filter(None, (context.sources, context.shipped, context.user_root))
            yield from (folder / name for folder in folders if (folder / name).is_file())
