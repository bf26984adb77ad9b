"""What every part of the service is handed, and the ways in which the service says no."""

import re
import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from tempfile import gettempdir

from sqlalchemy import URL, select
from sqlalchemy.orm import Session

from app.model.outputs import DIGEST
from app.service.store.blobs import Blobs
from app.service.store.database import Database
from app.service.store.tables import BlobRow, Project
from workers.errors import TroubleError
from workers.settings import Settings


class RefusalError(TroubleError):
    def __init__(
        self, status: int, code: str, message: str, retry_after: int | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.message = message
        self.retry_after = retry_after


class NotFoundError(RefusalError):
    """Also the answer for what belongs to another project."""

    def __init__(self, what: str) -> None:
        super().__init__(404, "not_found", f"this project has no such {what}")


_MIN_FREE_BYTES = 8 << 20


@dataclass(frozen=True)
class Service:
    settings: Settings
    database: Database
    blobs: Blobs
    work_changed: threading.Event = field(default_factory=threading.Event)
    """Wakes the dispatcher."""
    broker_away: threading.Event = field(default_factory=threading.Event)
    """Set from a message that could not be sent until the next one that can."""

    @contextmanager
    def changing(self, project_id: int) -> Iterator[Session]:
        """A transaction that has the project's jobs, history and files to itself.

        The dispatcher is woken only after the commit, so no message names uncommitted work.
        """
        with self.database.writing() as session:
            lock = select(Project.id).where(Project.id == project_id)
            session.execute(lock.with_for_update(key_share=True))
            yield session
        self.work_changed.set()

    def owns(self, project_id: int, digest: str) -> bool:
        """Tells whether a project stored the file that a request names.

        The storage alone cannot tell. A restored database gives out the ids of later projects
        again, and their files are still there.
        """
        with self.database.reading() as session:
            key = project_id, digest
            return bool(re.fullmatch(DIGEST, digest) and session.get(BlobRow, key))

    def disk_is_full(self) -> bool:
        """Tells whether uploads or the database lack room. PostgreSQL shows it only by failing."""
        if time.monotonic() - self.database.full_at < self.settings.lease_seconds:
            return True
        folders = (self.blobs.incoming, self.blobs.incoming.parents[1], gettempdir())
        return any(shutil.disk_usage(folder).free < _MIN_FREE_BYTES for folder in folders)


def open_service(settings: Settings) -> Service:
    """Opens the store, and brings the database up to date."""
    settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
    database = Database(database_url(settings))
    database.migrate()
    return Service(settings, database, open_blobs(settings))


def database_url(settings: Settings) -> str | URL:
    if settings.database_url:
        return settings.database_url.get_secret_value()
    return URL.create("sqlite", database=str(settings.home / "shaderaudit.sqlite"))


def open_blobs(settings: Settings) -> Blobs:
    return Blobs(settings.home / "blobs", settings.storage_url)
