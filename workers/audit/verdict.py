"""Takes one build from its assignment to its result, asking for runs as it needs them."""

from collections import Counter
from collections.abc import Generator
from typing import TypeVar

from bitcode.comparison import Impact
from bitcode.inspection import LintFacts
from workers.audit.context import PLATFORM, JobContext, read_recipe
from workers.audit.difference import (
    RunDifference,
    unknown_difference,
    with_earlier,
    with_source_lines,
    worst_difference,
)
from workers.audit.identity import IdentityCalculator, source_digests
from workers.audit.lookups import MissingFilesError, is_stray_folder, missing_reads
from workers.audit.parser import Parser
from workers.audit.problem import fingerprint
from workers.audit.recorded import RecordedCheck
from workers.audit.runner import Attempt
from workers.audit.series import MAX_LISTED, Series, not_compared, run_notes
from workers.audit.shipped import Rebuild, ShippedCheck
from workers.commands.step import Step, explain_failure
from workers.compilers.arguments import CommandError
from workers.compilers.known_faults import resembles
from workers.errors import TroubleError
from workers.executors.executor import Recipe, RunRequest
from workers.model.conditions import Conditions, second_run
from workers.model.evidence import Assignment, Evidence, strongest
from workers.model.notes import Note, NoteKind
from workers.model.reads import is_installed
from workers.model.results import BuildResult, Difference, Variant, Verdict, Witness
from workers.model.roles import Role

RUNS_WHEN_UNEXPLAINED = 4
"""A file of the user's own build that differs from ours may be one output of a flaky build."""

_MAX_MESSAGE_LINES = 30
_DEBUG_OPTIONS = ("-g", "-Z", "/Z", "-fspv-debug", "-C", "-X", "--")
"""How the options begin by which some compiler can be made to write debug info."""

T = TypeVar("T")
_Running = Generator[RunRequest, Attempt, T]
"""Work that yields the runs that it needs, and is sent them."""
BuildAudit = _Running[BuildResult]


class BuildAuditor:
    """Holds what one thread's audits share."""

    def __init__(self, context: JobContext, parser: Parser) -> None:
        self.context, self.parser = context, parser
        self.identities = IdentityCalculator(context)

    def audit(self, assignment: Assignment) -> BuildAudit:
        audit = _Audit(self, assignment)
        result = audit.result
        try:
            result = yield from audit.run()
        except CommandError as error:
            result.verdict, result.message = Verdict.FAILED, str(error)
        except (TroubleError, OSError) as error:
            result.verdict, result.message = Verdict.ERROR, str(error)
            result.missing = error.reads if isinstance(error, MissingFilesError) else []
        if result.verdict is Verdict.ERROR and assignment.earlier and not result.missing:
            # Runs that had to start afresh, and could not, take nothing from what was proved.
            proved = assignment.earlier.model_copy()
            proved.add_notes(Note(kind=NoteKind.EXTRA_RUNS_LOST, reason=result.message))
            return proved
        return result


