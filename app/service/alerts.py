"""Tells a project's Slack channel when a problem appears, gets worse or clears.

A job's news becomes a message in the outbox, which is a table. Messages leave it in order, at most
one a second to each webhook. All state is in its rows, so any number of servers may deliver them
and any may be killed. A webhook's URL is a secret, so no error or log line here holds it.
"""

import asyncio
import html
import logging
import re
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import partial
from operator import call
from typing import Any

import httpx
from pydantic import AnyUrl
from sqlalchemy import and_, case, delete, func, or_, select, update
from sqlalchemy.orm import Session

from app.history.branches import CLEAN_JOBS_TO_CLEAR
from app.model.problems import Cause
from app.reports import build_phrases, cause_text, job_phrases, omissions
from app.reports.comparison_text import headline
from app.reports.terminal import printable
from app.service.store.database import Database
from app.service.store.tables import DeliveryState, JobRow, OutboxMessage, Project, now
from bitcode.comparison import Impact
from bitcode.wording import counted
from workers.errors import TroubleError

log = logging.getLogger(__name__)

# Slack allows 50 blocks, 3,000 characters in a section and 150 in a header. These limits, and the
# lengths to which texts are cut below, keep any message well inside those.
MAX_PROBLEMS = 5
_MAX_NAMES = 3
_MAX_URL_CHARACTERS = 500

PAUSE = timedelta(seconds=1)
CLAIM = timedelta(seconds=45)
"""Longer than a post can take. If its sender dies, the message is sent again after this."""
MAX_BACKOFF_SECONDS = 600
GIVE_UP_AFTER = timedelta(hours=24)
STALE_AFTER = timedelta(days=14)
"""An alert that failed is shown, and can be sent again, until it is this old."""
TIMEOUT_SECONDS = 10
"""For the whole of a post, however slowly its answer trickles in."""
_LOOPBACK = ("localhost", "127.0.0.1", "[::1]")
_TRANSIENT = (408, 429)
# Slack's reasons are words such as `channel_is_archived`. Any other body might echo the URL.
_REASON = re.compile(rb"[a-z_]{1,60}")

# httpx logs the URL of every request, so its log is muted while we post.
_posting = ContextVar("posting", default=False)
logging.getLogger("httpx").addFilter(lambda record: not _posting.get())

Block = dict[str, Any]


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
    """Gives a link in Slack's markup, or nothing if the URL is too long to fit."""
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


class WebhookError(TroubleError):
    def __init__(self, message: str, *, transient: bool = False, retry_after: int = 0) -> None:
        super().__init__(message)
        self.transient = transient
        self.retry_after = retry_after


def checked_url(text: str) -> str:
    """Gives the webhook's URL that an operator pasted or piped, or says what is wrong with it."""
    try:
        (word,) = text.split()
        url = AnyUrl(word)
    except ValueError:
        raise WebhookError("that is not a URL: expected https://hooks.slack.com/...") from None
    if url.scheme != "https" and not (url.scheme == "http" and url.host in _LOOPBACK):
        raise WebhookError("a webhook's URL must start with https://")
    if re.match("/(workflows|triggers)/", url.path or "") and url.host == "hooks.slack.com":
        raise WebhookError(
            "that URL starts a Slack workflow, which cannot show our messages: "
            "make an incoming webhook, whose URL has /services/ in it"
        )
    return str(url)


def post(url: str, payload: str) -> None:
    """Returns only if the message was accepted. Redirects are not followed."""
    hushed = _posting.set(True)
    try:
        asyncio.run(asyncio.wait_for(_post(url, payload), TIMEOUT_SECONDS))
    except (httpx.HTTPError, UnicodeError, TimeoutError) as error:
        message = f"Slack could not be reached ({type(error).__name__})"
        raise WebhookError(message, transient=True) from None
    finally:
        _posting.reset(hushed)


async def _post(url: str, payload: str) -> None:
    headers = {"Content-Type": "application/json"}
    async with (
        httpx.AsyncClient(timeout=None, trust_env=AnyUrl(url).host not in _LOOPBACK) as client,
        client.stream("POST", url, content=payload, headers=headers) as response,
    ):
        if not response.is_success:
            raise _refusal(response, await anext(response.aiter_bytes(100), b""))


def _refusal(response: httpx.Response, start: bytes) -> WebhookError:
    status = response.status_code
    body = start.strip()
    told = _REASON.fullmatch(body) and body not in response.url.raw_path
    reason = body.decode() if told else httpx.codes.get_reason_phrase(status)
    wait = re.fullmatch(r"[0-9]{1,9}", response.headers.get("Retry-After", ""))
    return WebhookError(
        f"Slack answered {status} {reason}".strip(),
        transient=status in _TRANSIENT or response.is_server_error,
        retry_after=int(wait[0]) if wait else 0,
    )


