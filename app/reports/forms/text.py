"""The report as people read it in a terminal or a CI log: problems first, the outcome last.

A terminal gets the short report unless `--verbose` is given. A file gets the full one.
"""

import shutil
import sys
import textwrap
from collections.abc import Iterable, Iterator

from app.model.report import JobState, Report, Summary
from app.reports import baseline_text, job_phrases, note_text, omissions, waiver_text
from app.reports.build_phrases import shared_phrase
from app.reports.build_text import Labels, shortened
from app.reports.cases import GAP, Case, cases
from app.reports.comparison_text import IMPACT_STYLES, headline
from app.reports.outline import Group, Outline, outline
from app.reports.terminal import Line, Span, Style, inert, print_lines
from bitcode.wording import clipped, counted, listed
from workers.model.notes import NoteKind
from workers.model.results import Verdict

FAILS, ALLOWED, PASSES = ("✗ ", Style.RED), ("! ", Style.YELLOW), ("✓ ", Style.GREEN)
_WIDEST_ALIGNED = 60
_SHORT_COMMAND = 90
_SHORT_NAME = 50


def render(report: Report) -> Iterator[str]:
    return (f"{inert(line)}\n" for line in _full(report))


def print_report(report: Report, *, verbose: bool) -> None:
    print_wrapped(_full(report) if verbose else _short(report))


def print_wrapped(lines: Iterable[Line]) -> None:
    """Writes to stdout: in colour, and wrapped to the window, if a person is watching."""
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize
    print_lines(inert(piece) for line in lines for piece in _wrapped(line, width))


def paragraphs(*each: Iterable[Line]) -> Iterator[Line]:
    """Follows each of these that has any lines with a blank one."""
    for paragraph in each:
        line = None
        for line in paragraph:
            yield line
        if line:
            yield Line()


def case_lines(case: Case) -> Iterator[Line]:
    impact = case.impact
    yield Line(
        FAILS if case.fails else ALLOWED,
        (case.title, Style.BOLD),
        (GAP + case.verdict if case.verdict else "", Style.PLAIN if impact else Style.RED),
        (GAP + case.headline, IMPACT_STYLES[impact]) if impact else "",
    )
    yield from (Line(*line.spans, indent=4) for line in case.lines)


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


def _full(report: Report) -> Iterator[Line]:
    summary, found = report.summary, outline(report)
    yield from paragraphs(
        _baseline(summary),
        *map(case_lines, cases(found, summary)),
        _briefly(found, summary),
        _steady(found),
        _not_reused(report) if found.not_reused else (),
        _advice(summary),
    )
    yield from _scope(summary)
    yield _outcome(summary)


def _short(report: Report) -> Iterator[Line]:
    """Shows only what fails the job in any detail, so a pass takes four lines at most."""
    summary, found = report.summary, outline(report)
    if summary.passed:
        yield from list(_tolerated(summary)) or _steady_in_short(found)
        if caveats := _caveats(summary):
            yield Line(ALLOWED, " ".join(caveats))
    else:
        failing = [case for case in cases(found, summary, brief=True) if case.fails]
        yield from paragraphs(
            *map(case_lines, failing), _briefly(found, summary), _advice_in_short(summary)
        )
        yield from [*_tolerated(summary), *_steady_in_short(found)]
    more = "digests, conditions and waiver text" if summary.failing else "conditions and notes"
    said = [omissions.coverage_sentence(summary), f"--verbose gives the {more}.", summary.url]
    yield Line((" ".join(filter(None, said)), Style.DIM))
    yield _outcome(summary)


def _baseline(summary: Summary) -> Iterator[Line]:
    if summary.baseline:
        yield Line((baseline_text.heading(summary), Style.BOLD))
    for row in baseline_text.rows(summary):
        yield Line((f"{row.label:15}", Style.CYAN), str(row), indent=4)


def _briefly(found: Outline, summary: Summary) -> Iterator[Line]:
    for problem in found.listed:
        yield Line(
            FAILS if problem.failing else ALLOWED,
            (job_phrases.problem_title(problem, omissions.noun(summary)), Style.BOLD),
            (GAP + problem.impact, IMPACT_STYLES[problem.impact]),
            GAP + problem.summary,
            (GAP + problem.id, Style.DIM),
            f"{GAP}{problem.waived:,} waived" if problem.waived else "",
        )
    for lint in found.lints:
        yield Line(FAILS, (f"lint {lint.rule}", Style.BOLD), GAP, lint.summary)
    if left_out := found.left_out():
        yield Line(left_out, indent=2)


def _steady(found: Outline) -> Iterator[Line]:
    rows = found.steady_rows()
    width = max((len(name) for name, _ in rows if len(name) <= _WIDEST_ALIGNED), default=0)
    for name, verdict in rows:
        yield Line(PASSES, name.ljust(width), GAP, (verdict, Style.GREEN))


