"""Takes one build from its assignment to its result, asking for runs as it needs them."""

from collections import Counter
from collections.abc import Generator
from functools import partial

from bitcode.comparison import Impact
from bitcode.inspection import LintFacts
from workers.audit.difference import (
    RunDifference,
    numbered,
    with_earlier,
    with_source_lines,
    worst_difference,
)
from workers.audit.identity import IdentityCalculator, keep_outputs, source_digests
from workers.audit.parser import Parser, unexplained
from workers.audit.problem import fingerprint
from workers.audit.recipe import PLATFORM, JobContext, Recipe, read_recipe
from workers.audit.runner import Attempt, RunRequest
from workers.audit.series import MAX_LISTED, Series, not_compared, omissions
from workers.audit.shipped import RUNS_WHEN_UNEXPLAINED, ShippedCheck
from workers.commands.step import explain_failure
from workers.compilers.arguments import CommandError
from workers.compilers.families import resembles
from workers.errors import TroubleError
from workers.model.conditions import Conditions
from workers.model.evidence import Assignment, Evidence, strongest
from workers.model.request import AuditOptions
from workers.model.results import NOT_LINTED, BuildResult, Variant, Verdict, Witness
from workers.model.roles import Role

_MAX_MESSAGE_LINES = 30
_ALSO = "It also shows the problem {}, which needs a waiver of its own."

BuildAudit = Generator[RunRequest, Attempt, BuildResult]


