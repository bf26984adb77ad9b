"""Writes a service on SQLite to one tar file, and puts such a file back."""

import os
import re
import shutil
import sqlite3
import tarfile
from contextlib import closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from sqlalchemy import make_url

from app.service import home
from app.service.context import database_url, open_blobs
from app.service.store.blobs import Blobs, key_of
from app.service.store.tables import now
from workers.errors import TroubleError
from workers.settings import Settings

_DATABASE = "shaderaudit.sqlite"
_STORED_FILE = re.compile(r"blobs/(\d+/[0-9a-f]{2}/[0-9a-f]{64})")


def back_up(settings: Settings, target: Path) -> int:
    """Gives the number of stored files in the backup. The service may be running."""
    database = _database_file(settings)
    if not database.is_file():
        raise TroubleError(f"there is no database at {database}: check SHADERAUDIT_HOME")
    count = 0
    with TemporaryDirectory(prefix=".backup-", dir=target.parent) as folder:
        copy, draft = Path(folder, _DATABASE), Path(folder, "draft")
        try:
            with (
                closing(sqlite3.connect(database)) as live,
                closing(sqlite3.connect(copy)) as still,
            ):
                live.backup(still)
                stored = still.execute("SELECT project_id, digest FROM blobs").fetchall()
        except sqlite3.Error as error:
            raise TroubleError(f"cannot copy {database}: {error}") from error
        draft.touch(0o600)
        with draft.open("wb") as file:
            with tarfile.open(fileobj=file, mode="w") as archive:
                archive.add(copy, _DATABASE)
                for name in (f"blobs/{key_of(*row)}" for row in stored):
                    # It may be in a bucket, or have expired since the copy was made.
                    with suppress(FileNotFoundError):
                        archive.add(settings.home / name, name)
                        count += 1
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    return count


def restore(settings: Settings, backup: Path) -> Path | None:
    """Gives the place of the database that was there before, which is set aside and not deleted."""
    database = _database_file(settings)
    with home.unserved(settings.home), TemporaryDirectory(dir=database.parent) as folder:
        copy = Path(folder, _DATABASE)
        try:
            _unpack(backup, copy, open_blobs(settings))
        except (tarfile.TarError, EOFError, sqlite3.Error) as error:
            cause = str(error).splitlines()[0].rstrip(":")
            raise TroubleError(f"{backup} is not a whole backup: {cause}") from error
        aside = database.with_name(f"{database.name}.before-{now():%Y%m%dT%H%M%S.%f}")
        # A log that was left beside the new file would be played into it, and corrupt it.
        for suffix in ("", "-wal", "-shm"):
            with suppress(FileNotFoundError):
                Path(f"{database}{suffix}").rename(f"{aside}{suffix}")
        copy.rename(database)
    return aside if aside.exists() else None


def _unpack(backup: Path, database: Path, blobs: Blobs) -> None:
    with tarfile.open(backup, "r:") as archive:
        for member in archive:
            content = archive.extractfile(member) if member.isfile() else None
            if content and member.name == _DATABASE:
                with database.open("wb") as file:
                    shutil.copyfileobj(content, file)
                    file.flush()
                    os.fsync(file.fileno())
            elif content and (stored := _STORED_FILE.fullmatch(member.name)):
                blobs.add_copy(stored[1], content)
        # tarfile takes a file that was cut between two members for a whole one.
        if backup.stat().st_size < archive.offset + tarfile.BLOCKSIZE:
            raise EOFError("it was cut short")
    if not database.exists():
        raise tarfile.ReadError(f"it lacks {_DATABASE}")
    with closing(sqlite3.connect(database)) as connection:
        if (found := connection.execute("PRAGMA integrity_check").fetchone()[0]) != "ok":
            raise sqlite3.DatabaseError(found)
        connection.execute("SELECT version_num FROM alembic_version")


def _database_file(settings: Settings) -> Path:
    if not str(url := database_url(settings)).startswith("sqlite"):
        raise TroubleError(
            "this is for SQLite: with PostgreSQL, see docs/operations.md for pg_dump"
        )
    return Path(make_url(url).database or "")