def _steady_in_short(found: Outline) -> Iterator[Line]:
    """Gives one line for all the builds that showed no difference, if there are any."""
    by_verdict: dict[Verdict, list[tuple[str, Group]]] = {}
    for words, group in found.steady_groups():
        by_verdict.setdefault(group.example.verdict, []).append((words, group))
    spans: list[Span] = []
    for pairs in by_verdict.values():
        groups = [group for _, group in pairs]
        count = sum(group.count for group in groups)
        names = ", ".join(name for group in groups for name in group.names)
        fits = count == 1 or (count <= 3 and len(names) <= _WIDEST_ALIGNED)
        who = names if fits else counted(count, "build")
        said = pairs[0][0] if len(pairs) == 1 else shared_phrase([g.example for g in groups])
        spans += ["; " * bool(spans), who, GAP, (said, Style.GREEN)]
    if spans:
        yield Line(PASSES, *spans)


def _tolerated(summary: Summary) -> Iterator[Line]:
    """Gives one line for all the differences that do not fail the job, if there are any."""
    if problems := [problem for problem in summary.problems if not problem.failing]:
        names = [*dict.fromkeys(e.name for problem in problems for e in problem.examples)][:3]
        has_more = len(problems) > 3 or any(
            example.name not in names for problem in problems for example in problem.examples
        )
        who = ", ".join(clipped(name, _SHORT_NAME) for name in names) + " and more" * has_more
        worst = max(problems, key=lambda problem: problem.impact.rank)
        yield Line(
            ALLOWED,
            (who, Style.BOLD),
            GAP,
            (headline(worst), IMPACT_STYLES[worst.impact]),
            f"{GAP}{', '.join(job_phrases.excuses(problems))}",
        )


def _caveats(summary: Summary) -> list[str]:
    """Gives what even a short report must say: where the job covers less than one would think."""
    said = []
    if missed := [n for n in summary.not_applied if n not in summary.unmet]:
        said.append(f"This machine could not vary {listed((n.subject for n in missed), 10)}.")
    if any(note.kind is NoteKind.ROOT_MOVED for note in summary.note_facts):
        said.append("The sources could not be shown at their real path.")
    changed = (n.subject for n in summary.note_facts if n.kind is NoteKind.RECORDED_INPUT_CHANGED)
    if files := listed(changed, 3):
        said.append(f"The recording is out of date, since {files} changed after it: record again.")
    said += (f"Absent from this job: {row.names}." for row in baseline_text.absent(summary, 3))
    return said


def _advice_in_short(summary: Summary) -> Iterator[Line]:
    labelled = Labels(None)
    for sentence, commands in omissions.skipped_groups(summary) if summary.strict else ():
        yield from labelled("skip", [sentence])
        yield from labelled("", (shortened(each, _SHORT_COMMAND) for each in commands), Style.DIM)
    unused = job_phrases.unused_waiver_sentences(summary) if summary.failing else ()
    for note in [*map(note_text.sentence, summary.unmet), *_caveats(summary), *unused]:
        yield from labelled("note", [note])
    if template := waiver_text.suggested_waivers(summary, only_replacements=True):
        yield from labelled("waive", [waiver_text.how_to_waive(summary), *template], Style.DIM)


def _not_reused(report: Report) -> Iterator[Line]:
    yield Line(("Not reused", Style.BOLD))
    for build in report.builds():
        if build.not_reused:
            yield Line(f"{build.name}: {note_text.why_not_reused(build.not_reused)}", indent=4)


def _advice(summary: Summary) -> Iterator[Line]:
    labelled = Labels(None)
    for label, groups in (
        ("skip", omissions.skipped_groups(summary)),
        ("alone", omissions.unrepeatable_groups(summary)),
    ):
        for sentence, commands in groups:
            yield from labelled(label, [sentence])
            yield from labelled("", commands, Style.DIM)
    for note in [*job_phrases.notes(summary), *job_phrases.unused_waiver_sentences(summary)]:
        yield from labelled("note", [note])
    if template := waiver_text.suggested_waivers(summary):
        yield from labelled("waive", [waiver_text.how_to_waive(summary), *template], Style.DIM)


def _scope(summary: Summary) -> Iterator[Line]:
    if covered := omissions.coverage_sentence(summary):
        yield Line((covered, Style.DIM))
    if summary.toolchains:
        yield Line((job_phrases.scope_lead(summary), Style.DIM))
    for toolchain in summary.toolchains:
        yield Line((job_phrases.toolchain_phrase(toolchain), Style.DIM), indent=4)
    if conditions := job_phrases.conditions_sentence(summary):
        yield Line((conditions, Style.DIM))
    if summary.url:
        yield Line((summary.url, Style.DIM))


def _outcome(summary: Summary) -> Line:
    done = summary.state is JobState.DONE
    style = (Style.GREEN if summary.passed else Style.RED) if done else Style.YELLOW
    return Line(
        (f"{job_phrases.outcome_word(summary)}. ", style), job_phrases.outcome_detail(summary)
    )
