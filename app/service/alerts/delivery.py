"""Empties the outbox: in order, and at most one message a second to each webhook.

All its state is in the rows, so any number of API processes may call it and any may be killed.
"""

import logging
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import partial
from operator import call

from sqlalchemy import and_, case, func, or_, select, update

from app.service.alerts import webhook
from app.service.store.database import Database
from app.service.store.tables import DeliveryState, OutboxMessage, Project, now

PAUSE = timedelta(seconds=1)
CLAIM = timedelta(seconds=45)
"""Longer than a post can take. If its sender dies, the message is sent again after this."""
MAX_BACKOFF_SECONDS = 600
GIVE_UP_AFTER = timedelta(hours=24)

log = logging.getLogger(__name__)


def deliver_due(database: Database, start: Callable[[Callable[[], None]], object] = call) -> None:
    """Posts the oldest waiting message of each webhook that is ready for one.

    `start` is given each post to make. With a thread for each, no webhook waits for another.
    """
    for url, message_id in _next_in_line(database):
        if message := _claim(database, message_id):
            start(partial(_deliver, database, url, message))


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
            .values(due_at=now() + CLAIM, attempts=OutboxMessage.attempts + 1)
            .returning(OutboxMessage)
        )


def _after_failure(
    message: OutboxMessage, error: webhook.WebhookError
) -> tuple[DeliveryState, datetime, str]:
    if not error.transient:
        return DeliveryState.FAILED, now() + PAUSE, str(error)
    seconds = error.retry_after or min(2 ** (message.attempts - 1), MAX_BACKOFF_SECONDS)
    due = now() + min(timedelta(seconds=seconds), GIVE_UP_AFTER)
    if now() > message.created_at + GIVE_UP_AFTER:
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
            .filter_by(id=message.id, attempts=message.attempts)
            .values(state=state, due_at=due_at, error=error)
        )
