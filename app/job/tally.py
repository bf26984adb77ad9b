"""Keeps a job's summary up to date as its results come in, in whatever order they do."""

import posixpath
from bisect import insort
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import datetime
from itertools import chain
from typing import TypeVar

from app.inputs.spec.document import JobOptions
from app.model.baseline import OLD, Baseline, Standing
from app.model.problems import Example, Problem, merged_faults
from app.model.report import BaselineSummary, BuildReport, JobState, Summary, first_words, script_of
from app.model.scope import Scope
from app.policy import MAX_NAMES
from bitcode.comparison import Comparison, Kind
from bitcode.inspection import Lint
from workers.model.diagnosis import Diagnosis
from workers.model.notes import Note, NoteKind
from workers.model.results import Difference, Verdict
from workers.model.shipped import ShippedMatch

MAX_EXAMPLES = 10
MAX_NOTES = 20
MAX_LINTS = 1000
_NOTE_ORDER = {kind: place for place, kind in enumerate(NoteKind)}
_NO_FINDINGS = "The outputs differ"

T = TypeVar("T")


def start(options: JobOptions, total: int, now: datetime) -> Summary:
    return Summary(
        branch=options.branch,
        commit=options.commit,
        ci_url=options.ci_url,
        created_at=now,
        total=total,
        baseline=options.baseline and _baseline_summary(options.baseline),
        vary=list(options.vary),
        diagnosis_seconds=options.diagnosis_seconds,
        policy_source=options.policy_source,
        unused_waivers=list(options.policy.waivers),
        **{name: getattr(options, name) for name in Scope.model_fields},
        notes=options.notes,
        shipped={} if options.against_shipped else None,
    )


def _baseline_summary(baseline: Baseline) -> BaselineSummary:
    return BaselineSummary(
        source=baseline.source, absent=baseline.absent, absent_count=baseline.absent_count
    )


def add(
    summary: Summary,
    build: BuildReport,
    replaces: BuildReport | None = None,
    job_notes: Sequence[str] = (),
) -> None:
    """Counts a result. More runs may have overturned a `reproducible` one, which it `replaces`.

    The `job_notes` are those that the summary started with, which no build's notes push out.
    """
    if replaces:
        _count(summary, replaces, -1)
    _count(summary, build, 1)
    _include(summary.toolchains, build.toolchains)
    _include(summary.platforms, filter(None, [build.platform]))
    _include(summary.sandboxes, (run.sandbox for run in build.runs if not run.recorded))
    _include(summary.conditions, (words for run in build.runs for words in run.conditions))
    _add_notes(summary, build, job_notes)
    summary.toolchains.sort(key=lambda toolchain: toolchain.name)
    for view in build.by_difference():
        if view.waiver:
            summary.unused_waivers = [w for w in summary.unused_waivers if w != view.waiver]
        elif view.verdict is Verdict.NONDETERMINISTIC:
            _include(summary.suspects, (toolchain.name for toolchain in view.toolchains))
            summary.suspects.sort()
        if view.problem and build.comparison:
            _add_to_problem(summary, view, view.differences[0])


def _add_notes(summary: Summary, build: BuildReport, job_notes: Sequence[str]) -> None:
    missed = (note for note in build.note_facts if note.kind is NoteKind.VARIATION_NOT_APPLIED)
    # One reason for each variation is enough, and keeps the list short.
    reasons = sorted([*summary.not_applied, *missed], key=_order, reverse=True)
    summary.not_applied = sorted({note.subject: note for note in reasons}.values(), key=_order)
    # Reports show a build that differs in full, and its notes stay there.
    if build.comparison or not (build.notes or build.note_facts):
        return
    notes = sorted({*summary.notes, *build.notes} - {*job_notes})
    facts = sorted({*summary.note_facts, *build.note_facts}, key=_order)
    summary.has_more_notes |= max(len(notes), len(facts)) > MAX_NOTES
    summary.notes, summary.note_facts = [*job_notes, *notes[:MAX_NOTES]], facts[:MAX_NOTES]


def _order(note: Note) -> tuple[object, ...]:
    return _NOTE_ORDER[note.kind], note.subject, note.reason, note.numbers


def finish(summary: Summary, lints: Iterable[Lint], now: datetime) -> None:
    found = list(lints)
    summary.lints, summary.unlisted_lints = found[:MAX_LINTS], len(found[MAX_LINTS:])
    summary.state = JobState.DONE
    summary.finished_at = now
    summary.confirming = 0
    summary.passed = not (summary.failing or summary.lints or summary.falls_short)


def add_diagnosis(summary: Summary, number: int, diagnosis: Diagnosis) -> None:
    """A diagnosis knows the factor and the pass, so its known faults replace earlier guesses."""
    brief = diagnosis.model_dump(include={"state", "factors", "first_pass", "first_pass_title"})
    for problem in summary.problems:
        if problem.verdict is not Verdict.NONDETERMINISTIC:
            continue
        if problem.examples[0].number == number:
            problem.diagnosis = diagnosis
        for example in problem.examples:
            if example.number == number and diagnosis.factors:
                example.diagnosis = Diagnosis(**brief, known=diagnosis.known)
                found = [d.known for _, d in problem.diagnosed if d.known is not None]
                problem.known = merged_faults(chain(*found)) if found else problem.known


