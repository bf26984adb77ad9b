"""The report as JUnit XML: a test case for each build, lint and skipped command."""

import html
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import UTC, datetime
from typing import Protocol, TypeVar

from app.model.baseline import OLD
from app.model.report import BuildReport, JobState, Report, Summary
from app.reports import baseline_text, build_phrases, cause_text, job_phrases, note_text
from app.reports.build_phrases import source_of
from app.reports.build_text import judged_lines
from app.reports.omissions import coverage_sentence
from app.reports.terminal import Line, defused, inert, printable
from bitcode.wording import counted

MAX_BYTES = 26_000_000
"""For the cases of builds. GitLab drops a file of 30 MB, and the rest needs room too."""

_BYTES_PER_FAILURE = 20_000
# XML 1.0 has no way to write these, beyond the controls that `printable` spells out.
_NOT_XML = re.compile("[\ufffe\uffff]")


class _Judged(Protocol):
    @property
    def passed(self) -> bool: ...


Item = TypeVar("Item", bound=_Judged)


def render(report: Report) -> Iterator[str]:
    summary = report.summary
    lints, troubled = len(summary.lints), job_phrases.troubled(summary)
    forbidden = len(summary.skipped) * summary.strict
    job_errors = len(summary.unmet) + (summary.state is not JobState.DONE)
    # A `rebuild` has a case for each command at fault, and one for all the others.
    steady = sum(count for verdict, count in summary.counts.items() if verdict.is_clean)
    folded = steady if summary.coverage else 0
    totals = {
        "tests": summary.finished
        - folded
        + bool(folded)
        + lints
        + len(summary.skipped)
        + job_errors,
        "failures": summary.failing - troubled + lints,
        "errors": troubled + forbidden + job_errors,
        "skipped": _excused(report) + len(summary.skipped) - forbidden,
    }
    said = [*baseline_text.sentences(summary), *cause_text.shared_sentences(summary)]
    said += job_phrases.closing_sentences(summary)
    return document(totals, _cases(report, bool(folded)), said, summary.created_at)


def document(
    totals: Mapping[str, int],
    cases: Iterable[str],
    said: Iterable[str],
    started: datetime | None = None,
) -> Iterator[str]:
    counts = _attributes(name="shaderaudit", **totals)
    timestamp = _attributes(timestamp=f"{started or datetime.now(UTC):%Y-%m-%dT%H:%M:%S}")
    yield '<?xml version="1.0" encoding="UTF-8"?>\n'
    yield f"<testsuites{counts}>\n<testsuite{counts}{timestamp}>\n"
    yield from cases
    yield element("system-out", map(Line, said))
    yield "\n</testsuite>\n</testsuites>\n"


def _cases(report: Report, only_at_fault: bool) -> Iterator[str]:
    summary, shared = report.summary, cause_text.sharing(report.summary)
    builds = baseline_text.in_reading_order(report)
    yield from fitted(
        (build for build in builds if not (only_at_fault and build.verdict.is_clean)),
        lambda build, _, brief: _build_case(build, summary, shared(build), brief),
        summary.failing,
        "build",
    )
    if only_at_fault:
        covered = element("system-out", [Line(coverage_sentence(summary))])
        yield case("job", "the commands that are not at fault", covered)
    for number, lint in enumerate(summary.lints, 1):
        failure = element("failure", [Line(lint.summary)], type=lint.rule, message=lint.summary)
        yield case("lints", f"{lint.rule} #{number}", failure)
    for number, skipped in enumerate(summary.skipped, 1):
        reason = element("error" if summary.strict else "skipped", [], message=skipped.reason)
        yield case("skipped", f"{skipped.command} #{number}", reason)
    for note in summary.unmet:
        error = element("error", [], message=note_text.sentence(note))
        yield case("job", f"{note.kind}: {note.subject}", error)
    if summary.state is not JobState.DONE:
        # Part of a job must not look like a job that passed.
        sentence = job_phrases.outcome_sentence(summary)
        yield case("job", "the job is done", element("error", [], message=sentence))


