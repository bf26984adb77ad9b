"""Empties the outbox: in order, and at most one message a second to each webhook.

All its state is in the rows, so any number of API processes may call it and any may be killed.
"""

import logging
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from functools import partial
from operator import call

from sqlalchemy import and_, case, delete, func, or_, select, update
from sqlalchemy.orm import Session

from app.service.alerts import webhook
from app.service.store.database import Database
from app.service.store.tables import DeliveryState, OutboxMessage, Project, now

PAUSE = timedelta(seconds=1)
CLAIM = timedelta(seconds=45)
"""Longer than a post can take. If its sender dies, the message is sent again after this."""
MAX_BACKOFF_SECONDS = 600
GIVE_UP_AFTER = timedelta(hours=24)
STALE_AFTER = timedelta(days=14)
"""An alert that failed is shown, and can be sent again, until it is this old."""

log = logging.getLogger(__name__)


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
        webhook.post(url, message.payload)
    except webhook.WebhookError as error:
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
    message: OutboxMessage, error: webhook.WebhookError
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
