"""Connections and transactions, alike on SQLite and PostgreSQL."""

import errno
import math
import sqlite3
import time
import weakref
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from importlib.resources import files
from typing import Any

from pydantic_core import to_json
from sqlalchemy import (
    URL,
    Connection,
    Engine,
    create_engine,
    event,
    inspect,
    make_url,
    text,
)
from sqlalchemy.exc import ArgumentError, DBAPIError
from sqlalchemy.orm import Session

from app.history.evidence_store import in_chunks
from workers.errors import TroubleError

_MIGRATION_LOCK = 0x5AD17
_ROWS_AT_ONCE = 5000
_ROWS_WORTH_ANALYZING = 1000
_OLDEST_SQLITE = (3, 35)
"""The first with RETURNING."""
# PostgreSQL's codes for a missing right, and for having no schema that may be used.
_CANNOT_CREATE = ("42501", "3F000")


class Database:
    def __init__(self, url: str | URL) -> None:
        self.engine = _engine(url)
        self._writer = self.engine.execution_options(writes=True)
        # Also at exit: SQLite folds its log into the file only when its last connection closes.
        weakref.finalize(self, self.engine.dispose)
        self.full_at = -math.inf
        """When a write last found the disk full, by `time.monotonic`."""

    @contextmanager
    def reading(self) -> Iterator[Session]:
        with Session(self.engine) as session:
            yield session

    @contextmanager
    def writing(self) -> Iterator[Session]:
        """Commits at the end. Rows stay readable afterwards."""
        try:
            with Session(self._writer, expire_on_commit=False) as session, session.begin():
                yield session
        except DBAPIError as error:
            if is_disk_full(error):
                self.full_at = time.monotonic()
            raise

    def revision(self) -> str | None:
        """Gives the last migration that it has had, or None if it was never set up."""
        try:
            with self.engine.connect() as connection:
                if not inspect(connection).has_table("alembic_version"):
                    return None
                found: str | None = connection.scalar(text("SELECT * FROM alembic_version"))
        except DBAPIError as error:
            raise _unusable(error) from error
        return found

    def migrate(self) -> None:
        # Alembic takes longer to import than most commands take to run.
        if self.revision() == _newest_revision():
            return
        from alembic import command, config, util

        settings = config.Config()
        settings.set_main_option("script_location", str(files("migrations")).replace("%", "%%"))
        try:
            with self._writer.begin() as connection:
                if connection.dialect.name == "postgresql":
                    _check_encoding(connection)
                    connection.execute(text(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})"))
                settings.attributes["connection"] = connection
                command.upgrade(settings, "head")
        except DBAPIError as error:
            raise _unusable(error) from error
        except util.CommandError as error:
            raise TroubleError(f"the database belongs to a newer shaderaudit: {error}") from error
        self.erase_old_pages()

    def erase_old_pages(self) -> None:
        """Empties SQLite's log, which still holds any secret that was just overwritten."""
        if self.engine.dialect.name != "sqlite":
            return
        with closing(self.engine.raw_connection()) as connection:
            cursor = connection.cursor()
            cursor.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            (was_busy, *_), *_ = cursor.fetchall()
        if was_busy:
            raise TroubleError(
                "the change is made, but SQLite's log still holds what was there before, since "
                "another program is reading the database: end it, and restart the service"
            )


def insert_many(session: Session, table: str, rows: Iterable[Mapping[str, object]]) -> None:
    """Inserts rows of plain numbers and strings, which all name the same columns in one order.

    The first column must be the one whose value the rows share, such as their job.
    """
    connection, count = session.connection(), 0
    is_sqlite = connection.dialect.name == "sqlite"
    for some in in_chunks(rows, _ROWS_AT_ONCE):
        count, columns = count + len(some), ", ".join(some[0])
        into = f"INSERT INTO {table} ({columns})"
        if is_sqlite:
            places = ", ".join(f":{name}" for name in some[0])
            connection.exec_driver_sql(f"{into} VALUES ({places})", some)
        else:  # As one document, since PostgreSQL would plan a statement for each row.
            source = f"json_populate_recordset(NULL::{table}, %s::json)"
            document = to_json(some).decode()
            connection.exec_driver_sql(f"{into} SELECT {columns} FROM {source}", (document,))
    if count >= _ROWS_WORTH_ANALYZING and not is_sqlite:
        # Without new statistics, PostgreSQL expects a new job to have about one row. It then
        # reads the whole job to find any one build.
        connection.exec_driver_sql(f"ANALYZE (SKIP_LOCKED) {table} ({next(iter(some[0]))})")


