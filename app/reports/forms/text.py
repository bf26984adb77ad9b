"""The report as people read it in a terminal or a CI log: problems first, the outcome last."""

import shutil
import sys
import textwrap
from collections.abc import Iterator

from app.model.report import JobState, Report, Summary
from app.reports import baseline_text, file_text, job_phrases, waiver_text
from app.reports.build_text import Labels
from app.reports.cases import GAP, Case, cases
from app.reports.comparison_text import IMPACT_STYLES
from app.reports.inert import inert
from app.reports.omissions import skipped_groups
from app.reports.outline import Outline, outline
from app.reports.terminal import Line, Style, print_lines

_FAILS, _ALLOWED, _PASSES = ("✗ ", Style.RED), ("! ", Style.YELLOW), ("✓ ", Style.GREEN)
_WIDEST_ALIGNED = 60


def render(report: Report) -> Iterator[str]:
    return (f"{inert(line)}\n" for line in _lines(report))


def print_report(report: Report) -> None:
    """Writes to stdout: in colour, and wrapped to the window, if a person is watching."""
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize
    print_lines(inert(piece) for line in _lines(report) for piece in _wrapped(line, width))


def _wrapped(line: Line, width: int) -> Iterator[Line]:
    """Folds a labelled sentence under itself. Commands are dim, and stay whole for pasting."""
    spans = line.spans
    at = max(range(len(spans)), key=lambda i: len(spans[i][0]), default=0)
    margin = sum(len(text) for text, _ in spans[:at])
    if len(str(line)) <= width or spans[at][1] is not Style.PLAIN or margin > width // 3:
        yield line
        return
    room = width - margin
    rows = textwrap.wrap(spans[at][0], room, break_long_words=False, break_on_hyphens=False)
    *full, last = rows or [""]
    lead = spans[:at]
    for text in full:
        yield Line(*lead, text)
        lead = ((" " * margin, Style.PLAIN),)
    yield Line(*lead, last, *spans[at + 1 :])


def _lines(report: Report) -> Iterator[Line]:
    summary, found = report.summary, outline(report)
    paragraphs = [
        file_text.heading(summary),
        _baseline(summary),
        *map(_case, cases(found, summary)),
        _briefly(found),
        _steady(found),
        _advice(summary),
    ]
    for paragraph in paragraphs:
        if lines := list(paragraph):
            yield from [*lines, Line()]
    yield from _outcome(summary)


def _baseline(summary: Summary) -> Iterator[Line]:
    if summary.baseline:
        yield Line((baseline_text.heading(summary), Style.BOLD))
    for row in baseline_text.rows(summary):
        yield Line((f"{row.label:15}", Style.CYAN), str(row), indent=4)


def _case(case: Case) -> Iterator[Line]:
    impact = case.impact
    yield Line(
        _FAILS if case.fails else _ALLOWED,
        (case.title, Style.BOLD),
        (GAP + case.verdict if case.verdict else "", Style.PLAIN if impact else Style.RED),
        (GAP + case.headline, IMPACT_STYLES[impact]) if impact else "",
    )
    yield from (Line(*line.spans, indent=4) for line in case.lines)


def _briefly(found: Outline) -> Iterator[Line]:
    for problem in found.listed:
        yield Line(
            _FAILS if problem.failing else _ALLOWED,
            (job_phrases.problem_title(problem), Style.BOLD),
            (GAP + problem.impact, IMPACT_STYLES[problem.impact]),
            GAP + problem.summary,
            (GAP + problem.id, Style.DIM),
            f"{GAP}{problem.waived:,} waived" if problem.waived else "",
        )
    for lint in found.lints:
        yield Line(_FAILS, (f"lint {lint.rule}", Style.BOLD), GAP, lint.summary)
    if left_out := found.left_out():
        yield Line(left_out, indent=2)


def _steady(found: Outline) -> Iterator[Line]:
    rows = found.steady_rows()
    width = max((len(name) for name, _ in rows if len(name) <= _WIDEST_ALIGNED), default=0)
    for name, verdict in rows:
        yield Line(_PASSES, name.ljust(width), GAP, (verdict, Style.GREEN))


def _advice(summary: Summary) -> Iterator[Line]:
    labelled = Labels(None)
    for sentence, commands in skipped_groups(summary):
        yield from labelled("skip", [sentence])
        yield from labelled("", commands, Style.DIM)
    for note in [*job_phrases.notes(summary), *job_phrases.unused_waiver_sentences(summary)]:
        yield from labelled("note", [note])
    if template := waiver_text.suggested_waivers(summary):
        yield from labelled("waive", [waiver_text.how_to_waive(summary), *template], Style.DIM)


def _outcome(summary: Summary) -> Iterator[Line]:
    if summary.toolchains:
        yield Line((job_phrases.scope_lead(summary), Style.DIM))
    for toolchain in summary.toolchains:
        yield Line((job_phrases.toolchain_phrase(toolchain), Style.DIM), indent=4)
    if conditions := job_phrases.conditions_sentence(summary):
        yield Line((conditions, Style.DIM))
    if summary.url:
        yield Line((summary.url, Style.DIM))
    done = summary.state is JobState.DONE
    style = (Style.GREEN if summary.passed else Style.RED) if done else Style.YELLOW
    yield Line(
        (f"{job_phrases.outcome_word(summary)}. ", style), job_phrases.outcome_detail(summary)
    )