class _Audit:
    """One build on its way from its runs to a list of differences."""

    def __init__(self, auditor: BuildAuditor, assignment: Assignment) -> None:
        self._auditor, self._assignment, build = auditor, assignment, assignment.build
        self._context, self._parser = auditor.context, auditor.parser
        self._options = auditor.context.options
        self._sides: list[Series] = []
        self._recorded: RecordedCheck | None = None
        """Set for as long as the user's recorded run counts as the first."""
        self.result = BuildResult(
            name=build.name,
            verdict=Verdict.ERROR,
            commands=[list(step) for step in build.steps],
            directory=build.directory,
            env=build.env,
            platform=PLATFORM,
        )
        if build.recorded and self._options.against_shipped:
            self.result.recorded_writes = sorted(build.recorded.writes)

    def run(self) -> BuildAudit:
        assignment, result = self._assignment, self.result
        self._prepare()
        earlier, first = self._earlier(), self._sides[0]
        if isinstance(earlier, Evidence) and earlier.is_enough(
            assignment.build, self._options, assignment.up_to
        ):
            return earlier
        if earlier:
            self._resume(earlier)
        self._count_recorded_run(earlier)
        for series in self._sides:
            yield from self._complete(series)
            if not self._is_reproducible(series):
                break
        shipped = None
        if self._options.against_shipped:
            if not (folder := self._context.shipped):
                raise TroubleError("This job has no shipped files to compare with.")
            rebuild = Rebuild.of(first.recipe, assignment.build, self._context)
            shipped = ShippedCheck(rebuild, folder, self._parser, self._context.artifacts)
            if not first.differs and (sample := _sample(first)) and shipped.is_unexplained(sample):
                first.up_to = max(first.up_to, RUNS_WHEN_UNEXPLAINED)
                yield from self._complete(first)
        found = yield from self._checked(self._auditor.identities.identify(self._sides, earlier))
        result.inputs, result.setup, result.reads = found.inputs, found.setup, found.reads
        if found.unwatched:
            result.add_notes(Note(kind=NoteKind.NOT_WATCHED, reason=found.unwatched))
        if assignment.witness and not first.attempts:
            # No run could be made, so nothing shows that the witness is about other inputs.
            result.inputs, result.reads = assignment.witness.inputs, None
        if self._admit(assignment.witness):
            yield from self._complete(first)
        self._conclude(earlier)
        if shipped:
            shipped.judge(result, _sample(first))
        if self._options.keep_outputs and result.verdict.is_clean:
            self._keep_outputs()
        return result

    def _prepare(self) -> None:
        build, context, result = self._assignment.build, self._context, self.result
        recipes = [read_recipe(build, context)]
        result.commands = recipes[0].commands
        result.root, result.source_files = recipes[0].root, source_digests(recipes[0], context)
        if build.recorded and self._options.against_shipped:
            found = ((path, context.tree_index.digest_at(path)) for path in build.recorded.reads)
            result.source_files |= {path: digest for path, digest in found if digest}
        if recipes[0].root_obstacle:
            result.add_notes(Note(kind=NoteKind.ROOT_MOVED, reason=recipes[0].root_obstacle))
        if build.against and self._options.against_shipped:
            raise CommandError("the shipped files are its side B, so it cannot have `against`")
        if build.against:
            recipes.append(read_recipe(build, context, "b"))
            result.commands_b = recipes[1].commands
        result.toolchains = list(
            dict.fromkeys(t.identity() for recipe in recipes for t in recipe.toolchains)
        )
        runs, up_to, named = self._options.runs, self._assignment.up_to, self._options.vary
        self._sides = [
            Series(recipe, self._alternate(recipe), runs, up_to, named=named) for recipe in recipes
        ]
        self._sides[0].needs_files = self._options.against_shipped or self._options.keep_outputs

    def _earlier(self) -> BuildResult | None:
        """Finds the result whose runs count: this job's own, or else an earlier job's."""
        assignment = self._assignment

        def holds(result: BuildResult) -> bool:
            return self._auditor.identities.holds(result, self._sides)

        if assignment.earlier:
            return assignment.earlier if holds(assignment.earlier) else None
        found = strongest(filter(holds, assignment.evidence), self._options)
        if found and assignment.build.recorded:
            # Only new runs can show why a recorded run differs: evidence has no files to compare.
            check = RecordedCheck(assignment.build, self._sides[0].recipe, self._context)
            if check.contradicts(found) and not (check.obstacle() or found.is_contradicted):
                return None
        return found and found.as_result(assignment.build.name, self._options)

    def _resume(self, earlier: BuildResult) -> None:
        result, first = self.result, self._sides[0]
        result.debug_info, result.lint_facts = earlier.debug_info, earlier.lint_facts
        result.inputs, result.not_reused = earlier.inputs, earlier.not_reused
        result.not_compared = [*earlier.not_compared]
        result.add_notes(*earlier.note_facts)
        for series in self._sides:
            series.resume(run for run in earlier.runs if not run.recorded)
            if earlier.reads and earlier.reads.complete:
                series.uses = earlier.reads.paths
            if earlier.verdict is Verdict.DIFFERENT:  # Each side's files are needed again.
                series.up_to = max(series.up_to, len(series.attempts) + 1)
        if isinstance(earlier, Evidence) and self._options.lint:
            first.needs_files |= earlier.linted_as != result.name
        dated = (note for note in earlier.note_facts if note.kind is NoteKind.HEADER_DATE_IGNORED)
        first.dated_headers = [note.subject for note in dated]
        self._admit(earlier.witness)
        first.explained = earlier.verdict is Verdict.NONDETERMINISTIC and first.differs
        self._admit(self._assignment.witness)

    def _admit(self, witness: Witness | None) -> bool:
        """Counts a witness if it is about this build's identity, and says whether that is news."""
        series = self._sides[0]
        if series.witnessed or not witness or witness.inputs != self.result.inputs:
            return False
        self.result.witness, series.witnessed = witness, True
        return True

    def _count_recorded_run(self, earlier: BuildResult | None) -> None:
        build, series = self._assignment.build, self._sides[0]
        if not build.recorded or build.against:
            return
        if earlier is self._assignment.earlier and earlier and not earlier.has_recorded_run:
            return  # This job has already found a reason not to count it.
        check = RecordedCheck(build, series.recipe, self._context)
        if obstacle := check.obstacle():
            self.result.add_notes(obstacle)
            return
        self._recorded, series.after_recorded, series.uses = check, True, build.recorded.reads
        series.runs, series.up_to = series.runs - 1, series.up_to - 1

    def _complete(self, series: Series) -> _Running[None]:
        """Makes a side's runs. They must stand by themselves unless the recorded run agrees."""
        yield from self._checked(series.complete())
        if not (check := self._recorded):
            return
        runs = [attempt.run for attempt in series.attempts]
        if all(check.agrees_with(r) and check.covers(r) for r in runs) and not series.differs:
            return
        series.runs = self._options.runs
        yield from self._checked(series.complete())
        if self._is_reproducible(series) and not check.agrees_with(series.attempts[0].run):
            watched = yield from self._checked(series.watched_runs())
            if excuse := check.excuse(series, watched):
                self.result.add_notes(excuse)
                self._recorded = None
                return
            series.up_to, series.needs_files = max(series.up_to, RUNS_WHEN_UNEXPLAINED), True
            yield from self._checked(series.complete())
        if not self._is_reproducible(series):
            self._recorded = None

    def _checked(self, work: _Running[T]) -> _Running[T]:
        """Passes the runs on, and ends the audit at one that lacked a file of the user's."""
        try:
            request = next(work)
            while True:
                attempt = yield request
                missing = missing_reads(attempt, request.recipe, self._context.tree_index)
                if missing and self._assignment.build.recorded:
                    missing = [r for r in missing if not is_stray_folder(r, request.recipe)]
                if missing and self._recorded and self._recorded.agrees_with(attempt.run):
                    missing = [r for r in missing if not is_installed(r.partition(":")[2], ())]
                if missing:
                    raise MissingFilesError(missing)
                request = work.send(attempt)
        except StopIteration as end:
            found: T = end.value
            return found

    def _alternate(self, recipe: Recipe) -> Conditions:
        has_library = any(toolchain.library for toolchain in recipe.toolchains)
        if self._options.same_process and not has_library:
            name = recipe.toolchains[0].name
            self.result.add_notes(Note(kind=NoteKind.SAME_PROCESS_NOT_APPLIED, subject=name))
        same_process = self._options.same_process and has_library
        return second_run(self._options.vary, same_process=same_process)

    def _is_reproducible(self, series: Series) -> bool:
        return not series.differs and len(series.digests) >= series.runs

    def _conclude(self, earlier: BuildResult | None) -> None:
        sides, result = self._sides, self.result
        result.runs = [attempt.run for series in sides for attempt in series.attempts]
        self._look_inside()
        left_out = dict.fromkeys([*result.not_compared, *not_compared(sides)])
        result.not_compared = [*left_out][:MAX_LISTED]
        result.add_notes(*run_notes(sides))
        decisive = next((s for s in sides if not self._is_reproducible(s)), None)
        if decisive is None and self._recorded:
            self._compare_with_recorded(self._recorded)
        elif decisive is None and len(sides) == 1:
            result.verdict = Verdict.REPRODUCIBLE
        elif decisive is None:
            self._compare_sides(*sides)
        elif decisive.differs:
            difference = self._explain(
                decisive, 0 if decisive is sides[0] else len(sides[0].attempts)
            )
            if earlier and earlier.comparison and decisive.explained:
                difference = _with_what_was_known(earlier, decisive, difference)
                result.message = result.message or earlier.message
            self._record(difference)
        elif len(decisive.attempts) < decisive.runs:
            result.runs += (attempt.run for attempt in decisive.stopped)
            result.message = decisive.stopped[-1].reason
        else:
            result.verdict = Verdict.FAILED
            result.message = self._why_it_failed(decisive.recipe, decisive.attempts[-1])
        counted = (run for run in result.runs if not decisive or run.side == decisive.recipe.side)
        counts = Counter(run.digest for run in counted if run.digest)
        result.variants = [Variant(digest=digest, count=n) for digest, n in counts.items()]
        if decisive and len(sides) > 1 and result.message:
            result.message = f"Side {decisive.recipe.side.upper()}: {result.message}"
        if result.verdict is not Verdict.ERROR and any(series.stopped for series in sides):
            result.add_notes(Note(kind=NoteKind.RUNS_STOPPED))
        result.runs = [
            run.with_final_marked(self._assignment.build.recorded) for run in result.runs
        ]

    def _look_inside(self) -> None:
        sides, result = self._sides, self.result
        samples = [*map(_sample, sides)]
        steps = [step for series in sides for step in series.recipe.steps]
        result.debug_info |= any(step.family.asks_for_debug_info(step.words) for step in steps)
        if not result.debug_info and not all(map(_writes_no_debug_info, steps)):
            blobs = (blob for sample in samples if sample for blob in sample.files.values())
            result.debug_info = any(map(self._parser.has_debug_info, blobs))
        if self._options.lint and (sample := samples[0]):
            objects, headers = (
                [output for output in sample.run.outputs if output.role is role]
                for role in (Role.OBJECT, Role.HEADER)
            )
            modules = objects or headers
            result.lint_facts = []
            for module in modules:
                name = result.name if len(modules) == 1 else f"{result.name}: {module.path}"
                facts = self._parser.lint_facts(sample.files[module.label], name)
                if facts is None:
                    result.add_notes(Note(kind=NoteKind.NOT_LINTED, subject=name))
                elif facts != LintFacts(name):
                    result.lint_facts.append(facts)

    def _compare_with_recorded(self, check: RecordedCheck) -> None:
        series, result = self._sides[0], self.result
        repeat = _sample(series) or series.attempts[0]
        if check.agrees_with(repeat.run):
            result.runs.insert(0, check.as_run(repeat.run))
            result.verdict = Verdict.REPRODUCIBLE
            return
        run, difference = check.explain(repeat, self._parser)
        result.runs.insert(0, run)
        result.add_notes(Note(kind=NoteKind.RECORDED_RUN_DIFFERS))
        self._record(difference)

    def _compare_sides(self, a: Series, b: Series) -> None:
        # A PDB's automatic name may follow from the arguments, so only contents count here.
        contents = [{o.label: o.digest for o in s.attempts[0].run.outputs} for s in (a, b)]
        if contents[0] == contents[1]:
            self.result.verdict = Verdict.SAME
            return
        runs = _numbered_files(a, 0) | _numbered_files(b, len(a.attempts))
        if len(runs) == 2:
            difference = worst_difference(runs, self._parser, self._context.artifacts)
        else:
            summary = "the sides differ, but a limit stopped the runs that were to show how"
            difference = unknown_difference("RUN", summary, 1, len(a.attempts) + 1)
        self._record(difference, between_sides=True)

    def _explain(self, series: Series, before: int) -> RunDifference:
        """Explains how a side differs from itself. The result lists `before` runs ahead of its."""
        total, digests = len(series.attempts), [attempt.run.digest for attempt in series.attempts]
        other = next((n for n, digest in enumerate(digests, 1) if digest != digests[0]), None)
        pair = (before + 1, before + other) if other else ()
        if None in digests:
            failure = next(a for a in reversed(series.attempts) if not a.run.digest)
            self.result.message = self._why_it_failed(series.recipe, failure)
            if other:
                summary = f"it compiled in only {len(series.digests)} of {total} runs"
                return unknown_difference("STATUS", summary, *pair)
        elif len(series.with_files) > 1:
            runs = _numbered_files(series, before)
            return worst_difference(runs, self._parser, self._context.artifacts)
        if (witness := self.result.witness) and series.witnessed:
            summary = (
                f"job {witness.job} on {witness.host} got another output from the "
                f"same inputs, and {total} runs here did not give two that could be compared"
            )
        else:
            summary = f"an earlier run gave another output, which did not recur in {total} runs"
        return unknown_difference("RUN", summary, *pair)

    def _record(self, difference: RunDifference, *, between_sides: bool = False) -> None:
        context, result = self._context, self.result
        found = with_source_lines(
            difference.comparison, context.sources, result.directory, context.root
        )
        shown = Difference(
            problem=fingerprint(found, against=between_sides),
            comparison=found,
            known=[] if between_sides else [*resembles(found)],
        )
        result.set_differences([shown, *(Difference(problem=p) for p in difference.other_problems)])
        result.add_notes(*difference.notes)
        roles = {output.label: output.role for run in result.runs for output in run.outputs}
        if {roles.get(finding.output) for finding in found.findings} == {Role.PDB}:
            result.add_notes(Note(kind=NoteKind.ONLY_PDB_DIFFERS))

    def _keep_outputs(self) -> None:
        try:
            for attempt in self._sides[0].with_files.values():
                for output in attempt.run.final_outputs():
                    attempt.files[output.label].store(self._context.artifacts)
        except OSError as error:  # The verdict stands without its files.
            reason = error.strerror or ""
            self.result.add_notes(Note(kind=NoteKind.OUTPUTS_NOT_KEPT, reason=reason))

    def _why_it_failed(self, recipe: Recipe, attempt: Attempt) -> str:
        log = attempt.run.log
        hint = explain_failure(
            recipe.steps[attempt.step - 1], log, self._context.sources, recipe.directory
        )
        return "\n".join(filter(None, [attempt.reason, _from_first_error(log), hint]))