def _excused(report: Report) -> int:
    """Counts the builds that a waiver or the baseline lets pass. One may have several problems."""
    if not any(problem.waived or problem.old for problem in report.summary.problems):
        return 0
    return sum(b.passed and bool(b.waiver or b.standing in OLD) for b in report.builds())


def fitted(
    items: Iterable[Item], write: Callable[[Item, int, bool], str], failing: int, noun: str
) -> Iterator[str]:
    """Gives the cases that fit. Items that fail have room of their own, wherever they stand.

    `write` is given an item, its place from 1, and whether its case must be brief.
    """
    half = MAX_BYTES // 2
    room = {True: MAX_BYTES - min(failing * _BYTES_PER_FAILURE, half), False: half}
    left_out: Counter[bool] = Counter()
    written = 0
    for number, item in enumerate(items, 1):
        # Once half of their room is spent, those that fail get a line each.
        brief = room[False] < half // 2
        fits = room[item.passed] > 0 and written < MAX_BYTES
        text = write(item, number, brief) if fits else ""
        room[item.passed] -= len(text)
        written += len(text)
        left_out[item.passed] += not text
        yield text
    for passed, tag, word in ((True, "skipped", "passed"), (False, "failure", "failed")):
        if count := left_out[passed]:
            told = f"This file has no room for {counted(count, noun)}. See the JSON report."
            yield case("job", f"more {noun}s that {word}", element(tag, [], message=told))


def _build_case(build: BuildReport, summary: Summary, shared: str, brief: bool) -> str:
    sentence = build_phrases.verdict_sentence(build)
    if build.verdict.is_clean:
        said = filter(None, [sentence, baseline_text.build_sentence(build)])
        body = element("system-out", map(Line, said))
    elif build.passed:
        body = element("system-out", judged_lines(build, summary, shared))
        if build.waiver:
            waived = f"{sentence}; waived: {build_phrases.waiver_sentence(build.waiver)}"
            body = element("skipped", [], message=waived) + body
        elif build.standing in OLD:
            old = f"{sentence}; {baseline_text.build_sentence(build)}"
            body = element("skipped", [], message=old) + body
    else:
        tag = "error" if build.verdict.is_trouble else "failure"
        lines = [] if brief else judged_lines(build, summary, shared)
        body = element(tag, lines, type=build.verdict, message=sentence)
    seconds = f"{sum(run.seconds for run in build.runs):.3f}"
    source = None if build.passed else source_of(build)
    return case("builds", distinct(build.name, build.number), body, time=seconds, file=source)


def distinct(name: str, number: int) -> str:
    """GitLab drops a case whose name it has seen, and spelling out can make two names alike."""
    return name if _spelt(name) == name else f"{name} #{number}"


def case(kind: str, name: str, body: str, **more: object) -> str:
    attributes = _attributes(classname=f"shaderaudit.{kind}", name=name, **more)
    return f"<testcase{attributes}>{body}</testcase>\n"


def element(tag: str, lines: Iterable[Line], **attributes: object) -> str:
    text = "\n".join(_escaped(str(inert(line))) for line in lines)
    return f"<{tag}{_attributes(**attributes)}>{text}</{tag}>"


def _attributes(**values: object) -> str:
    return "".join(f' {k}="{_escaped(str(v))}"' for k, v in values.items() if v is not None)


def _spelt(text: str) -> str:
    text = _NOT_XML.sub(lambda found: ascii(found[0])[1:-1], defused(printable(text)))
    # Jenkins and GitLab would attach the file that follows this.
    return text.replace("[[ATTACHMENT|", r"[[ATTACHMENT\x7c")


def _escaped(text: str) -> str:
    """Plain ASCII, so that the declared encoding holds whatever console it passes through."""
    escaped = html.escape(_spelt(text)).replace("\t", "&#9;")
    return escaped.encode("ascii", "xmlcharrefreplace").decode()