def _newest_revision() -> str:
    """Each migration's file starts with its revision, which is a number of four digits."""
    names = (file.name for file in files("migrations").joinpath("versions").iterdir())
    return max(name[:4] for name in names if name.endswith(".py"))


def _unusable(error: DBAPIError) -> TroubleError:
    if getattr(error.orig, "sqlstate", None) in _CANNOT_CREATE:
        return TroubleError(
            f"cannot set up the database: {str(error.orig).splitlines()[0]}. Its user must "
            "own the tables and may create more: GRANT ALL ON SCHEMA public TO that user"
        )
    return TroubleError(f"cannot open the database: {error.orig}")


def is_disk_full(error: Exception) -> bool:
    """Tells whether an error of the system, SQLite or PostgreSQL means that the disk is full."""
    cause = getattr(error, "orig", error)
    return (
        getattr(cause, "errno", None) in (errno.ENOSPC, errno.EDQUOT)
        or getattr(cause, "sqlite_errorname", None) == "SQLITE_FULL"
        or getattr(cause, "sqlstate", None) == "53100"
    )


def _check_encoding(connection: Connection) -> None:
    if (encoding := connection.scalar(text("SHOW server_encoding"))) != "UTF8":
        raise TroubleError(
            f"the database's encoding is {encoding}, which cannot hold every name and log: "
            "make one with `createdb --encoding=UTF8 --template=template0`"
        )


def _engine(address: str | URL) -> Engine:
    try:
        url = make_url(address)
    except (ArgumentError, ValueError):
        url = URL.create("unreadable")
    # Parameters hold users' text and secrets, which an error would otherwise carry into the log.
    options: dict[str, Any] = {"hide_parameters": True, "pool_size": 10, "max_overflow": 40}
    if url.get_backend_name() in ("postgres", "postgresql"):
        if "@" in (url.host or ""):
            # The driver's error would show the rest of the password as the host's name.
            raise TroubleError("in SHADERAUDIT_DATABASE_URL, write the password's @ as %40")
        url = url.set(drivername="postgresql+psycopg")
        # Behind PgBouncer, a prepared statement may be gone by the next transaction.
        driver = {"connect_timeout": 5, "client_encoding": "utf8", "prepare_threshold": None}
        return create_engine(url, pool_pre_ping=True, connect_args=driver, **options)
    if url.get_backend_name() != "sqlite" or url.database in (None, "", ":memory:"):
        raise TroubleError("SHADERAUDIT_DATABASE_URL must be postgresql://... or sqlite:///FILE")
    if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
        raise TroubleError(
            f"this Python has SQLite {sqlite3.sqlite_version}, and the service needs 3.35 or "
            "newer: use another Python, or set SHADERAUDIT_DATABASE_URL to a PostgreSQL"
        )
    engine = create_engine(url, connect_args={"timeout": 60}, **options)

    @event.listens_for(engine, "connect")
    def prepare(connection: Any, _: object) -> None:
        connection.isolation_level = None
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("PRAGMA foreign_keys = ON")
        # A key or a webhook that is overwritten must not stay in the file's free space.
        connection.execute("PRAGMA secure_delete = ON")

    @event.listens_for(engine, "begin")
    def begin(connection: Connection) -> None:
        # A transaction that reads first cannot wait for the write lock later: it just fails.
        writes = connection.get_execution_options().get("writes")
        connection.exec_driver_sql("BEGIN IMMEDIATE" if writes else "BEGIN")

    return engine
