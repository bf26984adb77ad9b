"""Compares a build's outputs with the files that the user's own build left."""

import hashlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from bitcode.comparison import Comparison, Finding, Impact, Kind, conclude, merge
from bitcode.wording import listed
from workers.audit.difference import numbered, with_source_lines
from workers.audit.parser import Parser
from workers.audit.reasons import recorded_reasons
from workers.audit.recipe import JobContext
from workers.audit.runner import Attempt
from workers.audit.series import Series
from workers.commands.words import under_root
from workers.errors import TroubleError
from workers.executors.spool import SpooledFile
from workers.model.results import BuildResult, Output, Verdict
from workers.model.roles import Role
from workers.model.shipped import ShippedFile, ShippedMatch, ShippedReason, ShippedResult

RUNS_WHEN_UNEXPLAINED = 4
"""A shipped file that differs for no recorded reason may be another output of a flaky build."""

_REAL_CHANGES = (Kind.CHANGED, Kind.ADDED, Kind.REMOVED, Kind.UNEXPLAINED)
_INTERMEDIATE = "Files that only a later step reads, and that were not shipped, were not compared."


@dataclass(frozen=True, slots=True)
class _Outcome:
    shipped: ShippedResult
    comparison: Comparison | None = None


class ShippedCheck:
    """One build's comparison with the shipped files, which lie outside every sandbox."""

    def __init__(self, series: Series, context: JobContext, parser: Parser) -> None:
        if context.shipped is None:
            raise TroubleError("This job has no shipped files to compare with.")
        self._series, self._context, self._parser = series, context, parser
        self._folder = context.shipped
        self._outcomes: dict[str | None, _Outcome] = {}

    def is_unexplained(self) -> bool:
        """Says whether more runs might show that the build itself varies."""
        if self._series.differs or not (attempt := self._sample()):
            return False
        shipped = self._compare(attempt).shipped
        return shipped.match is ShippedMatch.DIFFERENT and (shipped.guessed or not shipped.reasons)

    def judge(self, result: BuildResult) -> None:
        """Turns the verdict on the runs alone into one on the runs and the shipped files."""
        if result.verdict not in (Verdict.REPRODUCIBLE, Verdict.NONDETERMINISTIC):
            return
        if not (attempt := self._sample()):
            if result.verdict is Verdict.REPRODUCIBLE:
                result.verdict = Verdict.ERROR
                result.message = "A limit stopped the run that was to be compared with what ships."
            return
        outcome = self._compare(attempt)
        result.shipped = outcome.shipped
        if len(outcome.shipped.files) < len(attempt.run.final_outputs()):
            result.notes = [*dict.fromkeys([*result.notes, _INTERMEDIATE])]
        if result.verdict is Verdict.NONDETERMINISTIC and self._stays_flaky(result, outcome):
            return
        if outcome.comparison is None:
            result.verdict = Verdict.SAME
            return
        recipe, found, shipped = self._series.recipe, outcome.comparison, outcome.shipped
        if found.impact is Impact.CODE and not (result.debug_info or shipped.guessed):
            shipped.explanation += "; with no debug info, a change of source cannot be ruled out"
        number = [each.run.digest for each in self._series.attempts].index(attempt.run.digest) + 1
        result.comparison = with_source_lines(
            numbered(found, number), self._context.sources, recipe.directory, recipe.root
        )
        result.problem = _problem_id(shipped, found)
        result.verdict, result.known, result.former_problems = Verdict.DIFFERENT, [], []
        self._keep(attempt, result)

    def _stays_flaky(self, result: BuildResult, outcome: _Outcome) -> bool:
        """Of a build that varies and also differs from what ships, the graver fault is reported."""
        shipped, found, varies = outcome.shipped, outcome.comparison, result.comparison
        on_disk = {file.path: file.digest for file in shipped.files}
        for number, run in enumerate(result.runs, 1):
            if on_disk.items() <= {(o.path, o.digest) for o in run.final_outputs()}:
                shipped.files = [
                    file.model_copy(update={"rebuilt": file.digest}) for file in shipped.files
                ]
                said = f"what ships is one of its outputs, that of run {number}"
                return _restate(shipped, ShippedMatch.ONE_OF_ITS_OUTPUTS, said)
        if found and varies and shipped.match is ShippedMatch.DIFFERENT:
            unexplained = shipped.guessed or not shipped.reasons
            if unexplained and _differs_alike(found, varies):
                said = "what ships is none of the outputs seen, but differs only as they do"
                return _restate(shipped, ShippedMatch.VARIES_ALIKE, said)
            if found.impact.rank < varies.impact.rank:
                result.other_problems.append(_problem_id(shipped, found))
                return True
        shipped.explanation += "; the build is also nondeterministic"
        return False

    def _sample(self) -> Attempt | None:
        return next(iter(self._series.with_files.values()), None)

    def _compare(self, attempt: Attempt) -> _Outcome:
        if attempt.run.digest not in self._outcomes:
            with self._opened(attempt) as pairs:
                self._outcomes[attempt.run.digest] = self._explain(attempt, pairs)
        return self._outcomes[attempt.run.digest]

    @contextmanager
    def _opened(self, attempt: Attempt) -> Iterator[list[tuple[Output, SpooledFile | None]]]:
        """Pairs each output with its shipped file, if there is one."""
        recipe, outputs = self._series.recipe, attempt.run.final_outputs()
        pairs: list[tuple[Output, SpooledFile | None]] = []
        with ExitStack() as stack:
            for output in outputs:
                later = (path for step in recipe.steps[output.step :] for path in step.inputs)
                if path := _inside(self._folder, output.path):
                    pairs.append((output, SpooledFile.of(stack.enter_context(path.open("rb")))))
                elif output.path not in (under_root(path, recipe.directory) for path in later):
                    pairs.append((output, None))
            yield pairs or [(output, None) for output in outputs]

    def _explain(
        self, attempt: Attempt, pairs: list[tuple[Output, SpooledFile | None]]
    ) -> _Outcome:
        files = [
            ShippedFile(path=o.path, digest=f and f.digest, rebuilt=o.digest) for o, f in pairs
        ]
        if all(file.digest == file.rebuilt for file in files):
            said = "what ships is identical"
            return _Outcome(
                ShippedResult(match=ShippedMatch.IDENTICAL, files=files, explanation=said)
            )
        found = merge(
            (o.label, self._parser.compare(attempt.files[o.label], file) if file else _missing(o))
            for o, file in pairs
        )
        if missing := [output for output, file in pairs if file is None]:
            said = _why_missing(missing, all_of_them=len(missing) == len(pairs))
            shipped = ShippedResult(match=ShippedMatch.MISSING, files=files, explanation=said)
            return _Outcome(shipped, found)
        reasons = recorded_reasons(found, self._series.recipe.root)
        # Another compiler, or a build without debug info, may record no checksum at all.
        comparable = not reasons.keys() & {ShippedReason.COMPILER, ShippedReason.FLAGS}
        changed, checked = self._changed_sources(attempt, pairs) if comparable else ([], False)
        if changed:
            reasons = {**reasons, ShippedReason.SOURCE: f"{listed(changed)} had another checksum"}
        guessed = not reasons
        reasons = reasons or _guess(found.impact, source_is_same=checked)
        shipped = ShippedResult(
            match=ShippedMatch.DIFFERENT,
            files=files,
            reasons=[*reasons],
            guessed=guessed and bool(reasons),
        )
        told = ", and ".join(f"{reason.label} ({why})" for reason, why in reasons.items())
        shipped.explanation = "perhaps " * guessed + told if told else shipped.headline
        return _Outcome(shipped, found)

    def _changed_sources(
        self, attempt: Attempt, pairs: list[tuple[Output, SpooledFile | None]]
    ) -> tuple[list[str], bool]:
        """Names the sources whose MD5 only the rebuild records, and says if it records any."""
        recipe, changed, checked = self._series.recipe, [], False
        named = {under_root(path, recipe.directory) for s in recipe.steps for path in s.inputs}
        for output, file in pairs:
            if file is None or file.digest == output.digest:
                continue
            ours, theirs = attempt.files[output.label].read(), file.read()
            for name in sorted(filter(None, named)):
                if source := _inside(self._context.sources, name):
                    md5 = hashlib.md5(source.read_bytes(), usedforsecurity=False)
                    marks = [m for m in (md5.digest(), md5.hexdigest().encode()) if m in ours]
                    checked = checked or bool(marks)
                    changed += [name] if any(mark not in theirs for mark in marks) else []
        return changed, checked

    def _keep(self, attempt: Attempt, result: BuildResult) -> None:
        try:
            with self._opened(attempt) as pairs:
                for file in (*attempt.files.values(), *(file for _, file in pairs if file)):
                    file.store(self._context.artifacts)
        except OSError as error:  # The finding stands without its files.
            result.notes.append(f"The outputs that differ could not be kept: {error.strerror}.")


