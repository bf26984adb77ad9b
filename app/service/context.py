"""What every part of the service is handed."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from sqlalchemy import URL, select
from sqlalchemy.orm import Session

from app.store.blobs import Blobs
from app.store.database import Database
from app.store.tables.access import Project
from workers.settings import Settings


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


def open_service(settings: Settings) -> Service:
    """Opens the store, and brings the database up to date."""
    settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
    default = URL.create("sqlite", database=str(settings.home / "shaderaudit.sqlite"))
    url = settings.database_url.get_secret_value() if settings.database_url else default
    database = Database(url)
    database.migrate()
    return Service(settings, database, Blobs(settings.home / "blobs"))
