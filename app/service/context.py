"""What every part of the service is handed, and the ways in which the service says no."""

import re
import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import gettempdir

from sqlalchemy import URL, make_url, select
from sqlalchemy.orm import Session

from app.model.outputs import DIGEST
from app.service import home
from app.service.store.blobs import Blobs
from app.service.store.database import Database
from app.service.store.tables import BlobRow, Project
from workers.errors import TroubleError
from workers.settings import Settings

_MIN_FREE_BYTES = 8 << 20
_AS_THE_SERVER = (
    "set SHADERAUDIT_HOME and SHADERAUDIT_DATABASE_URL as the server has them, "
    "or start a new service with `shaderaudit serve`"
)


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
    """Opens the service's data, which it sets up or brings up to date."""
    settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
    database = Database(_database_url(settings))
    database.migrate()
    is_own = database_file(settings) == settings.home / home.DATABASE
    address = database.engine.url.set(query={}).render_as_string(hide_password=True)
    home.claim(settings.home, home.DATABASE if is_own else address)
    return Service(settings, database, open_blobs(settings))


def existing_service(settings: Settings) -> Service:
    """Opens a service for an operator's command, which must never succeed on the wrong one."""
    require_service(settings)
    database = Database(_database_url(settings))
    if database.revision() is None:
        raise TroubleError(f"no service has used this database: {_AS_THE_SERVER}")
    database.migrate()
    return Service(settings, database, open_blobs(settings))


def require_service(settings: Settings) -> None:
    """Raises unless the settings lead to a service that the operator can be taken to mean."""
    require_same_database(settings)
    file, where = database_file(settings), settings.home
    if file and not file.is_file():
        raise TroubleError(f"there is no database at {file}: {_AS_THE_SERVER}")
    if settings.database_url:
        return
    if not home.claimed_for(where):
        raise TroubleError(f"no service has run in {where}: {_AS_THE_SERVER}")
    # The default home may be left from a first try, while the real service has one of its own.
    if "home" not in settings.model_fields_set and not home.is_served(where):
        raise TroubleError(
            f"no service is running in {where}: set SHADERAUDIT_HOME as the server has it. "
            "If you do mean the stopped service there, set it to that folder"
        )


def require_same_database(settings: Settings) -> None:
    """Raises if the settings fall back on SQLite, though this home's service does not."""
    claimed = home.claimed_for(settings.home)
    if not settings.database_url and claimed not in (None, home.DATABASE):
        raise TroubleError(
            f"the service in {settings.home} uses {claimed}: set SHADERAUDIT_DATABASE_URL"
        )


def database_file(settings: Settings) -> Path | None:
    """Gives SQLite's file, or None with PostgreSQL."""
    url = _database_url(settings)
    return Path(make_url(url).database or "") if str(url).startswith("sqlite:///") else None


def open_blobs(settings: Settings) -> Blobs:
    return Blobs(settings.home / "blobs", settings.storage_url)


def _database_url(settings: Settings) -> str | URL:
    if settings.database_url:
        return settings.database_url.get_secret_value()
    return URL.create("sqlite", database=str(settings.home / home.DATABASE))
