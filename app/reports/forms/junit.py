"""The report as JUnit XML: a test case for each build, lint and skipped command."""

import html
import re
from collections import Counter
from collections.abc import Iterable, Iterator

from app.model.baseline import OLD
from app.model.report import BuildReport, JobState, Report, Summary
from app.reports import baseline_text, build_phrases, cause_text, job_phrases, note_text
from app.reports.build_text import judged_lines
from app.reports.inert import defused, inert
from app.reports.omissions import coverage_sentence
from app.reports.places import source_of
from app.reports.terminal import Line, printable
from bitcode.wording import counted

MAX_BYTES = 26_000_000
"""For the cases of builds. GitLab drops a file of 30 MB, and the rest needs room too."""

_BYTES_PER_FAILURE = 20_000
# XML 1.0 has no way to write these, beyond the controls that `printable` spells out.
_NOT_XML = re.compile("[\ufffe\uffff]")


def render(report: Report) -> Iterator[str]:
    summary = report.summary
    unfinished = summary.state is not JobState.DONE
    forbidden = len(summary.skipped) * summary.strict
    lints, troubled = len(summary.lints), job_phrases.troubled(summary)
    # A `rebuild` has a case for each command at fault, and one for all the others.
    steady = sum(count for verdict, count in summary.counts.items() if verdict.is_clean)
    builds = summary.finished - (steady - 1 if summary.coverage and steady else 0)
    totals = _attributes(
        name="shaderaudit",
        tests=builds + lints + len(summary.skipped) + len(summary.unmet) + unfinished,
        failures=summary.failing - troubled + lints,
        errors=troubled + forbidden + len(summary.unmet) + unfinished,
        skipped=_excused(report) + len(summary.skipped) - forbidden,
    )
    started = _attributes(timestamp=f"{summary.created_at:%Y-%m-%dT%H:%M:%S}")
    yield '<?xml version="1.0" encoding="UTF-8"?>\n'
    yield f"<testsuites{totals}>\n<testsuite{totals}{started}>\n"
    yield from _build_cases(report)
    for number, lint in enumerate(summary.lints, 1):
        failure = _element("failure", [Line(lint.summary)], type=lint.rule, message=lint.summary)
        yield _case("lints", f"{lint.rule} #{number}", failure)
    for number, skipped in enumerate(summary.skipped, 1):
        reason = _element("error" if summary.strict else "skipped", [], message=skipped.reason)
        yield _case("skipped", f"{skipped.command} #{number}", reason)
    for note in summary.unmet:
        error = _element("error", [], message=note_text.sentence(note))
        yield _case("job", f"{note.kind}: {note.subject}", error)
    if summary.coverage and steady:
        covered = _element("system-out", [Line(coverage_sentence(summary))])
        yield _case("job", "the commands that are not at fault", covered)
    if unfinished:
        # Part of a job must not look like a job that passed.
        sentence = job_phrases.outcome_sentence(summary)
        yield _case("job", "the job is done", _element("error", [], message=sentence))
    said = [*baseline_text.sentences(summary), *cause_text.shared_sentences(summary)]
    yield _element("system-out", map(Line, [*said, *job_phrases.closing_sentences(summary)]))
    yield "\n</testsuite>\n</testsuites>\n"


def _excused(report: Report) -> int:
    """Counts the builds that a waiver or the baseline lets pass. One may have several problems."""
    if not any(problem.waived or problem.old for problem in report.summary.problems):
        return 0
    return sum(b.passed and bool(b.waiver or b.standing in OLD) for b in report.builds())


def _build_cases(report: Report) -> Iterator[str]:
    """Gives the cases that fit. Builds that fail have room of their own, wherever they stand."""
    summary, shared = report.summary, cause_text.sharing(report.summary)
    half = MAX_BYTES // 2
    room = {True: MAX_BYTES - min(summary.failing * _BYTES_PER_FAILURE, half), False: half}
    left_out: Counter[bool] = Counter()
    written = 0
    for build in baseline_text.in_reading_order(report):
        if summary.coverage and build.verdict.is_clean:
            continue
        # Once half of their room is spent, builds that fail get a line each.
        brief = room[False] < half // 2
        fits = room[build.passed] > 0 and written < MAX_BYTES
        case = _build_case(build, summary, shared(build), brief) if fits else ""
        room[build.passed] -= len(case)
        written += len(case)
        left_out[build.passed] += not case
        yield case
    for passed, tag, word in ((True, "skipped", "passed"), (False, "failure", "failed")):
        if count := left_out[passed]:
            told = f"This file has no room for {counted(count, 'build')}. See the JSON report."
            yield _case("job", f"more builds that {word}", _element(tag, [], message=told))


def _build_case(build: BuildReport, summary: Summary, shared: str, brief: bool) -> str:
    sentence = build_phrases.verdict_sentence(build)
    if build.verdict.is_clean:
        said = filter(None, [sentence, baseline_text.build_sentence(build)])
        body = _element("system-out", map(Line, said))
    elif build.passed:
        body = _element("system-out", judged_lines(build, summary, shared))
        if build.waiver:
            waived = f"{sentence}; waived: {build_phrases.waiver_sentence(build.waiver)}"
            body = _element("skipped", [], message=waived) + body
        elif build.standing in OLD:
            old = f"{sentence}; {baseline_text.build_sentence(build)}"
            body = _element("skipped", [], message=old) + body
    else:
        tag = "error" if build.verdict.is_trouble else "failure"
        lines = [] if brief else judged_lines(build, summary, shared)
        body = _element(tag, lines, type=build.verdict, message=sentence)
    # GitLab drops a case whose name it has seen, and spelling out can make two names alike.
    name = build.name if _spelt(build.name) == build.name else f"{build.name} #{build.number}"
    seconds = f"{sum(run.seconds for run in build.runs):.3f}"
    source = None if build.passed else source_of(build)
    return _case("builds", name, body, time=seconds, file=source)


def _case(kind: str, name: str, body: str, **more: object) -> str:
    attributes = _attributes(classname=f"shaderaudit.{kind}", name=name, **more)
    return f"<testcase{attributes}>{body}</testcase>\n"


def _element(tag: str, lines: Iterable[Line], **attributes: object) -> str:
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
