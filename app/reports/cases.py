"""Writes up each cause, and each kind of failure, once: a title and one worked example."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from app.model.report import BuildReport, Summary
from app.reports import build_phrases, cause_text
from app.reports.build_text import Labels, build_lines
from app.reports.comparison_text import headline
from app.reports.omissions import noun
from app.reports.outline import DetailedCause, Group, Outline
from app.reports.terminal import Line, Style
from bitcode.comparison import Impact
from bitcode.wording import counted
from workers.model.results import Verdict

GAP = "   "

_MAX_OTHERS = 5


@dataclass(frozen=True, slots=True)
class Case:
    title: str
    """A build's name if `count` is 1; otherwise our own words."""
    count: int
    fails: bool
    verdict: str
    impact: Impact | None
    lines: list[Line]
    headline: str = ""
    """What the impact means for this case."""
    links: Sequence[tuple[str, str]] = ()
    """The label and the address of each page that says more."""


def cases(found: Outline, summary: Summary, *, brief: bool = False) -> list[Case]:
    """Those that fail the job come first."""
    written = [
        *(_problem(detailed, summary, brief) for detailed in found.detailed),
        *(_failure(group, summary, brief) for group in found.failures.values()),
    ]
    return sorted(written, key=lambda case: not case.fails)


def _problem(detailed: DetailedCause, summary: Summary, brief: bool) -> Case:
    cause, problem, example = detailed.cause, detailed.problem, detailed.example
    labelled = Labels(example.comparison if example else None)
    runs = build_phrases.runs_phrase(example) if example else problem.summary
    lines: list[Line] = []
    if cause.count > 1:
        seen = "" if problem.verdict is Verdict.DIFFERENT else GAP + runs
        lines += labelled("e.g.", [problem.examples[0].name + seen], Style.BOLD)
    if example:
        lines += build_lines(example, summary, brief=brief)
    lines += labelled("also", others([each.name for each in problem.examples], problem.count))
    lines += labelled("waived", build_phrases.waived_sentences(problem, detailed.waivers))
    if allowed := problem.allowed:
        lines += labelled("policy", [f"fail_on lets {counted(allowed, noun(summary))} pass"])
    if problem.old:
        lines += labelled(
            "policy", [f"the baseline lets {counted(problem.old, noun(summary))} pass"]
        )
    if problem.unshipped:
        spare = counted(problem.unshipped, "command")
        lines += labelled("policy", [f"--ships lets {spare} pass: no file that it names differs"])
    lines += labelled("id", [problem.id, cause_text.reach_sentence(problem, summary)])
    for label, other in cause_text.other_problems(cause):
        lines += labelled(label, [cause_text.problem_sentence(other), f"id {other.id}"])
    lines += labelled("note", [cause_text.left_out_sentence(cause)])
    return Case(
        title=cause_text.title(cause, noun(summary)),
        count=cause.count,
        fails=problem.failing > 0,
        verdict=runs if cause.count == 1 else "",
        impact=None if example and not build_phrases.shows_impact(example) else problem.impact,
        links=_links(example, summary),
        lines=lines,
        headline=cause_text.impacts_phrase(cause) or headline(problem),
    )


def _failure(group: Group, summary: Summary, brief: bool) -> Case:
    example, several = group.example, group.count > 1
    labelled = Labels(example.comparison)
    return Case(
        title=f"{group.count:,} {noun(summary)}s with the same message"
        if several
        else example.name,
        count=group.count,
        fails=True,
        verdict=build_phrases.runs_phrase(example),
        impact=None,
        links=_links(example, summary),
        lines=[
            *labelled("e.g.", [example.name] if several else [], Style.BOLD),
            *build_lines(example, summary, brief=brief),
            *labelled("also", others(group.names, group.count)),
        ],
    )


def _links(example: BuildReport | None, summary: Summary) -> list[tuple[str, str]]:
    if not example:
        return []
    page = build_phrases.build_url(summary, example.number)
    known = [(fault.title, fault.url) for fault in example.known]
    return [("Open this build", page), *known] if page else known


def others(names: list[str], count: int) -> Iterator[str]:
    """The names after the first, which is the example's."""
    shown = names[1:] if count - 1 <= _MAX_OTHERS else names[1:_MAX_OTHERS]
    yield from shown
    if hidden := count - 1 - len(shown):
        yield f"and {hidden:,} more"
