"""The report as people read it in a terminal or a CI log: problems first, the outcome last."""

from collections.abc import Iterator

from app.judging.report import JobState, Problem, Report, Summary
from app.reports import phrases
from app.reports.build_text import Labels, build_lines
from app.reports.comparison_text import IMPACT_STYLES
from app.reports.inert import inert
from app.reports.outline import MOST_NAMED, MOST_WORKED, Group, Outline, Worked, outline
from app.reports.terminal import Line, Style, print_lines
from bitcode.wording import counted
from workers.audit.results import Verdict

MOST_LISTED = 100
_INDENT = 4
_GAP = "   "
_FAILS, _ALLOWED, _PASSES = ("✗ ", Style.RED), ("! ", Style.YELLOW), ("✓ ", Style.GREEN)


def render(report: Report) -> Iterator[str]:
    return (f"{line}\n" for line in _lines(report))


def print_report(report: Report) -> None:
    """Writes to stdout, in colour if a person is watching."""
    print_lines(_lines(report))


def _lines(report: Report) -> Iterator[Line]:
    summary, found = report.summary, outline(report)
    paragraphs = [
        *(_problem(worked, summary) for worked in found.worked.values()),
        _other_problems(summary.problems[MOST_WORKED:]),
        *(_failure(group, summary) for group in found.failures.values()),
        _other_failures(found),
        _lints(summary),
        _steady(found),
        _advice(summary),
    ]
    for paragraph in paragraphs:
        if lines := list(paragraph):
            yield from map(inert, [*lines, Line()])
    yield from map(inert, _outcome(summary))


def _problem(worked: Worked, summary: Summary) -> Iterator[Line]:
    problem, example = worked.problem, worked.example
    labelled = Labels(example, _INDENT)
    mark = _FAILS if problem.failing else _ALLOWED
    impact = (phrases.impact_phrase(problem.impact), IMPACT_STYLES[problem.impact])
    name = problem.examples[0].name
    runs = phrases.runs_phrase(example) if example else problem.summary
    if example and phrases.compiles_sometimes(example):
        impact = ("", Style.PLAIN)
    if problem.count == 1:
        yield Line(mark, (name, Style.BOLD), _GAP, runs, _GAP, impact)
    else:
        yield Line(mark, (phrases.problem_title(problem), Style.BOLD), _GAP, impact)
        shared = problem.verdict is Verdict.DIFFERENT
        yield from labelled("e.g.", [name if shared else name + _GAP + runs], Style.BOLD)
    if example:
        yield from build_lines(example, summary, _INDENT)
    yield from labelled("also", _others([each.name for each in problem.examples], problem.count))
    yield from labelled("waived", phrases.waived_sentences(problem, worked.waivers))
    if allowed := problem.count - problem.waived - problem.failing:
        yield from labelled("policy", [f"fail_on lets {counted(allowed, 'build')} pass"])
    yield from labelled("id", [problem.id])


def _others(names: list[str], count: int) -> Iterator[str]:
    """The names after the first, which is the example's."""
    shown = names[1:] if count <= 6 else names[1:5]
    yield from shown
    if hidden := count - 1 - len(shown):
        yield f"and {hidden:,} more"


def _other_problems(problems: list[Problem]) -> Iterator[Line]:
    for problem in problems[:MOST_LISTED]:
        yield Line(
            _FAILS if problem.failing else _ALLOWED,
            (phrases.problem_title(problem), Style.BOLD),
            _GAP,
            (problem.impact, IMPACT_STYLES[problem.impact]),
            f"{_GAP}{problem.summary}{_GAP}",
            (problem.id + (f"{_GAP}{problem.waived:,} waived" * bool(problem.waived)), Style.DIM),
        )
    if len(problems) > MOST_LISTED:
        yield Line(
            f"  and {counted(len(problems) - MOST_LISTED, 'more problem')}, in the JSON report"
        )


def _failure(group: Group, summary: Summary) -> Iterator[Line]:
    example = group.example
    labelled = Labels(example, _INDENT)
    fate = (phrases.runs_phrase(example), Style.RED)
    if group.count == 1:
        yield Line(_FAILS, (example.name, Style.BOLD), _GAP, fate)
    else:
        yield Line(
            _FAILS, (f"{group.count:,} builds with the same message", Style.BOLD), _GAP, fate
        )
        yield from labelled("e.g.", [example.name], Style.BOLD)
    yield from build_lines(example, summary, _INDENT)
    yield from labelled("also", _others(group.names, group.count))


def _other_failures(found: Outline) -> Iterator[Line]:
    if found.other_failures:
        yield Line(_FAILS, phrases.other_failures_sentence(found.other_failures))


def _lints(summary: Summary) -> Iterator[Line]:
    for lint in summary.lints[:MOST_LISTED]:
        yield Line(_FAILS, (f"lint {lint.rule}", Style.BOLD), _GAP, lint.summary)
    if len(summary.lints) > MOST_LISTED:
        hidden = counted(len(summary.lints) - MOST_LISTED, "more lint")
        yield Line(f"  and {hidden}, in the JSON report")


def _steady(found: Outline) -> Iterator[Line]:
    groups = [found.steady[key] for key in sorted(found.steady, reverse=True)]
    few = sum(group.count for group in groups) <= MOST_NAMED
    rows = [
        (name, phrases.runs_phrase(group.example))
        for group in groups
        for name in (group.names if few else [counted(group.count, "build")])
    ]
    width = max((len(name) for name, _ in rows if len(name) <= 60), default=0)
    for name, verdict in rows:
        yield Line(_PASSES, name.ljust(width), _GAP, (verdict, Style.GREEN))


def _advice(summary: Summary) -> Iterator[Line]:
    labelled = Labels(None, 0)
    for note in phrases.notes(summary):
        yield from labelled("note", [note])
    for sentence in phrases.unused_waiver_sentences(summary):
        yield from labelled("note", [sentence])
    if failing := next((problem for problem in summary.problems if problem.failing), None):
        how = "To accept a problem for now, add its id to shaderaudit.toml:"
        yield from labelled("waive", [how, *phrases.waiver_template(failing)], Style.DIM)


def _outcome(summary: Summary) -> Iterator[Line]:
    if scope := phrases.scope_sentence(summary):
        yield Line((scope, Style.DIM))
    if summary.url:
        yield Line((summary.url, Style.DIM))
    done = summary.state is JobState.DONE
    style = (Style.GREEN if summary.passed else Style.RED) if done else Style.YELLOW
    yield Line((f"{phrases.outcome_word(summary)}. ", style), phrases.outcome_detail(summary))
