"""Compares a build's outputs with the files that the user's own build left."""

import hashlib
import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, Self

from pydantic import ValidationError

from bitcode.comparison import Comparison, Finding, Impact, Kind, conclude, merge
from bitcode.wording import listed
from workers.audit.context import JobContext
from workers.audit.difference import numbered, with_source_lines
from workers.audit.parser import Parser
from workers.audit.reasons import recorded_reasons
from workers.audit.runner import Attempt
from workers.commands.words import under_root
from workers.errors import TroubleError
from workers.executors.executor import Recipe
from workers.executors.spool import SpooledFile
from workers.model.conditions import Conditions
from workers.model.notes import Note, NoteKind
from workers.model.request import SOURCE_ROOT, Build
from workers.model.results import BuildResult, Counterpart, Difference, Output, Verdict
from workers.model.roles import Role
from workers.model.shipped import (
    RELEASE_CONTENTS,
    ReleaseContents,
    ShippedFile,
    ShippedMatch,
    ShippedReason,
    ShippedResult,
)

_REAL_CHANGES = (Kind.CHANGED, Kind.ADDED, Kind.REMOVED, Kind.UNEXPLAINED)
_NO_SANDBOX = "Without a sandbox, the sources stand at another path."
_NOT_THE_PATH = {ShippedReason.SOURCE, ShippedReason.COMPILER, ShippedReason.UNSIGNED}


class _Pair(NamedTuple):
    """An output and its shipped file, if there is one."""

    output: Output
    file: SpooledFile | None
    found_as: str | None = None


@dataclass(frozen=True, slots=True)
class _Outcome:
    shipped: ShippedResult
    stale: Comparison | None = None
    """How the shipped files that exist differ."""
    missing: Sequence[Output] = ()


@dataclass(frozen=True)
class Rebuild:
    """What a comparison with the shipped files needs to know of how the outputs were made."""

    sources: Path
    directory: str = "."
    root: str = SOURCE_ROOT
    """Where the command saw the sources."""
    root_obstacle: str = ""
    """Why that is not where the user's own build saw them."""
    inputs: Collection[str] = ()
    """The sources that its words name."""
    optional: Collection[str] = ()
    """The outputs that a later step reads, which are compared only if they are shipped."""
    final: Collection[str] | None = None
    """The only outputs that ship, if that is known."""
    asks_the_cpu: bool = False

    @classmethod
    def of(cls, recipe: Recipe, build: Build, context: JobContext) -> Self:
        named = [{under_root(p, recipe.directory) or "" for p in s.inputs} for s in recipe.steps]
        isolated = context.executor.isolated
        return cls(
            context.sources,
            recipe.directory,
            context.executor.root(Conditions(), recipe.key, recipe.root),
            recipe.root_obstacle or ("" if isolated else _NO_SANDBOX),
            inputs=set[str]().union(*named) - {""},
            optional=set[str]().union(*named[1:]),
            final=build.recorded.final if build.recorded else None,
            asks_the_cpu=recipe.asks_the_cpu,
        )


