"""The threads that work beside the API: dispatch, sweeping, Slack and retention."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from kombu.exceptions import OperationalError as BrokerError
from redis import RedisError
from sqlalchemy.exc import OperationalError

from app.alerts.delivery import deliver_due
from app.service import fleet, retention
from app.service.context import Service
from app.service.dispatch import Dispatcher
from app.service.sweeper import Sweeper

log = logging.getLogger(__name__)

OUTAGES = (OperationalError, BrokerError, RedisError, OSError)


@contextmanager
def running(service: Service, dispatcher: Dispatcher) -> Iterator[None]:
    stop = threading.Event()
    threads: set[threading.Thread] = set()

    def start(target: Callable[..., object], *arguments: object) -> None:
        thread = threading.Thread(target=target, args=arguments, daemon=True)
        thread.start()
        threads.difference_update([each for each in threads.copy() if not each.is_alive()])
        threads.add(thread)

    def repeat(name: str, action: Callable[[], None], pause: Callable[[], object]) -> None:
        while not stop.is_set():
            if not _succeeds(name, action):
                stop.wait(1)
            pause()

    def deliver() -> None:
        deliver_due(service.database, partial(start, _succeeds, "Slack delivery"))

    def await_work() -> None:
        service.work_changed.wait(1)
        service.work_changed.clear()

    def tidy() -> None:
        retention.remove_expired_files(service)
        retention.remove_expired_sessions_and_workers(service)
        retention.lapse_idle_branches(service)
        with service.database.reading() as session:
            workers = [worker.id for worker in fleet.heard_workers(service, session)]
        dispatcher.broker.tidy(workers)

    sweep_every = min(1, service.settings.lease_seconds / 6)
    tidy_every = min(3600, service.settings.retention_days * 86_400)
    chores = [
        ("dispatch", dispatcher.dispatch, await_work),
        ("sweeping", Sweeper(service).sweep, lambda: stop.wait(sweep_every)),
        ("Slack delivery", deliver, lambda: stop.wait(1)),
        ("retention", tidy, lambda: stop.wait(tidy_every)),
    ]
    for chore in chores:
        start(repeat, *chore)
    try:
        yield
    finally:
        stop.set()
        service.work_changed.set()
        deadline = time.monotonic() + 4
        for thread in threads.copy():
            thread.join(max(0, deadline - time.monotonic()))


def _succeeds(name: str, action: Callable[[], None]) -> bool:
    try:
        action()
    except Exception as error:
        known = isinstance(error, OUTAGES)
        log.warning("%s failed: %s", name, getattr(error, "orig", error), exc_info=not known)
        return False
    return True
