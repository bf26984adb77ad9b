"""Explains how runs differ, output by output, and keeps the files that show it."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from bitcode.comparison import Comparison, Finding, Impact, Kind, Location, conclude, merge
from workers.audit.parser import Parser, unexplained
from workers.audit.problem import fingerprint
from workers.audit.runner import Attempt
from workers.commands.words import moved, under_root
from workers.model.notes import Note, NoteKind
from workers.model.request import SOURCE_ROOT
from workers.model.results import BuildResult, Output, RunComparison
from workers.model.roles import Role


@dataclass(frozen=True, slots=True)
class RunDifference:
    comparison: RunComparison
    notes: tuple[Note, ...] = ()
    other_problems: tuple[str, ...] = ()
    """The ids of graver differences between other runs, which the comparison would hide."""


def unknown_difference(record: str, summary: str, *runs: int) -> RunDifference:
    return RunDifference(numbered(unexplained(record, summary), *runs))


def numbered(comparison: Comparison, *runs: int) -> RunComparison:
    return RunComparison(False, comparison.impact, comparison.parts, comparison.findings, runs)


def worst_difference(runs: Mapping[int, Attempt], parser: Parser, artifacts: Path) -> RunDifference:
    """Compares the first of `runs`, which are keyed by number, with each of the others."""
    (first, a), *others = runs.items()
    known: dict[tuple[str, str], Comparison] = {}
    pairs = {number: _compare_runs(a, b, parser, known) for number, b in others}
    chosen = max(pairs, key=lambda number: _badness(pairs[number]))
    shown = {label: (chosen, found) for label, found in pairs[chosen].items()}
    # Policy looks at each output, so a third run's worse difference in one of them must show.
    for number, pair in pairs.items():
        for label, found in pair.items():
            if label not in shown or found.impact.rank > shown[label][1].impact.rank:
                shown[label] = number, found
    notes = [
        Note(kind=NoteKind.FINDINGS_FROM_OTHER_RUNS, subject=label, numbers=(first, number))
        for label, (number, _) in shown.items()
        if number != chosen
    ]
    try:
        for number in {first, *(number for number, _ in shown.values())}:
            for blob in runs[number].files.values():
                blob.store(artifacts)
    except OSError as error:  # The finding stands without its files.
        notes.append(Note(kind=NoteKind.OUTPUTS_NOT_KEPT, reason=error.strerror or ""))
    merged = merge((label, found) for label, (_, found) in shown.items())
    hidden = _other_problems(merged, (merge(pair.items()) for pair in pairs.values()))
    return RunDifference(numbered(merged, first, chosen), tuple(notes), hidden)


def with_earlier(earlier: BuildResult, found: RunDifference) -> RunDifference:
    """Joins an earlier job's account of a build with what more runs gave, and loses neither."""
    assert earlier.comparison
    old, new = earlier.comparison, found.comparison
    graver, milder = (new, old) if new.impact.rank > old.impact.rank else (old, new)
    before = _ranks(graver)
    worse = {output for output, rank in _ranks(milder).items() if rank > before.get(output, 0)}
    chosen = [(graver, False), (milder, True)]
    joined = conclude(
        [p for each, taken in chosen for p in each.parts if (p.output in worse) == taken],
        [f for each, taken in chosen for f in each.findings if (f.output in worse) == taken],
    )
    notes = [
        Note(kind=NoteKind.FINDINGS_FROM_OTHER_RUNS, subject=output) for output in sorted(worse)
    ]
    others = {*earlier.other_problems, *found.other_problems, *_other_problems(joined, (old, new))}
    return RunDifference(
        numbered(joined, *graver.runs),
        (*notes, *(found.notes if graver is new else ())),
        tuple(sorted(others - {fingerprint(joined)})),
    )


def _ranks(comparison: Comparison) -> dict[str, int]:
    """Gives the rank of the worst impact on each output."""
    return {finding.output: finding.impact.rank for finding in reversed(comparison.findings)}