class BuildAuditor:
    """Audits one thread's builds. Each audit yields the runs that it needs, and is sent them."""

    def __init__(self, context: JobContext, options: AuditOptions, parser: Parser) -> None:
        self._context, self._options, self._parser = context, options, parser
        obstacles = {v: context.executor.obstacle(v) for v in sorted(set(options.vary))}
        self._variations = frozenset(v for v, reason in obstacles.items() if not reason)
        self._notes = [
            f"The variation `{variation}` was not applied: {reason}."
            for variation, reason in obstacles.items()
            if reason
        ]
        self._identities = IdentityCalculator(context, self._variations, self._notes)

    def audit(self, assignment: Assignment) -> BuildAudit:
        build = assignment.build
        result = BuildResult(
            name=build.name,
            verdict=Verdict.ERROR,
            commands=[list(step) for step in build.steps],
            directory=build.directory,
            env=build.env,
            platform=PLATFORM,
            notes=list(self._notes),
        )
        try:
            sides = self._prepare(assignment, result)
            earlier = self._earlier(assignment, sides)
            if isinstance(earlier, Evidence) and earlier.is_enough(
                build.name, self._options, assignment.up_to
            ):
                return earlier
            if earlier:
                self._resume(sides, result, earlier)
                _admit(assignment.witness, sides[0], result)
            for series in sides:
                yield from series.complete()
                if not self._is_reproducible(series):
                    break
            shipped = None
            if self._options.against_shipped:
                shipped = ShippedCheck(sides[0], self._context, self._parser)
                if shipped.is_unexplained():
                    sides[0].up_to = max(sides[0].up_to, RUNS_WHEN_UNEXPLAINED)
                    yield from sides[0].complete()
            yield from self._identities.identify(sides, result, earlier)
            if assignment.witness and not sides[0].attempts:  # No run says that it is another's.
                result.inputs, result.reads = assignment.witness.inputs, None
            if _admit(assignment.witness, sides[0], result):
                yield from sides[0].complete()
            self._conclude(sides, result, earlier)
            if shipped:
                shipped.judge(result)
            also = map(_ALSO.format, result.other_problems)
            result.notes = [*dict.fromkeys([*result.notes, *also])]
            if self._options.keep_outputs:
                keep_outputs(sides[0], result, self._context)
        except CommandError as error:
            result.verdict, result.message = Verdict.FAILED, str(error)
        except (TroubleError, OSError) as error:
            result.verdict, result.message = Verdict.ERROR, str(error)
        if result.verdict is Verdict.ERROR and (earlier := assignment.earlier):
            # Runs that had to start afresh, and could not, take nothing from what was proved.
            note = f"More runs could not be made: {result.message}"
            return earlier.model_copy(update={"notes": [*earlier.notes, note]})
        return result

    def _prepare(self, assignment: Assignment, result: BuildResult) -> list[Series]:
        build, context = assignment.build, self._context
        recipes = [read_recipe(build, context)]
        result.commands = recipes[0].commands
        result.root, result.source_files = recipes[0].root, source_digests(recipes[0], context)
        if recipes[0].root_obstacle:
            _note(result, recipes[0].root_obstacle)
        if build.against and self._options.against_shipped:
            raise CommandError("the shipped files are its side B, so it cannot have `against`")
        if build.against:
            recipes.append(read_recipe(build, context, "b"))
            result.commands_b = recipes[1].commands
        result.toolchains = list(
            dict.fromkeys(t.identity() for recipe in recipes for t in recipe.toolchains)
        )
        alternates = [self._alternate(recipe, result) for recipe in recipes]
        sides = [
            Series(recipe, alternate, self._options.runs, assignment.up_to, watch=context.watch)
            for recipe, alternate in zip(recipes, alternates, strict=True)
        ]
        sides[0].needs_files = self._options.against_shipped or self._options.keep_outputs
        return sides

    def _earlier(self, assignment: Assignment, sides: list[Series]) -> BuildResult | None:
        """Finds the result whose runs count: this job's own, or else an earlier job's."""
        holds = partial(self._identities.holds, sides=sides)
        if assignment.earlier:
            return assignment.earlier if holds(assignment.earlier) else None
        found = strongest(filter(holds, assignment.evidence), self._options)
        return found and found.as_result(assignment.build.name, self._options)

    def _resume(self, sides: list[Series], result: BuildResult, earlier: BuildResult) -> None:
        result.debug_info, result.lint_facts = earlier.debug_info, earlier.lint_facts
        result.notes, result.not_compared = [*earlier.notes], [*earlier.not_compared]
        for series in sides:
            series.resume(earlier.runs)
            if earlier.verdict is Verdict.DIFFERENT:  # Each side's files are needed again.
                series.up_to = max(series.up_to, len(series.attempts) + 1)
        if isinstance(earlier, Evidence) and self._options.lint:
            sides[0].needs_files |= earlier.linted_as != result.name
        result.inputs = earlier.inputs
        _admit(earlier.witness, sides[0], result)
        sides[0].explained = earlier.verdict is Verdict.NONDETERMINISTIC and sides[0].differs

    def _alternate(self, recipe: Recipe, result: BuildResult) -> Conditions:
        has_library = any(toolchain.library for toolchain in recipe.toolchains)
        if self._options.same_process and not has_library:
            name = recipe.toolchains[0].name
            _note(result, f"`same_process` was not applied to {name}, which is not a library.")
        return Conditions(
            other_allocator=True,
            variations=self._variations,
            same_process=self._options.same_process and has_library,
        )

    def _is_reproducible(self, series: Series) -> bool:
        return not series.differs and len(series.digests) >= self._options.runs

    def _conclude(
        self, sides: list[Series], result: BuildResult, earlier: BuildResult | None
    ) -> None:
        attempts = [attempt for series in sides for attempt in series.attempts]
        result.runs = [attempt.run for attempt in attempts]
        self._look_inside(sides, result)
        left_out = dict.fromkeys([*result.not_compared, *not_compared(sides)])
        result.not_compared = [*left_out][:MAX_LISTED]
        for note in omissions(sides):
            _note(result, note)
        decisive = next((s for s in sides if not self._is_reproducible(s)), None)
        counts = Counter(
            d for series in ([decisive] if decisive else sides) for d in series.digests
        )
        result.variants = [Variant(digest=digest, count=n) for digest, n in counts.items()]
        if decisive is None and len(sides) == 1:
            result.verdict = Verdict.REPRODUCIBLE
        elif decisive is None:
            self._compare_sides(sides[0], sides[1], result)
        elif decisive.differs:
            before = 0 if decisive is sides[0] else len(sides[0].attempts)
            difference = self._explain(decisive, before, result)
            if earlier and earlier.comparison and decisive.explained:
                difference = _with_what_was_known(earlier, decisive, difference)
                result.message = result.message or earlier.message
            self._record(result, Verdict.NONDETERMINISTIC, difference)
        elif len(decisive.attempts) < self._options.runs:
            result.runs += (attempt.run for attempt in decisive.stopped)
            result.message = decisive.stopped[-1].reason
        else:
            result.verdict = Verdict.FAILED
            result.message = self._why_it_failed(decisive.recipe, decisive.attempts[-1])
        if decisive and len(sides) > 1 and result.message:
            result.message = f"Side {decisive.recipe.side.upper()}: {result.message}"
        if result.verdict is not Verdict.ERROR and any(series.stopped for series in sides):
            _note(result, "Runs that a limit stopped are not counted.")

    def _look_inside(self, sides: list[Series], result: BuildResult) -> None:
        samples = [next(iter(series.with_files.values()), None) for series in sides]
        blobs = (blob for sample in samples if sample for blob in sample.files.values())
        result.debug_info = (
            result.debug_info
            or any(
                s.family.asks_for_debug_info(s.words) for side in sides for s in side.recipe.steps
            )
            or any(map(self._parser.has_debug_info, blobs))
        )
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
                    _note(result, name + NOT_LINTED)
                elif facts != LintFacts(name):
                    result.lint_facts.append(facts)

    def _compare_sides(self, a: Series, b: Series, result: BuildResult) -> None:
        # A PDB's automatic name may follow from the arguments, so only contents count here.
        contents = [{o.label: o.digest for o in s.attempts[0].run.outputs} for s in (a, b)]
        if contents[0] == contents[1]:
            result.verdict = Verdict.SAME
            return
        runs = _numbered_files(a, 0) | _numbered_files(b, len(a.attempts))
        if len(runs) == 2:
            difference = worst_difference(runs, self._parser, self._context)
        else:
            summary = "the sides differ, but a limit stopped the runs that were to show how"
            difference = _unknown("RUN", summary, 1, len(a.attempts) + 1)
        self._record(result, Verdict.DIFFERENT, difference)

    def _explain(self, series: Series, before: int, result: BuildResult) -> RunDifference:
        """Explains how a side differs from itself. The result lists `before` runs ahead of its."""
        total, digests = len(series.attempts), [attempt.run.digest for attempt in series.attempts]
        other = next((n for n, digest in enumerate(digests, 1) if digest != digests[0]), None)
        pair = (before + 1, before + other) if other else ()
        if None in digests:
            failure = next(a for a in reversed(series.attempts) if not a.run.digest)
            result.message = self._why_it_failed(series.recipe, failure)
            if other:
                summary = f"it compiled in only {len(series.digests)} of {total} runs"
                return _unknown("STATUS", summary, *pair)
        elif len(series.with_files) > 1:
            return worst_difference(_numbered_files(series, before), self._parser, self._context)
        if result.witness and series.witnessed:
            summary = (
                f"job {result.witness.job} on {result.witness.host} got another output from the "
                f"same inputs, and {total} runs here did not give two that could be compared"
            )
        else:
            summary = f"an earlier run gave another output, which did not recur in {total} runs"
        return _unknown("RUN", summary, *pair)

    def _record(self, result: BuildResult, verdict: Verdict, difference: RunDifference) -> None:
        found = with_source_lines(
            difference.comparison, self._context.sources, result.directory, self._context.root
        )
        result.verdict, result.comparison = verdict, found
        against = verdict is Verdict.DIFFERENT
        result.problem = fingerprint(found, against=against)
        result.known = list(resembles(found)) if verdict is Verdict.NONDETERMINISTIC else []
        result.other_problems = [*difference.other_problems]
        for note in difference.notes:
            _note(result, note)
        roles = {output.label: output.role for run in result.runs for output in run.outputs}
        if {roles.get(finding.output) for finding in found.findings} == {Role.PDB}:
            _note(result, "Only the PDB differs: the file that ships is identical.")

    def _why_it_failed(self, recipe: Recipe, attempt: Attempt) -> str:
        log = attempt.run.log
        hint = explain_failure(
            recipe.steps[attempt.step - 1], log, self._context.sources, recipe.directory
        )
        return "\n".join(filter(None, [attempt.reason, _from_first_error(log), hint]))


def _admit(witness: Witness | None, series: Series, result: BuildResult) -> bool:
    """Counts a witness against a build of its identity. Says whether that is news to the series."""
    if series.witnessed or not witness or witness.inputs != result.inputs:
        return False
    result.witness, series.witnessed = witness, True
    return True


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


def _unknown(record: str, summary: str, *runs: int) -> RunDifference:
    return RunDifference(numbered(unexplained(record, summary), *runs))


def _from_first_error(log: str) -> str:
    """A long log may open with pages of warnings. The run keeps all of it."""
    lines = log.strip().splitlines()
    if len(lines) > _MAX_MESSAGE_LINES:
        first = next((n for n, line in enumerate(lines) if "error:" in line), None)
        lines = lines[-_MAX_MESSAGE_LINES if first is None else first :][:_MAX_MESSAGE_LINES]
    return "\n".join(lines)


def _note(result: BuildResult, note: str) -> None:
    if note not in result.notes:
        result.notes.append(note)