class ShippedCheck:
    """One build's comparison with the shipped files, which lie outside every sandbox."""

    def __init__(self, rebuild: Rebuild, folder: Path, parser: Parser, artifacts: Path) -> None:
        self._rebuild, self._folder = rebuild, folder
        self._parser, self._artifacts = parser, artifacts
        self._outcomes: dict[str | None, _Outcome] = {}

    def is_unexplained(self, attempt: Attempt) -> bool:
        """Says whether more runs might show that the build itself varies."""
        shipped = self._compare(attempt).shipped
        return shipped.match is ShippedMatch.DIFFERENT and (shipped.guessed or not shipped.reasons)

    def judge(self, result: BuildResult, attempt: Attempt | None) -> None:
        """Adds to a result the ways in which the shipped files differ from its outputs."""
        if result.verdict not in (Verdict.REPRODUCIBLE, Verdict.NONDETERMINISTIC):
            return
        if not attempt:
            if result.verdict is Verdict.REPRODUCIBLE:
                result.verdict = Verdict.ERROR
                result.message = "A limit stopped the run that was to be compared with what ships."
            return
        outcome = self._compare(attempt)
        self._mark_intermediates(result, attempt, outcome.shipped)
        if not outcome.shipped.files:
            return
        if outcome.stale and self._may_be_only_the_path(attempt, outcome.shipped):
            if result.verdict is Verdict.REPRODUCIBLE:
                result.verdict = Verdict.ERROR
                result.message = (
                    "Its output holds the path of the sources, so it cannot be compared with "
                    f"what ships. {self._rebuild.root_obstacle}"
                )
            return
        result.shipped = outcome.shipped
        varies = result.verdict is Verdict.NONDETERMINISTIC
        found = (
            []
            if varies and _is_one_of_its_outputs(result, outcome)
            else self._differences(result, attempt, outcome)
        )
        if not (found or varies):
            result.verdict = Verdict.SAME
        elif found:
            # The graver of the two faults gives the verdict.
            leads = not varies or found[0].impact.rank >= result.differences[0].impact.rank
            own = result.differences
            result.set_differences([*found, *own] if leads else [*own, *found])
            if leads and varies:
                outcome.shipped.explanation += "; the build is also nondeterministic"
            self._keep(attempt, result)

    def _differences(
        self, result: BuildResult, attempt: Attempt, outcome: _Outcome
    ) -> list[Difference]:
        rebuild, shipped, found = self._rebuild, outcome.shipped, []
        own = (n for n, run in enumerate(result.runs, 1) if not run.recorded)
        number = next(n for n in own if result.runs[n - 1].digest == attempt.run.digest)
        if stale := outcome.stale:
            if stale.impact is Impact.CODE and not (result.debug_info or shipped.guessed):
                shipped.explanation += (
                    "; with no debug info, a change of source cannot be ruled out"
                )
            comparison = with_source_lines(
                numbered(stale, number), rebuild.sources, rebuild.directory, rebuild.root
            )
            found.append(Difference(problem=_problem_id(shipped, stale), comparison=comparison))
        if outcome.missing:
            absent = numbered(merge((o.label, _missing(o)) for o in outcome.missing), number)
            problem = _problem_id(ShippedResult(match=ShippedMatch.MISSING, files=[]), absent)
            found.append(Difference(problem=problem, comparison=absent))
        return found

    def _mark_intermediates(
        self, result: BuildResult, attempt: Attempt, shipped: ShippedResult
    ) -> None:
        """Marks the outputs that were not compared, so that no report takes them for shipped."""
        compared = {file.path for file in shipped.files}
        final = {o.label for o in attempt.run.final_outputs() if o.path in compared}
        if skipped := {output.label for output in attempt.run.outputs} - final:
            result.add_notes(Note(kind=NoteKind.INTERMEDIATES_NOT_COMPARED))
            for output in (o for run in result.runs for o in run.outputs if o.label in skipped):
                output.final = False

    def _may_be_only_the_path(self, attempt: Attempt, shipped: ShippedResult) -> bool:
        """Tells whether the root is not at its real path, and that alone may be what differs."""
        is_otherwise = not shipped.guessed and _NOT_THE_PATH.intersection(shipped.reasons)
        if is_otherwise or not self._rebuild.root_obstacle:
            return False
        root = self._rebuild.root
        spellings = {os.fsencode(each) for each in (root, root.replace("/", os.sep))}
        differing = {file.path for file in shipped.files if file.digest not in (None, file.rebuilt)}
        ours = (attempt.files[o.label] for o in attempt.run.final_outputs() if o.path in differing)
        return ShippedReason.PATH in shipped.reasons or any(
            spelling in data for data in map(SpooledFile.read, ours) for spelling in spellings
        )

    def _compare(self, attempt: Attempt) -> _Outcome:
        if attempt.run.digest not in self._outcomes:
            with self._opened(attempt) as pairs:
                self._outcomes[attempt.run.digest] = self._explain(attempt, pairs)
        return self._outcomes[attempt.run.digest]

    @contextmanager
    def _opened(self, attempt: Attempt) -> Iterator[list[_Pair]]:
        """Pairs each output that ships, or that should have, with its shipped file."""
        final, optional = self._rebuild.final, self._rebuild.optional
        outputs = [o for o in attempt.run.final_outputs() if final is None or o.path in final]
        with ExitStack() as stack:
            found = (self._paired(o, attempt.files[o.label], stack) for o in outputs)
            pairs = [pair for pair in found if pair.file or pair.output.path not in optional]
            yield pairs or [_Pair(output, None) for output in outputs]

    def _paired(self, output: Output, ours: SpooledFile, stack: ExitStack) -> _Pair:
        release, path = _release_contents(self._folder), _inside(self._folder, output.path)
        namesakes = release.by_name.get(output.path, {})
        # A file with the output's name is the one that ships, even if another has the right bytes.
        if found_as := (namesakes if path else release.anywhere).get(output.digest):
            return _Pair(output, ours, found_as)
        if not path:
            return _Pair(output, None)
        file = SpooledFile.of(stack.enter_context(path.open("rb")))
        return _Pair(output, file, namesakes.get(file.digest))

    def _explain(self, attempt: Attempt, pairs: list[_Pair]) -> _Outcome:
        files = [
            ShippedFile(path=o.path, digest=f and f.digest, rebuilt=o.digest, found_as=found_as)
            for o, f, found_as in pairs
        ]
        missing = [pair.output for pair in pairs if pair.file is None]
        lacks = _why_missing(missing, all_of_them=len(missing) == len(pairs)) if missing else ""
        if all(file.digest in (None, file.rebuilt) for file in files):
            match = ShippedMatch.MISSING if missing else ShippedMatch.IDENTICAL
            said = lacks or "what ships is identical"
            return _Outcome(
                ShippedResult(match=match, files=files, explanation=said), None, missing
            )
        found = merge(
            (output.label, self._parser.compare(attempt.files[output.label], file))
            for output, file, _ in pairs
            if file
        )
        reasons, guessed = self._reasons(attempt, pairs, found)
        shipped = ShippedResult(
            match=ShippedMatch.DIFFERENT, files=files, reasons=[*reasons], guessed=guessed
        )
        told = ", and ".join(f"{reason.label} ({why})" for reason, why in reasons.items())
        said = "perhaps " * guessed + told if told else shipped.headline
        shipped.explanation = "; ".join(filter(None, [said, lacks]))
        return _Outcome(shipped, found, missing)

    def _reasons(
        self, attempt: Attempt, pairs: list[_Pair], found: Comparison
    ) -> tuple[dict[ShippedReason, str], bool]:
        """Gives the likely reasons for a difference, and says whether they are only a guess."""
        reasons = recorded_reasons(found, self._rebuild.root)
        # Another compiler, or a build without debug info, may record no checksum at all.
        comparable = not reasons.keys() & {ShippedReason.COMPILER, ShippedReason.FLAGS}
        changed, checked = self._changed_sources(attempt, pairs) if comparable else ([], False)
        if changed:
            reasons = {**reasons, ShippedReason.SOURCE: f"{listed(changed)} had another checksum"}
        if reasons:
            return reasons, False
        if self._rebuild.asks_the_cpu and found.impact.rank >= Impact.CODE.rank:
            return {ShippedReason.CPU: "`native` compiles for the CPU that it runs on"}, True
        guess = _guess(found.impact, source_is_same=checked)
        return guess, bool(guess)

    def _changed_sources(self, attempt: Attempt, pairs: list[_Pair]) -> tuple[list[str], bool]:
        """Names the sources whose MD5 only the rebuild records, and says if it records any."""
        changed, checked = list[str](), False
        for output, file, _ in pairs:
            if file is None or file.digest == output.digest:
                continue
            ours, theirs = attempt.files[output.label].read(), file.read()
            for name in sorted(self._rebuild.inputs):
                if source := _inside(self._rebuild.sources, name):
                    md5 = hashlib.md5(source.read_bytes(), usedforsecurity=False)
                    marks = [m for m in (md5.digest(), md5.hexdigest().encode()) if m in ours]
                    checked = checked or bool(marks)
                    changed += [name] if any(mark not in theirs for mark in marks) else []
        return changed, checked

    def _keep(self, attempt: Attempt, result: BuildResult) -> None:
        try:
            with self._opened(attempt) as pairs:
                for file in (*attempt.files.values(), *(pair.file for pair in pairs if pair.file)):
                    file.store(self._artifacts)
        except OSError as error:  # The finding stands without its files.
            result.add_notes(Note(kind=NoteKind.OUTPUTS_NOT_KEPT, reason=error.strerror or ""))


