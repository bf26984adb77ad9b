"""Runs a Celery worker until it is told to stop."""

import logging
import signal
import threading
import warnings
from contextlib import suppress

from celery import Celery, signals
from celery.exceptions import SecurityWarning

from workers.diagnosis.bundle import ReportWriter
from workers.errors import TroubleError
from workers.executors.choose import choose_executor
from workers.scratch import ScratchFolder
from workers.sources.cache import SourceCache
from workers.tasks.batches import BatchRunner
from workers.tasks.client import ApiClient, UnreachableError
from workers.tasks.health import HealthCheck
from workers.tasks.presence import Presence
from workers.tasks.queue import TASK, make_celery, queue_name
from workers.toolchains.registry import load_toolchains

log = logging.getLogger(__name__)

GRACE_SECONDS = 8
"""How long running batches may go on after SIGTERM. Docker kills a container after 10."""


def run_worker(
    *, url: str, token: str, broker_url: str, slots: int, worker_id: str, write_report: ReportWriter
) -> None:
    sandbox = choose_executor(required=True)
    api = ApiClient(url, token, worker_id)
    with ScratchFolder() as scratch:
        sources = SourceCache(scratch)
        health = HealthCheck(scratch, sources, sandbox.name)
        presence = Presence(api, load_toolchains, sandbox.name, health.trouble)
        presence.start()
        runner = BatchRunner(api, load_toolchains, sandbox, sources, health, write_report)

        def run_batch(batch: int) -> None:
            with presence.holding(batch) as lease:
                runner.run(lease)
            if health.last_trouble:
                presence.beat_soon()

        about = f"{slots} slots, sandbox {sandbox.name}, toolchains {', '.join(load_toolchains())}"
        _follow_celery(presence, slots, about, worker_id)
        celery = make_celery(broker_url)
        celery.task(name=TASK)(run_batch)
        failed = _consume(celery, slots, worker_id)
        # If a revoked token is why the worker stopped, the farewell raises and says so.
        with suppress(UnreachableError):
            presence.leave()
    if failed:
        raise TroubleError("the worker cannot go on: its log has the cause")


def _follow_celery(presence: Presence, slots: int, about: str, worker_id: str) -> None:
    def ready(**_: object) -> None:
        presence.offer(slots)
        log.info("worker ready: %s", about, extra={"worker": worker_id})

    def leave(**_: object) -> None:
        presence.offer(0)
        timer = threading.Timer(GRACE_SECONDS, presence.stop_batches)
        timer.daemon = True
        timer.start()

    signals.worker_ready.connect(ready, weak=False)
    signals.worker_shutting_down.connect(leave, weak=False)
    # Any receiver here keeps Celery's hands off our logging.
    signals.setup_logging.connect(lambda **_: None, weak=False)
    # Celery warns root about pickled messages. Ours are JSON, and the sandbox drops privileges.
    warnings.simplefilter("ignore", SecurityWarning)


def _consume(celery: Celery, slots: int, worker_id: str) -> bool:
    """Takes batches until the worker stops, and tells whether an error stopped it."""
    ignores_hangup = signal.getsignal(signal.SIGHUP) is signal.SIG_IGN

    class CeleryWorker(celery.Worker):  # type: ignore[misc]
        def install_platform_tweaks(self, worker: object) -> None:
            """Celery would start the process anew on SIGHUP, even under nohup."""
            super().install_platform_tweaks(worker)
            stop = signal.getsignal(signal.SIGTERM)
            signal.signal(signal.SIGHUP, signal.SIG_IGN if ignores_hangup else stop)

    # Threads suffice, as compilers and parsers run in children. Diagnosis has one to itself.
    worker = CeleryWorker(
        hostname=worker_id,
        queues=[queue_name(worker_id)],
        pool="threads",
        concurrency=slots + 1,
        without_mingle=True,
        without_gossip=True,
        without_heartbeat=True,
        quiet=True,
    )
    stopping = threading.Event()
    signals.worker_shutting_down.connect(lambda **_: stopping.set(), weak=False)
    worker.start()
    return not stopping.is_set()
