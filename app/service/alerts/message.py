"""What a job changed about the problems of its branch, and the Slack message that tells of it.

Slack allows 50 blocks, 3,000 characters in a section and 150 in a header. The counts and the
lengths here keep any message well inside those.
"""

import html
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from app.history.branches import CLEAN_JOBS_TO_CLEAR
from app.model.problems import Cause
from app.reports import build_phrases, cause_text, job_phrases, omissions
from app.reports.comparison_text import headline
from app.reports.terminal import printable
from app.service.store.tables import JobRow
from bitcode.comparison import Impact
from bitcode.wording import counted


@dataclass(frozen=True, slots=True)
class Raised:
    """A cause, with only those of its builds that are news."""

    cause: Cause
    impact_before: Impact | None = None
    """Set if a build had a problem already, and this one is worse."""
    chain: Sequence[str] = ()
    """The way from its first build to a final file, if the whole build was run."""


@dataclass(frozen=True, slots=True)
class Cleared:
    problem: str
    summary: str
    builds: list[str]


@dataclass(slots=True)
class News:
    raised: list[Raised] = field(default_factory=list)
    cleared: list[Cleared] = field(default_factory=list)
    known: int = 0
    """How many problems showed again, no worse than before."""


MAX_PROBLEMS = 5
_MAX_NAMES = 3
_MAX_URL_CHARACTERS = 500

Block = dict[str, Any]


def job_message(project: str, job: JobRow, news: News, public_url: str) -> Block:
    page = f"{public_url.rstrip('/')}/jobs/{job.id}"
    title = f"{_escaped(project, 60)}: {_headline(news)}"
    where = [f"Branch {_code(job.branch)}"] if job.branch else []
    if job.commit:
        where.append(f"Commit {_code(job.commit[: job_phrases.SHORT_DIGEST])}")
    if job.summary.published:
        where.append("Reported by its client")
    overview = f"{'  ·  '.join(where)}\n{job_phrases.outcome_detail(job.summary)}".strip()
    noun = omissions.noun(job.summary)
    blocks = [
        {"type": "header", "text": {"type": "plain_text", "text": title, "emoji": False}},
        _section(overview),
        *(_section(_raised(each, page, noun)) for each in news.raised[:MAX_PROBLEMS]),
        *(_section(_cleared(each)) for each in news.cleared[:MAX_PROBLEMS]),
    ]
    footer = [_link(page, "Open the job")]
    if job.summary.ci_url:
        footer.append(_link(job.summary.ci_url, "CI run"))
    for count, what in [
        (len(news.raised) - MAX_PROBLEMS, "more new or worse problem"),
        (len(news.cleared) - MAX_PROBLEMS, "more cleared problem"),
        (news.known, "known problem"),
    ]:
        if count > 0:
            footer.append(f"{counted(count, what)} not shown")
    blocks.append({"type": "context", "elements": [_mrkdwn("  ·  ".join(filter(None, footer)))]})
    return _message(title, blocks)


def trial_message(project: str) -> Block:
    text = (
        f"Alerts for {_code(project)} reach this channel. shaderaudit will post here when a "
        "problem is new on a branch, gets worse or clears."
    )
    return _message(f"{_escaped(project, 60)}: a trial message from shaderaudit", [_section(text)])


def _headline(news: News) -> str:
    worse = sum(each.impact_before is not None for each in news.raised)
    new, cleared = len(news.raised) - worse, len(news.cleared)
    parts = [
        (new, counted(new, "new problem")),
        (worse, f"{counted(worse, 'problem')} got worse"),
        (cleared, f"{counted(cleared, 'problem')} cleared"),
    ]
    return ", ".join(words for count, words in parts if count)


def _raised(raised: Raised, page: str, noun: str) -> str:
    cause, problem = raised.cause, raised.cause.problems[0]
    if raised.impact_before is None:
        lead = "*New*"
    elif raised.impact_before.rank < problem.impact.rank:
        lead = f"*Worse* (the impact was {raised.impact_before})"
    else:
        lead = "*Worse* (it has reached another output)"
    lines = [
        f":red_circle: {lead} in {counted(cause.count, noun)}, {headline(problem)}",
        _code(problem.summary, 300),
        _names([example.name for example in problem.examples], problem.count),
    ]
    if raised.chain[1:]:
        lines.append(f"Reaches {_code(' → '.join(raised.chain), 400)}")
    others = list(cause_text.other_problems(cause))
    for label, other in others[:_MAX_NAMES]:
        builds = counted(other.count, noun)
        lines.append(f"{label.capitalize()} problem {_code(other.id)}, in {builds}")
    if more := len(cause.problems[1:][_MAX_NAMES:]):
        lines.append(f"And {counted(more, 'more problem')}")
    if found := cause.factors and build_phrases.cause_sentence(problem.diagnosis):
        lines.append(f"Cause: {_code(found, 200)}")
    if fault := cause.fault:
        verb = "May be" if fault.tentative else "Resembles"
        lines.append(f"{verb} {_link(fault.url, fault.title)}")
    link = _link(f"{page}/builds/{problem.examples[0].number}", "See what differs")
    return "\n".join([*lines, f"{link}  ·  problem {_code(problem.id)}"])


def _cleared(cleared: Cleared) -> str:
    return (
        f":white_check_mark: *Cleared* after {CLEAN_JOBS_TO_CLEAR} clean jobs in a row: "
        f"problem {_code(cleared.problem)}\n{_code(cleared.summary, 300)}\n"
        f"It was in {_names(cleared.builds, len(cleared.builds))}"
    )


def _names(names: list[str], count: int) -> str:
    shown = names[:_MAX_NAMES]
    rest = f" and {count - len(shown):,} more" if count > len(shown) else ""
    return ", ".join(map(_code, shown)) + rest


def _message(fallback: str, blocks: list[Block]) -> Block:
    return {"text": fallback, "mrkdwn": False, "unfurl_links": False, "blocks": blocks}


def _section(text: str) -> Block:
    return {"type": "section", "text": _mrkdwn(text)}


def _mrkdwn(text: str) -> Block:
    # Unless text is `verbatim`, Slack turns a bare @channel or URL in it into a mention or a link.
    return {"type": "mrkdwn", "text": text, "verbatim": True}


def _code(text: str, most: int = 120) -> str:
    """Slack has no escape for `*`, `_` and `~`, but leaves them alone between backticks."""
    return f"`{_escaped(text.replace('`', '’'), most)}`"


def _link(url: str, label: str) -> str:
    """Empty if the URL is too long to fit."""
    target = html.escape(printable(url), quote=False).replace("|", "%7C")
    return f"<{target}|{_escaped(label, 150)}>" if len(target) <= _MAX_URL_CHARACTERS else ""


def _escaped(text: str, most: int) -> str:
    """Cut to `most` UTF-16 units, counted after escaping, and never inside an entity."""
    kept = []
    for character in printable(text):
        kept.append(html.escape(character, quote=False))
        most -= len(kept[-1].encode("utf-16-le")) // 2
        if most < 0:
            return "".join(kept[:-1]) + "…"
    return "".join(kept)