def _inside(folder: Path, path: str) -> Path | None:
    """A run chose this name, so it may only mean a file in the folder, which holds no links."""
    placed = under_root(path, ".")
    return folder / placed if placed and (folder / placed).is_file() else None


def _guess(impact: Impact, *, source_is_same: bool) -> dict[ShippedReason, str]:
    """Gives the likeliest reason for a difference where the files record none."""
    if impact is Impact.ENCODING:
        return {ShippedReason.COMPILER: "it is the same module, written differently"}
    if impact is not Impact.CODE:
        return {}
    if source_is_same:
        return {ShippedReason.FLAGS: "or a changed header: the source itself is the same"}
    return {ShippedReason.SOURCE: "or the flags or the compiler did: the files do not say"}


def _missing(output: Output) -> Comparison:
    summary = f"there is no shipped file at {output.path}"
    return conclude((), [Finding(Kind.REMOVED, Impact.UNKNOWN, "file", "OUTPUT", 1, summary)])


def _why_missing(missing: list[Output], *, all_of_them: bool) -> str:
    advice = "build first, or say where the release is with --shipped-root"
    if not all_of_them:
        advice = "if it does not ship, name it in `ignore_outputs`"
        if all(output.role is Role.OTHER for output in missing):
            advice = f"few files that a command does not name are looked for; {advice}"
    return f"no shipped file was found for {listed(output.path for output in missing)}: {advice}"


