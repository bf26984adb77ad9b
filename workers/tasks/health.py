"""Checks the machine that a worker runs on, so that its trouble never becomes a build's result."""

import logging
import os
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from workers.errors import TroubleError
from workers.executors.choose import EXECUTORS
from workers.scratch import MachineError, ScratchFolder
from workers.sources.cache import SourceCache
from workers.stop import StoppedError

log = logging.getLogger(__name__)

MIN_FREE_BYTES = 64 << 20


class HealthCheck:
    def __init__(self, scratch: ScratchFolder, sources: SourceCache, sandbox: str) -> None:
        self._scratch, self._sources, self._sandbox = scratch, sources, sandbox
        self._checking = threading.Lock()
        self.last_trouble: str | None = None

    def trouble(self, *, try_sandbox: bool = False) -> str | None:
        """Says what keeps this worker from building now, after mending what it can.

        A sandbox takes time to start, so one is tried only on request, or to end a trouble.
        """
        with self._checking:
            before = self.last_trouble
            try:
                self._check(try_sandbox or before is not None)
                self.last_trouble = None
            except (TroubleError, OSError) as error:
                self.last_trouble = str(error).replace("\0", "")[:255]
            if self.last_trouble and not before:
                log.error("standing aside until this is mended: %s", self.last_trouble)
            elif before and not self.last_trouble:
                log.info("the machine is well again")
            return self.last_trouble

    @contextmanager
    def workplace(self) -> Iterator[Path]:
        """Gives a folder for one batch. Raises MachineError unless all is well before and after."""
        if trouble := self.trouble():
            raise MachineError(trouble)
        losses, failed = self._scratch.mend(), True
        try:
            with TemporaryDirectory(dir=self._scratch.path, ignore_cleanup_errors=True) as folder:
                yield Path(folder)
            failed = False
        except StoppedError:
            failed = False
            raise
        finally:
            if trouble := self.trouble(try_sandbox=failed):
                raise MachineError(trouble)
            if self._scratch.mend() != losses:
                raise MachineError("files were removed from its scratch folder")

    def _check(self, try_sandbox: bool) -> None:
        self._scratch.mend()
        # Celery imports some modules with the working directory on sys.path, so it must exist,
        # and be one that nobody else writes to.
        os.chdir(self._scratch.path)
        if self._free_bytes() < MIN_FREE_BYTES:
            self._sources.evict(keep=0)
        if (free := self._free_bytes()) < MIN_FREE_BYTES:
            raise TroubleError(
                f"only {free >> 20} MiB are free in {self._scratch.path.parent}, "
                f"and a worker needs {MIN_FREE_BYTES >> 20}"
            )
        with TemporaryDirectory(dir=self._scratch.path) as name:
            Path(name, "probe").write_bytes(b"Free space says nothing of quotas or inodes.")
        # A new executor, since one that has worked once remembers that it does.
        if try_sandbox and (make := EXECUTORS.get(self._sandbox)):
            make().check()

    def _free_bytes(self) -> int:
        return shutil.disk_usage(self._scratch.path).free
