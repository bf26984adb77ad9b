"""Tells the API that this worker lives, what it has, and which batches it holds."""

import logging
import os
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from workers.errors import TroubleError
from workers.tasks.client import ApiClient, ApiError, Lease, UnreachableError
from workers.tasks.protocol import Heartbeat, WorkerToolchain
from workers.toolchains.toolchain import Toolchain

log = logging.getLogger(__name__)

SECONDS_BETWEEN_SURVEYS = 60


def unidentified(toolchains: Mapping[str, Toolchain]) -> list[WorkerToolchain]:
    """Names alone, which is all that routing needs: a first digest takes seconds to compute."""
    return [
        WorkerToolchain(name=name, version="", digest="", family=toolchain.family.name)
        for name, toolchain in toolchains.items()
    ]


class Presence:
    def __init__(
        self,
        api: ApiClient,
        load_toolchains: Callable[[], Mapping[str, Toolchain]],
        sandbox: str,
        trouble: Callable[[], str | None],
    ) -> None:
        self._api = api
        self._trouble = trouble
        self._load_toolchains = load_toolchains
        self._identities = unidentified(load_toolchains())
        self._sandbox = sandbox
        self._slots = 0
        self._leases: set[Lease] = set()
        self._changed = threading.Event()
        self._beating = threading.Lock()
        self._interval = 1.0

    def start(self) -> None:
        """Raises if the API refuses the token. An API that is not up yet is waited for."""
        try:
            self.beat()
        except UnreachableError as error:
            log.warning("%s; waiting for it", error)
        threading.Thread(target=self._keep_beating, daemon=True).start()
        threading.Thread(target=self._keep_identifying, daemon=True).start()

    def offer(self, slots: int) -> None:
        self._slots = slots
        self.beat_soon()

    def beat_soon(self) -> None:
        self._changed.set()

    def leave(self) -> None:
        """Sends a last heartbeat, with no slots, and checks the machine no more."""
        with self._beating:
            self._slots, self._trouble = 0, lambda: None
        self.beat()

    @contextmanager
    def holding(self, batch: int) -> Iterator[Lease]:
        lease = Lease(batch)
        self._leases.add(lease)
        try:
            yield lease
        finally:
            self._leases.discard(lease)

    def stop_batches(self) -> None:
        for lease in self._leases.copy():
            lease.stop.set()

    def beat(self) -> None:
        with self._beating:
            leases, trouble = self._leases.copy(), self._trouble()
            reply = self._api.heartbeat(
                Heartbeat(
                    host=socket.gethostname(),
                    sandbox=self._sandbox,
                    slots=0 if trouble else self._slots,
                    trouble=trouble,
                    toolchains=self._identities,
                    batches=[lease.batch for lease in leases],
                )
            )
        self._interval = reply.lease_seconds / 6
        for lease in leases:
            if lease.batch in reply.lost:
                lease.stop.set()

    def _keep_beating(self) -> None:
        while True:
            self._changed.wait(self._interval)
            self._changed.clear()
            try:
                self.beat()
            except Exception as error:
                if isinstance(error, ApiError) and error.status in (401, 403):
                    log.error("stopping, since %s", error)
                    self.stop_batches()
                    os.kill(os.getpid(), signal.SIGTERM)
                    return
                log.warning("missed a heartbeat: %s", error)

    def _keep_identifying(self) -> None:
        """Looks again now and then, since compilers are added and replaced under a worker."""
        while True:
            try:
                toolchains = self._load_toolchains()
                self._identities = [
                    *map(_identified, unidentified(toolchains), toolchains.values())
                ]
            except (TroubleError, OSError) as error:
                log.warning("cannot list the toolchains: %s", error)
            self._changed.set()
            time.sleep(SECONDS_BETWEEN_SURVEYS)


def _identified(named: WorkerToolchain, toolchain: Toolchain) -> WorkerToolchain:
    try:
        return named.model_copy(update=toolchain.identity().model_dump())
    except (TroubleError, OSError) as error:
        log.warning("cannot identify the toolchain %s: %s", toolchain.name, error)
        return named
