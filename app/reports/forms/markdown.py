"""The report as Markdown, for a CI job's summary or a comment on a pull request."""

import re
from collections.abc import Iterable, Iterator
from urllib.parse import quote

from app.model.report import JobState, Report, Summary
from app.reports import baseline_text, job_phrases, waiver_text
from app.reports.cases import Case, cases
from app.reports.omissions import coverage_sentence, noun, skipped_groups, unrepeatable_groups
from app.reports.outline import Outline, outline
from app.reports.terminal import Line, defused, inert, printable
from bitcode.wording import clipped

MAX_BYTES = 1_000_000
"""GitHub drops a step's summary that is larger than 1 MiB."""

_FAILS, _ALLOWED, _PASSES = "❌", "⚠️", "✅"
_MAX_BLOCK_LINES = 120
_MAX_LINE_CHARACTERS = 2000
_MARKUP = re.compile(r"(https?://[\w./:%#?=&~+-]*[\w/])|[\\`*_\[\]<>&|~$@]|^[#+=:-]")
_LIST_NUMBER = re.compile(r"^[0-9]+(?=[.)])")


def render(report: Report) -> Iterator[str]:
    return document(_blocks(report))


def document(blocks: Iterable[str]) -> Iterator[str]:
    left = MAX_BYTES
    for block in map(defused, blocks):
        left -= len(block.encode()) + 2
        if left < 0:
            yield "The rest does not fit in a job summary: see the JSON or HTML report.\n"
            return
        yield block + "\n\n"


def _blocks(report: Report) -> Iterator[str]:
    summary, found = report.summary, outline(report)
    yield from _heading(summary)
    if summary.baseline:
        yield f"### {plain(baseline_text.heading(summary))}"
        rows = baseline_text.rows(summary)
        yield "\n".join(f"- **{row.label.capitalize()}:** {plain(str(row))}" for row in rows)
    for case in cases(found, summary):
        yield from case_blocks(case)
    for heading, items in [
        ("Also found", _briefly(found, summary)),
        ("No differences", (f"{_PASSES} {_code(n)}: {words}" for n, words in found.steady_rows())),
        ("Skipped", _commands(skipped_groups(summary))),
        ("Not repeated alone", _commands(unrepeatable_groups(summary))),
        ("Not reused", (plain(f"{group}: {why}") for why, group in found.not_reused.items())),
        (
            "Notes",
            map(
                plain, [*job_phrases.notes(summary), *job_phrases.unused_waiver_sentences(summary)]
            ),
        ),
    ]:
        if bullets := [f"- {item}" for item in items]:
            yield f"### {heading}\n\n" + "\n".join(bullets)
    if template := waiver_text.suggested_waivers(summary):
        yield plain(waiver_text.how_to_waive(summary))
        yield _fenced(map(Line, template), "toml", whole=True)


def title(outcome: str, *, passed: bool | None) -> str:
    mark = "⏳" if passed is None else _PASSES if passed else _FAILS
    return f"## {mark} shaderaudit: {outcome.lower()}"


def _heading(summary: Summary) -> Iterator[str]:
    going = summary.state in (JobState.QUEUED, JobState.RUNNING)
    yield title(job_phrases.outcome_word(summary), passed=None if going else bool(summary.passed))
    yield plain(job_phrases.outcome_detail(summary))
    context = [
        summary.branch and f"Branch {_code(summary.branch)}",
        summary.commit and f"Commit {_code(summary.commit)}",
        summary.url and _link("Open the job", summary.url),
    ]
    scope = f"{coverage_sentence(summary)} {job_phrases.scope_sentence(summary)}"
    yield from filter(None, [" · ".join(filter(None, context)), plain(scope)])


def case_blocks(case: Case) -> Iterator[str]:
    name = _code(case.title) if case.count == 1 else case.title
    impact = case.impact and case.headline
    verdict = plain("; ".join(filter(None, [case.verdict, impact])))
    yield f"### {_FAILS if case.fails else _ALLOWED} {name}" + f"\n\n**{verdict}**" * bool(verdict)
    yield _fenced(case.lines, "text")
    if case.links:
        yield " · ".join(_link(label, url) for label, url in case.links)


def _briefly(found: Outline, summary: Summary) -> Iterator[str]:
    for problem in found.listed:
        name = job_phrases.problem_title(problem, noun(summary))
        yield (
            f"{_FAILS if problem.failing else _ALLOWED} "
            f"{_code(name) if problem.count == 1 else name} ({problem.impact}): "
            f"{plain(problem.summary)}, problem {_code(problem.id)}"
            + (f", {problem.waived:,} waived" if problem.waived else "")
        )
    for lint in found.lints:
        yield f"{_FAILS} Lint {_code(lint.rule)}: {plain(lint.summary)}"
    yield from filter(None, [found.left_out()])


def _commands(groups: Iterable[tuple[str, list[str]]]) -> Iterator[str]:
    for sentence, commands in groups:
        yield "\n  - ".join([plain(sentence), *map(_code, commands)])


def plain(text: str) -> str:
    """Escapes text so that none of it is markup. A bare URL still links, but only to itself."""

    def escaped(found: re.Match[str]) -> str:
        if found[1]:
            return f"<{found[1]}>"
        # GitHub finds mentions after it has removed backslashes.
        return "@&#8203;" if found[0] == "@" else "\\" + found[0]

    text = _MARKUP.sub(escaped, defused(printable(clipped(text.strip(), _MAX_LINE_CHARACTERS))))
    return _LIST_NUMBER.sub(r"\g<0>\\", text)


def _code(text: str) -> str:
    text = printable(clipped(text, _MAX_LINE_CHARACTERS))
    ticks = _backticks(text, 1)
    return f"{ticks} {text} {ticks}" if "`" in text else f"`{text}`"


def _fenced(lines: Iterable[Line], language: str, *, whole: bool = False) -> str:
    shown = [clipped(str(inert(line)), _MAX_LINE_CHARACTERS) for line in lines]
    if len(shown) > _MAX_BLOCK_LINES and not whole:
        # The cause, the command and the id come last.
        half = _MAX_BLOCK_LINES // 2
        shown[half:-half] = ["…"]
    text = "\n".join(shown)
    fence = _backticks(text, 3)
    return f"{fence}{language}\n{text}\n{fence}"


def _backticks(text: str, least: int) -> str:
    """Gives more backticks than the text has in a row, so that it cannot end its code early."""
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _link(label: str, url: str) -> str:
    return f"[{plain(label)}]({quote(url, safe=':/?#=&%')})"