def _other_problems(shown: Comparison, seen: Iterable[Comparison]) -> tuple[str, ...]:
    """Gives the ids of the differences in code that the one shown would hide.

    Milder ones are left out, since one fault of debug info takes another form from run to run.
    """
    grave = {fingerprint(each) for each in seen if each.impact.rank >= Impact.CODE.rank}
    return tuple(sorted(grave - {fingerprint(shown)}))


def _badness(pair: dict[str, Comparison]) -> list[int]:
    return sorted((found.impact.rank for found in pair.values()), reverse=True)


def _compare_runs(
    a: Attempt, b: Attempt, parser: Parser, known: dict[tuple[str, str], Comparison]
) -> dict[str, Comparison]:
    outputs_a, outputs_b = ({o.label: o for o in side.run.outputs} for side in (a, b))
    compared = {}
    for label, output in (outputs_b | outputs_a).items():
        if label not in outputs_b or label not in outputs_a:
            compared[label] = _one_sided(output, Kind.REMOVED if label in outputs_a else Kind.ADDED)
            continue
        other = outputs_b[label]
        key = output.digest, other.digest
        if key not in known:
            known[key] = parser.compare(a.files[label], b.files[label])
        compared[label] = known[key]
        if output.path != other.path and a.run.side == b.run.side:
            compared[label] = _with_other_name(known[key], output, other)
    order = dict.fromkeys([*outputs_a, *outputs_b])
    return {label: compared[label] for label in order}


def _one_sided(output: Output, kind: Kind) -> Comparison:
    impact = Impact.DEBUG if output.role is Role.PDB else Impact.UNKNOWN
    summary = f"only {'A' if kind is Kind.REMOVED else 'B'} writes {output.path}"
    return conclude((), [Finding(kind, impact, "file", "OUTPUT", 1, summary)])


def _with_other_name(found: Comparison, a: Output, b: Output) -> Comparison:
    """Adds the finding that a file's name differs.

    A PDB is named after a hash, so that is derived if its contents differ too.
    """
    kind, impact = (
        (Kind.CHANGED, Impact.DEBUG) if found.identical else (Kind.DERIVED, Impact.ENCODING)
    )
    summary = f"the file is named {a.path} in A and {b.path} in B"
    return conclude(
        found.parts, [*found.findings, Finding(kind, impact, "file", "NAME", 1, summary)]
    )


_LARGEST_FILE = 16 << 20
_LONGEST_LINE = 300


def with_source_lines(
    comparison: RunComparison, sources: Path, directory: str, root: str = SOURCE_ROOT
) -> RunComparison:
    """Adds the line of source to each location of the findings.

    A name from an artifact is only ever looked up in a listing of the job's own sources.
    """

    @cache
    def listing(folder: Path) -> dict[str, os.DirEntry[str]]:
        with os.scandir(folder) as entries:
            return {entry.name: entry for entry in entries}

    @cache
    def lines(name: str) -> list[bytes]:
        *folders, last = (under_root(moved(name, root, SOURCE_ROOT), directory) or "").split("/")
        here = sources
        for folder in folders:
            entry = listing(here).get(folder)
            if not entry or not entry.is_dir(follow_symlinks=False):
                return []
            here = Path(entry)
        entry = listing(here).get(last)
        if entry and entry.is_file(follow_symlinks=False) and entry.stat().st_size <= _LARGEST_FILE:
            return Path(entry).read_bytes().splitlines()
        return []

    def quoted(location: Location) -> Location:
        if location.text is not None or not 1 <= location.line <= len(lines(location.file)):
            return location
        text = lines(location.file)[location.line - 1].decode("utf-8-sig", "replace")
        return replace(location, text=text.replace("\0", "").rstrip()[:_LONGEST_LINE])

    findings = (replace(f, locations=(*map(quoted, f.locations),)) for f in comparison.findings)
    return replace(comparison, findings=tuple(findings))
