"""Runs a Celery worker until it is told to stop."""

import logging
import os
import threading
import warnings
from contextlib import suppress

from celery import signals
from celery.exceptions import SecurityWarning

from workers.executors.choose import choose_executor
from workers.sources.cache import SourceCache
from workers.tasks.batches import BatchRunner
from workers.tasks.client import ApiClient, UnreachableError
from workers.tasks.presence import Presence
from workers.tasks.queue import TASK, make_celery, queue_name
from workers.tasks.scratch import scratch_folder
from workers.toolchains.registry import load_toolchains

log = logging.getLogger(__name__)

GRACE_SECONDS = 8
"""How long running batches may go on after SIGTERM. Docker kills a container after 10."""


def run_worker(*, url: str, token: str, broker_url: str, slots: int, worker_id: str) -> None:
    sandbox = choose_executor(required=True)
    toolchains = load_toolchains()
    api = ApiClient(url, token, worker_id)
    presence = Presence(api, toolchains, sandbox.name)
    presence.start()

    def ready(**_: object) -> None:
        presence.offer(slots)
        about = f"{slots} slots, sandbox {sandbox.name}, toolchains {', '.join(toolchains)}"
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

    with scratch_folder() as scratch:
        # Celery imports some modules with the working directory on sys.path.
        os.chdir(scratch)
        runner = BatchRunner(api, load_toolchains, sandbox, SourceCache(scratch), scratch)

        def run_batch(batch: int) -> None:
            with presence.holding(batch) as lease:
                runner.run(lease)

        celery = make_celery(broker_url)
        celery.task(name=TASK)(run_batch)
        # Threads suffice, as compilers and parsers run in children. Diagnosis has one to itself.
        celery.Worker(
            hostname=worker_id,
            queues=[queue_name(worker_id)],
            pool="threads",
            concurrency=slots + 1,
            without_mingle=True,
            without_gossip=True,
            without_heartbeat=True,
            quiet=True,
        ).start()
    # The farewell. If a revoked token is why the worker stopped, this raises and says so.
    with suppress(UnreachableError):
        presence.beat()
