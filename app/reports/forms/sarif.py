"""The report as SARIF 2.1.0: a result for each lint and unwaived build that differs or fails."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from importlib.metadata import version
from typing import Any
from urllib.parse import quote

from app.model.report import BuildReport, JobState, Report, Summary
from app.reports import baseline_text, build_phrases, cause_text, job_phrases, note_text
from app.reports.build_phrases import line_in, source_of
from app.reports.build_text import judged_lines
from app.reports.forms.json import array, encoded
from app.reports.omissions import skipped_groups
from app.reports.terminal import printable
from bitcode.comparison import Impact
from bitcode.wording import clipped, counted
from workers.model.results import Verdict

MAX_RESULTS = 25_000
"""GitHub refuses a run that has more."""
SCHEMA = (
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
)

_MAX_NOTICES = 100
_MAX_MESSAGE_CHARACTERS = 4000
_VARIES = (
    "The same command, sources and toolchain gave different outputs. That defeats caches keyed "
    "on content, and makes patches larger."
)
_RULES = {
    **{
        f"nondeterministic-{impact}": (
            f"The build is not reproducible ({build_phrases.impact_phrase(impact)})",
            _VARIES,
        )
        for impact in Impact
        if impact is not Impact.NONE
    },
    "configurations-differ": (
        "Two configurations give different outputs",
        "Each side of `against` is reproducible, but their outputs are not the same.",
    ),
    "shipped-differs": (
        "A shipped file is not what the sources give",
        "The file that the build left differs from a rebuild of it, or is missing.",
    ),
    "compile-failed": (
        "The build does not compile",
        "Every run failed, or left out a declared output, so there was nothing to compare.",
    ),
}

Json = dict[str, Any]


def render(report: Report) -> Iterator[str]:
    summary = report.summary
    rules = _RULES | {
        f"lint-{lint.rule}": (f"Lint: {lint.rule}", "A fault in the job's modules, read together.")
        for lint in summary.lints
    }
    notices: list[Json] = []
    return document(rules, _results(report, notices), lambda: _invocation(summary, notices))


def document(
    rules: Mapping[str, tuple[str, str]], results: Iterable[Json], ending: Callable[[], Json]
) -> Iterator[str]:
    """`ending` gives the invocation, once all results have been written."""
    driver = {
        "name": "shaderaudit",
        "version": version("shaderaudit"),
        "rules": [_rule(name, *texts) for name, texts in rules.items()],
    }
    yield f'{{"$schema":"{SCHEMA}","version":"2.1.0","runs":[{{'
    yield f'"tool":{encoded({"driver": driver})},"results":'
    yield from array(results)
    yield f',"invocations":[{encoded(ending())}]}}]}}\n'


def _results(report: Report, notices: list[Json]) -> Iterator[Json]:
    """Gives the results, and adds to `notices` what GitHub would mistreat as one.

    It refuses a result that has no place in the sources, and opens an alert for a suppressed one.
    """
    summary = report.summary
    room = MAX_RESULTS - len(summary.lints)
    linted = {path: path for lint in summary.lints for path in lint.paths[:1]}
    left_out, shared = 0, cause_text.sharing(summary)
    waived: Counter[str] = Counter()
    builds = baseline_text.in_reading_order(report)
    for build in (view for whole in builds for view in whole.by_difference()):
        for facts in build.lint_facts:
            if facts.path in linted:
                linted[facts.path] = source_of(build) or facts.path
        if build.verdict.is_clean:
            continue
        if build.waiver:
            waived[build_phrases.waiver_sentence(build.waiver)] += 1
            continue
        source = None if build.verdict is Verdict.ERROR else source_of(build)
        if source and room > 0:
            room -= 1
            yield _build_result(build, source, summary, shared(build))
        elif not source and len(notices) < _MAX_NOTICES:
            notices.append({"level": _level(build), "message": _account(build, summary, "")})
        else:
            left_out += 1
    for lint in summary.lints:
        source = linted[lint.paths[0]] if lint.paths else "shaderaudit.toml"
        found = result(f"lint-{lint.rule}", source, 1, [*lint.paths, lint.summary])
        found |= {"baselineState": "new"} if summary.baseline else {}
        yield found | {"level": "error", "message": message([lint.summary])}
    for waiver, count in waived.items():
        words = f"Waived for {counted(count, 'build')}: {waiver}"
        notices.append(notice("note", words))
    if left_out:
        words = f"Left out of this file: {counted(left_out, 'build')}. See the JSON report."
        notices.append(notice("warning", words))


def _build_result(build: BuildReport, source: str, summary: Summary, shared: str) -> Json:
    impact = build.differences[0].impact if build.problem else Impact.UNKNOWN
    rule = {Verdict.FAILED: "compile-failed", Verdict.DIFFERENT: "configurations-differ"}.get(
        build.verdict, f"nondeterministic-{impact}"
    )
    rule = "shipped-differs" if build.shipped and build.verdict is Verdict.DIFFERENT else rule
    found = result(rule, source, line_in(source, build), [build.name, build.problem or ""])
    found |= {"level": _level(build), "message": _account(build, summary, shared)}
    if build.new is not None:
        found["baselineState"] = "new" if build.new else "unchanged"
    found["properties"] = {"build": build.name, "problem": build.problem}
    if build.affects:
        found["properties"] |= {"affects": build.affects[:100], "chain": build.chain}
    if page := build_phrases.build_url(summary, build.number):
        found["hostedViewerUri"] = page
    return found


def result(rule: str, source: str, line: int, identity: list[str]) -> Json:
    place = {
        "artifactLocation": {"uri": quote(source), "uriBaseId": "%SRCROOT%"},
        "region": {"startLine": line},
    }
    fingerprint = hashlib.sha256(encoded([rule, *identity]).encode()).hexdigest()[:32]
    return {
        "ruleId": rule,
        "locations": [{"physicalLocation": place}],
        # GitHub reads only the second. Its own would be alike for all builds of one source.
        "partialFingerprints": {
            "shaderaudit/v1": fingerprint,
            "primaryLocationLineHash": f"{fingerprint}:1",
        },
        # In SARIF, an empty list means "not suppressed", and a missing one "not known".
        "suppressions": [],
    }


def _level(build: BuildReport) -> str:
    return "note" if build.passed else "error"


def _account(build: BuildReport, summary: Summary, shared: str) -> Json:
    return message(map(str, judged_lines(build, summary, shared)))


def message(lines: Iterable[str]) -> Json:
    """Even plain text has markup in SARIF: `{0}` is a placeholder, and `[a](b)` a link."""
    text = clipped("\n".join(map(printable, lines)), _MAX_MESSAGE_CHARACTERS)
    return {"text": text.replace("{", "{{").replace("}", "}}").replace("](", "] (")}


def _rule(name: str, short: str, full: str) -> Json:
    return {
        "id": name,
        "shortDescription": {"text": short},
        "fullDescription": {"text": full},
        "help": {"text": full},
    }


def notice(level: str, *lines: str) -> Json:
    return {"level": level, "message": message(lines)}


def invocation(notices: list[Json], *, successful: bool) -> Json:
    return {"executionSuccessful": successful, "toolExecutionNotifications": notices}


def _invocation(summary: Summary, notices: list[Json]) -> Json:
    said = [*baseline_text.sentences(summary), *cause_text.shared_sentences(summary)]
    level = "error" if summary.strict else "warning"
    every = [
        *notices,
        *(notice(level, f"Skipped {why}", *commands) for why, commands in skipped_groups(summary)),
        *(notice("error", note_text.sentence(note)) for note in summary.unmet),
        *(notice("note", each) for each in [*said, *job_phrases.closing_sentences(summary)]),
    ]
    complete = summary.state is JobState.DONE and not summary.counts.get(Verdict.ERROR)
    return invocation(every, successful=complete and not summary.falls_short)