def describe(comparison: Comparison) -> str:
    """Names the kind of difference briefly, as in `ILDB: DEBUG_LOC, LOCAL_VAR permuted`."""
    findings = [f for f in comparison.findings if f.kind is not Kind.DERIVED]
    records: dict[str, dict[Kind, dict[str, None]]] = {}
    for finding in findings or comparison.findings:
        records.setdefault(finding.part, {}).setdefault(finding.kind, {})[finding.record] = None
    parts = [
        (f"{part}: " if part else "")
        + "; ".join(f"{_some(list(names))} {kind}".strip() for kind, names in kinds.items())
        for part, kinds in records.items()
    ]
    return _some(parts, ". ") or _NO_FINDINGS


def _some(items: list[str], separator: str = ", ", most: int = 4) -> str:
    rest = f" and {len(items) - most} more" if len(items) > most else ""
    return separator.join(items[:most]) + rest


def _count(summary: Summary, build: BuildReport, sign: int) -> None:
    summary.counts[build.verdict] = summary.counts.get(build.verdict, 0) + sign
    if not summary.counts[build.verdict]:
        del summary.counts[build.verdict]
    summary.failing += sign * (not build.passed)
    reused_runs = sum(run.job is not None for run in build.runs)
    recorded = sum(run.recorded and run.job is None for run in build.runs)
    summary.run_count += sign * (len(build.runs) - reused_runs - recorded)
    summary.recorded += sign * any(run.recorded for run in build.runs)
    summary.reused += sign * build.reused
    summary.reused_runs += sign * reused_runs
    summary.with_debug_info += sign * build.debug_info
    if summary.shipped is not None and build.shipped:
        counts = Counter(summary.shipped)
        counts[build.shipped.match] += sign
        summary.shipped = {match: counts[match] for match in ShippedMatch if counts[match]}
    if (baseline := summary.baseline) and (standing := build.standing):
        baseline.counts[standing] = baseline.counts.get(standing, 0) + sign
        others = [e for e in baseline.examples.get(standing, []) if e.number != build.number]
        baseline.examples[standing] = _with_example(others, build) if sign > 0 else others
        seen = [each for each in Standing if baseline.counts.get(each)]
        baseline.counts = {each: baseline.counts[each] for each in seen}
        baseline.examples = {each: baseline.examples[each] for each in seen}


def _with_example(examples: list[Example], build: BuildReport) -> list[Example]:
    example = Example(
        number=build.number,
        name=build.name,
        passed=build.passed,
        waived=build.waiver is not None,
        standing=build.standing,
        unshipped=_is_unshipped(build),
        program=posixpath.basename(script_of(build) or "".join(first_words(build)[:1]))[:200],
    )
    return sorted([*examples, example], key=lambda each: each.rank)[:MAX_EXAMPLES]


def _is_unshipped(build: BuildReport) -> bool:
    """Tells whether it passes because of `--ships`, and has no waiver or baseline to thank."""
    excused = build.waiver is not None or build.standing in OLD
    return build.spares_what_ships and build.passed and not excused


def _include(seen: list[T], items: Iterable[T]) -> None:
    for item in items:
        if item not in seen:
            seen.append(item)


def _add_to_problem(summary: Summary, build: BuildReport, difference: Difference) -> None:
    fingerprint, comparison = difference.problem, difference.comparison
    place = next((at for at, p in enumerate(summary.problems) if p.id == fingerprint), None)
    problem = None if place is None else summary.problems.pop(place)
    shipped = build.shipped if build.verdict is Verdict.DIFFERENT else None
    gist = shipped.headline if shipped else describe(comparison) if comparison else _NO_FINDINGS
    if problem is None:
        problem = Problem(
            id=fingerprint,
            verdict=build.verdict,
            impact=difference.impact,
            summary=gist,
            shipped=shipped is not None,
        )
    problem.examples = _with_example(problem.examples, build)
    if problem.examples[0].number == build.number:
        problem.summary = gist
        problem.lacks_a_file = shipped is not None and shipped.lacks_a_file
    problem.affects_later_steps |= bool(comparison and comparison.affects_later_steps)
    problem.count += 1
    problem.waived += build.waiver is not None
    problem.old += build.passed and build.waiver is None and build.standing in OLD
    problem.unshipped += _is_unshipped(build)
    if not build.passed:
        problem.failing += 1
        problem.failing_builds = sorted([*problem.failing_builds, build.name])[:MAX_NAMES]
    problem.known = merged_faults([*problem.known, *build.known])
    insort(summary.problems, problem, key=lambda each: (each.urgency, -each.count, each.id))