def _restate(shipped: ShippedResult, match: ShippedMatch, explanation: str) -> bool:
    shipped.match, shipped.explanation = match, explanation
    shipped.reasons, shipped.guessed = [], False
    return True


def _problem_id(shipped: ShippedResult, found: Comparison) -> str:
    """Groups builds by why they differ, since that is what the user has to act on."""
    reasons = " ".join([*sorted(shipped.reasons), *["guessed"] * shipped.guessed])
    kind = hashlib.sha256(f"{shipped.match} {reasons}".encode())
    return f"s1-{found.impact}-{kind.hexdigest()[:10]}"


def _differs_alike(shipped: Comparison, runs: Comparison) -> bool:
    """Tells whether what ships differs from a run only in the ways in which runs differ.

    Instructions that really changed never count, since an edit could hide among them.
    """
    code = (f for f in shipped.findings if f.impact is Impact.CODE and f.kind in _REAL_CHANGES)
    if shipped.impact is Impact.UNKNOWN or any(finding.functions for finding in code):
        return False
    return _ways(shipped) <= _ways(runs)


def _ways(comparison: Comparison) -> set[object]:
    """Lists how two files differ: exactly in their code, and roughly in their debug info."""
    return {
        (f.output, f.part, f.kind in _REAL_CHANGES)
        + (() if f.impact is Impact.DEBUG else (f.record, f.functions, f.names))
        for f in comparison.findings
        if f.impact.rank >= Impact.DEBUG.rank and f.kind is not Kind.DERIVED
    }