def deliver_due(database: Database, start: Callable[[Callable[[], None]], object] = call) -> None:
    """Posts the oldest waiting message of each webhook that is ready for one.

    `start` is given each post to make. With a thread for each, no webhook waits for another.
    """
    for url, message_id in _next_in_line(database):
        if message := _claim(database, message_id):
            start(partial(_deliver, database, url, message))


def undelivered(session: Session, project_id: int) -> Sequence[OutboxMessage]:
    """Lists a project's alerts that are waiting, or that failed lately, newest first."""
    is_waiting = OutboxMessage.state == DeliveryState.PENDING
    has_failed = OutboxMessage.state == DeliveryState.FAILED
    is_recent = OutboxMessage.created_at > now() - STALE_AFTER
    query = select(OutboxMessage).filter_by(project_id=project_id)
    query = query.where(or_(is_waiting, and_(has_failed, is_recent)))
    return session.scalars(query.order_by(OutboxMessage.id.desc())).all()


def send_again(session: Session, project_id: int) -> int:
    """Makes the undelivered alerts due at once, and gives how many they are."""
    messages = undelivered(session, project_id)
    for message in messages:
        # One with an attempt and no error yet is being posted, and would arrive twice.
        if message.error:
            message.state, message.attempts, message.error = DeliveryState.PENDING, 0, None
            message.due_at = message.requeued_at = now()
    return len(messages)


def set_webhook(session: Session, project: Project, url: str | None) -> int:
    """Gives how many undelivered alerts go to the new webhook. With none, they are dropped."""
    project.slack_webhook = url
    if url is None:
        ours = delete(OutboxMessage).filter_by(project_id=project.id)
        session.execute(ours.where(OutboxMessage.state != DeliveryState.SENT))
    return send_again(session, project.id)


def _deliver(database: Database, url: str, message: OutboxMessage) -> None:
    try:
        post(url, message.payload)
    except WebhookError as error:
        log.warning("alert not delivered: %s", error, extra={"job": message.job_id})
        _record(database, message, *_after_failure(message, error))
    else:
        _record(database, message, DeliveryState.SENT, now() + PAUSE, None)


def _next_in_line(database: Database) -> list[tuple[str, int]]:
    moment = now()
    pending = OutboxMessage.state == DeliveryState.PENDING
    ended = OutboxMessage.state.in_([DeliveryState.SENT, DeliveryState.FAILED])
    with database.reading() as session:
        rows = session.execute(
            select(Project.slack_webhook, func.min(case((pending, OutboxMessage.id))))
            .join_from(OutboxMessage, Project)
            .where(or_(pending, and_(ended, OutboxMessage.due_at > moment)))
            .group_by(Project.slack_webhook)
            .having(func.max(OutboxMessage.due_at) <= moment)
        )
        return [(url, message_id) for url, message_id in rows if url]


def _claim(database: Database, message_id: int) -> OutboxMessage | None:
    with database.writing() as session:
        return session.scalar(
            update(OutboxMessage)
            .filter_by(id=message_id, state=DeliveryState.PENDING)
            .where(OutboxMessage.due_at <= now())
            .values(due_at=now() + CLAIM, attempts=OutboxMessage.attempts + 1, error=None)
            .returning(OutboxMessage)
        )


def _after_failure(
    message: OutboxMessage, error: WebhookError
) -> tuple[DeliveryState, datetime, str]:
    if not error.transient:
        return DeliveryState.FAILED, now() + PAUSE, str(error)
    seconds = error.retry_after or min(2 ** (message.attempts - 1), MAX_BACKOFF_SECONDS)
    due = now() + min(timedelta(seconds=seconds), GIVE_UP_AFTER)
    if now() > (message.requeued_at or message.created_at) + GIVE_UP_AFTER:
        return DeliveryState.FAILED, due, f"{error}; given up after a day"
    return DeliveryState.PENDING, due, str(error)


def _record(
    database: Database,
    message: OutboxMessage,
    state: DeliveryState,
    due_at: datetime,
    error: str | None,
) -> None:
    with database.writing() as session:
        session.execute(
            update(OutboxMessage)
            # If it is due at another time, it has been claimed or queued again meanwhile.
            .filter_by(id=message.id, due_at=message.due_at)
            .values(state=state, due_at=due_at, error=error)
        )