def _sample(series: Series) -> Attempt | None:
    """Gives one of its runs whose files are at hand."""
    return next(iter(series.with_files.values()), None)


def _writes_no_debug_info(step: Step) -> bool:
    """Tells whether its words alone show that, which saves starting the parser."""
    family = step.family
    if family.opaque or family.takes_modules or not step.inputs:
        return False
    if any(word.startswith(_DEBUG_OPTIONS) for word in step.words):
        return False
    modules = (".bc", ".ll", ".s", ".S", ".spv")  # These may bring debug info of their own.
    return all(p.endswith(family.source_suffixes) and not p.endswith(modules) for p in step.inputs)


def _with_what_was_known(
    earlier: BuildResult, series: Series, difference: RunDifference
) -> RunDifference:
    """Weighs an earlier job's account of a fault against what more runs gave."""
    assert earlier.comparison
    if len(series.with_files) < 2 and not series.has_new_output:
        return RunDifference(earlier.comparison, other_problems=tuple(earlier.other_problems))
    if len(series.with_files) < 2 or earlier.comparison.impact is Impact.UNKNOWN:
        return difference
    return with_earlier(earlier, difference)


def _numbered_files(series: Series, before: int) -> dict[int, Attempt]:
    """The files of each output, under the number of the first run that gave it."""
    digests = [attempt.run.digest for attempt in series.attempts]
    numbers = {before + digests.index(d) + 1: attempt for d, attempt in series.with_files.items()}
    return dict(sorted(numbers.items()))


def _from_first_error(log: str) -> str:
    """A long log may open with pages of warnings. The run keeps all of it."""
    lines = log.strip().splitlines()
    if len(lines) > _MAX_MESSAGE_LINES:
        # An indented line quotes the source, which may hold any word.
        errors = (n for n, line in enumerate(lines) if "error:" in line and not line[0].isspace())
        first = next(errors, None)
        lines = lines[-_MAX_MESSAGE_LINES if first is None else first :][:_MAX_MESSAGE_LINES]
    return "\n".join(lines)
