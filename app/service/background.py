"""The threads that work beside the API: dispatch, sweeping, Slack and retention."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from kombu.exceptions import OperationalError as BrokerError
from redis import RedisError
from sqlalchemy import select
from sqlalchemy.exc import OperationalError

from app.alerts.delivery import deliver_due
from app.service import retention
from app.service.context import Service
from app.service.dispatch import Dispatcher
from app.service.sweeper import Sweeper
from app.store.tables.work import Worker

log = logging.getLogger(__name__)

OUTAGES = (OperationalError, BrokerError, RedisError, OSError)


@contextmanager
def running(service: Service, dispatcher: Dispatcher) -> Iterator[None]:
    stop = threading.Event()

    def repeat(name: str, action: Callable[[], None], pause: Callable[[], object]) -> None:
        while not stop.is_set():
            try:
                action()
            except Exception as error:
                known = isinstance(error, OUTAGES)
                log.warning(
                    "%s failed: %s", name, getattr(error, "orig", error), exc_info=not known
                )
                stop.wait(1)
            pause()

    def await_work() -> None:
        service.work_changed.wait(1)
        service.work_changed.clear()

    def tidy() -> None:
        with service.database.reading() as session:
            workers = session.scalars(select(Worker.id)).all()
        retention.remove_expired_files(service)
        retention.forget_the_departed(service)
        for worker_id in workers:
            dispatcher.clear_queue(worker_id)

    sweep_every = min(1, service.settings.lease_seconds / 6)
    tidy_every = min(3600, service.settings.retention_days * 86_400)
    chores = [
        ("dispatch", dispatcher.dispatch, await_work),
        ("sweeping", Sweeper(service).sweep, lambda: stop.wait(sweep_every)),
        ("Slack delivery", lambda: deliver_due(service.database), lambda: stop.wait(1)),
        ("retention", tidy, lambda: stop.wait(tidy_every)),
    ]
    threads = [threading.Thread(target=repeat, args=chore, daemon=True) for chore in chores]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stop.set()
        service.work_changed.set()
        for thread in threads:
            thread.join(2)