@lru_cache(maxsize=4)
def _release_contents(folder: Path) -> ReleaseContents:
    try:
        return ReleaseContents.model_validate_json((folder / RELEASE_CONTENTS).read_bytes())
    except FileNotFoundError:
        return ReleaseContents()
    except ValidationError:
        raise TroubleError(f"{RELEASE_CONTENTS} among the shipped files is damaged.") from None


def _is_one_of_its_outputs(result: BuildResult, outcome: _Outcome) -> bool:
    """Tells whether a build's own variation accounts for what ships, and if so restates that."""
    shipped, varies = outcome.shipped, result.comparison
    if outcome.missing:
        return False
    on_disk = {file.path: file.digest for file in shipped.files}
    for number, run in enumerate(result.runs, 1):
        if on_disk.items() <= {(o.path, o.digest) for o in run.final_outputs()}:
            shipped.files = [f.model_copy(update={"rebuilt": f.digest}) for f in shipped.files]
            said = f"what ships is one of its outputs, that of run {number}"
            return _restate(shipped, ShippedMatch.ONE_OF_ITS_OUTPUTS, said)
    unexplained = shipped.guessed or not shipped.reasons
    if outcome.stale and varies and unexplained and _differs_alike(outcome.stale, varies):
        said = "what ships is none of the outputs seen, but differs only as they do"
        return _restate(shipped, ShippedMatch.VARIES_ALIKE, said)
    return False


def _inside(folder: Path, path: str) -> Path | None:
    """A run chose this name, so it may only mean a file in the folder, whose links stay in it."""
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
    advice = "your build has not made it, or the release lacks it"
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
    return f"{Counterpart.SHIPPED}1-{found.impact}-{kind.hexdigest()[:10]}"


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
