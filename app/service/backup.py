"""Writes a service on SQLite to one tar file, and puts such a file back.

The file holds the database first, then each stored file under a name that ends in its SHA-256.
"""

import hashlib
import os
import re
import shutil
import sqlite3
import tarfile
from collections.abc import Iterable
from contextlib import closing, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from io import BufferedIOBase, BufferedReader
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from sqlalchemy import URL, select
from sqlalchemy.orm import Session

from app.service import home, tokens
from app.service.context import (
    database_file,
    open_blobs,
    open_service,
    require_same_database,
    require_service,
)
from app.service.store.blobs import Blobs, key_of, stored_keys
from app.service.store.database import Database
from app.service.store.tables import Project, SigningKey, Token, now
from workers.errors import TroubleError
from workers.settings import Settings

_STORED_FILE = re.compile(r"blobs/(\d+/[0-9a-f]{2}/[0-9a-f]{64})")
_CHECKSUM = "comment"
"""The tar header that holds the database's SHA-256. Other programs pass over it."""


@dataclass(frozen=True)
class Backup:
    file: Path
    sound: int
    """How many stored files it holds."""
    lost: list[str]
    """The keys of those that it lacks, since they are absent or damaged."""


@dataclass
class Restoration:
    aside: Path | None = None
    """The database that was there before, which is not deleted."""
    lost: list[str] = field(default_factory=list)
    """The keys of the stored files that neither the backup nor the storage has whole."""
    withdrawn: list[str] = field(default_factory=list)
    """The tokens and keys that were revoked or retired after the backup, and stay so."""
    unchecked: list[str] = field(default_factory=list)
    """The tokens and keys that work again, and that the replaced database knew nothing of."""


def back_up(settings: Settings, target: Path) -> Backup:
    """The service may be running. A backup that lacks files never replaces an earlier one."""
    database = _sqlite_file(settings)
    require_service(settings)
    with TemporaryDirectory(prefix=".backup-", dir=target.parent) as folder:
        copy, draft = Path(folder, home.DATABASE), Path(folder, "draft")
        try:
            with (
                closing(sqlite3.connect(database, timeout=60)) as live,
                closing(sqlite3.connect(copy)) as still,
            ):
                live.backup(still)
                _check(still)
                stored = set() if settings.storage_url else _keys_in(still)
                unsound = stored - _write(draft, copy, settings.home / "blobs", sorted(stored))
                # Retention deletes a file before it commits, so wait for that to end.
                live.execute("BEGIN IMMEDIATE")
                lost = sorted(unsound and unsound & _keys_in(live))
        except sqlite3.Error as error:
            raise TroubleError(f"cannot copy {database}: {error}") from error
        if lost and target.exists():
            target = target.with_name(f"{target.name}.incomplete")
        draft.replace(target)
    return Backup(target, len(stored) - len(unsound), lost)


def _write(target: Path, database: Path, folder: Path, keys: Iterable[str]) -> set[str]:
    """Gives the keys of the files that it wrote, which are those that match their digests."""

    def add(name: str, content: BufferedReader, headers: dict[str, str]) -> None:
        member = tarfile.TarInfo(name)
        member.size, member.mode, member.pax_headers = content.tell(), 0o600, headers
        member.mtime = int(os.fstat(content.fileno()).st_mtime)
        content.seek(0)
        archive.addfile(member, content)

    written = set()
    target.touch(0o600)
    with target.open("wb") as file:
        with tarfile.TarFile(fileobj=file, mode="w", copybufsize=1 << 20) as archive:
            with database.open("rb") as content:
                add(home.DATABASE, content, {_CHECKSUM: _digest(content)})
            for key in keys:
                with suppress(FileNotFoundError), (folder / key).open("rb") as content:
                    if key.endswith(_digest(content)):
                        add(f"blobs/{key}", content, {})
                        written.add(key)
        file.flush()
        os.fsync(file.fileno())
    return written


def restore_from(settings: Settings, backup: Path) -> Restoration:
    """Restores the database and every sound file. Without a sound database, nothing changes."""
    database, done = _sqlite_file(settings), Restoration()
    require_same_database(settings)
    with home.unserved(settings.home), TemporaryDirectory(dir=database.parent) as folder:
        copy, blobs = Path(folder, home.DATABASE), open_blobs(settings)
        blobs.storage.check()
        try:
            restored = _unpack(backup, copy, blobs)
        except (tarfile.TarError, sqlite3.Error) as error:
            cause = str(error).splitlines()[0].rstrip(":")
            raise TroubleError(f"{backup} is not a whole backup: {cause}") from error
        opened = Database(URL.create("sqlite", database=str(copy)))
        opened.migrate()
        with opened.writing() as session:
            _keep_tokens_revoked(session, database, done)
            _keep_keys_retired(session, database, done)
        keys = stored_keys(opened)
        opened.engine.dispose()
        # A bucket's files were never in the backup, and reading them all back could take hours.
        is_there = blobs.storage.has if settings.storage_url else blobs.is_sound
        done.lost = sorted(key for key in keys - restored if not is_there(key))

        aside = database.with_name(f"{database.name}.before-{now():%Y%m%dT%H%M%S.%f}")
        # A log that was left beside the new file would be played into it, and corrupt it.
        for suffix in ("", "-wal", "-shm"):
            with suppress(FileNotFoundError):
                Path(f"{database}{suffix}").rename(f"{aside}{suffix}")
        copy.rename(database)
        done.aside = aside if aside.exists() else None
        open_service(settings)
    return done


def _unpack(backup: Path, database: Path, blobs: Blobs) -> set[str]:
    """Gives the keys of the files that it stored."""
    restored = set()
    # With `ignore_zeros`, tarfile looks for the next header after a damaged one.
    with tarfile.open(backup, "r:", ignore_zeros=True) as archive:
        first = archive.next()
        content = archive.extractfile(first) if first and first.isfile() else None
        if not (first and content and first.name == home.DATABASE):
            raise tarfile.ReadError(f"it does not start with {home.DATABASE}")
        with database.open("w+b") as file:
            shutil.copyfileobj(content, file)
            file.seek(0)
            os.fsync(file.fileno())
            if first.pax_headers.get(_CHECKSUM, digest := _digest(file)) != digest:
                raise tarfile.ReadError("its database is damaged")
        with closing(sqlite3.connect(database)) as connection:
            _check(connection)
        # If the file was cut short, the database shows what is missing.
        with suppress(tarfile.ReadError):
            for member in archive:
                stored = _STORED_FILE.fullmatch(member.name) if member.isfile() else None
                content = archive.extractfile(member) if stored else None
                if not (stored and content):
                    continue
                if blobs.is_sound(key := stored[1]) or blobs.add_copy(key, content):
                    restored.add(key)
    blobs.storage.sync(restored)
    return restored


def _keep_tokens_revoked(session: Session, present: Path, done: Restoration) -> None:
    later = {row["hash"]: row["revoked_at"] for row in _rows(present, "SELECT * FROM tokens")}
    for token in session.scalars(select(Token).filter_by(revoked_at=None).order_by(Token.id)):
        if token.name == tokens.EMBEDDED:
            continue
        if token.hash not in later:
            done.unchecked.append(f"token {token.id}")
        elif revoked_at := _time(later[token.hash]):
            token.revoked_at = revoked_at
            done.withdrawn.append(f"token {token.id}")


def _keep_keys_retired(session: Session, present: Path, done: Restoration) -> None:
    """Carries over what became of the keys since the backup, and adds the keys made since."""
    query = "SELECT * FROM signing_keys ORDER BY number"
    later = {row["key_id"]: row for row in _rows(present, query)}
    for key in session.scalars(select(SigningKey).order_by(SigningKey.number)):
        row = later.pop(key.key_id, None)
        if key.revoked_at:
            continue
        if row is None:
            done.unchecked.append(f"key {key.number}")
        elif row["revoked_at"] or (key.private_pem and not row["private_pem"]):
            key.private_pem, key.revoked_at = None, _time(row["revoked_at"])
            done.withdrawn.append(f"key {key.number}")
    # Another service's project may have the same name, but not the same moment of creation.
    ours: dict[object, Project] = {
        (each.name, each.created_at): each for each in tokens.projects(session).values()
    }
    projects = {
        row["id"]: ours.get((row["name"], _time(row["created_at"])))
        for row in _rows(present, "SELECT * FROM projects")
    }
    for row in later.values():
        project = projects.get(row.get("project_id"))
        # A key that all projects shared signs no more, but what it signed must still verify.
        if project or (row.get("project_id") is None and any(projects.values())):
            kept = {name: row[name] for name in ("key_id", "public_pem")}
            kept["private_pem"] = row["private_pem"] if project else None
            kept |= {name: _time(row[name]) for name in ("created_at", "revoked_at")}
            session.add(SigningKey(number=SigningKey.next_number(session), project=project, **kept))


def _rows(database: Path, query: str) -> list[dict[str, Any]]:
    """Reads the database that is being replaced, which may be absent, damaged or of any release."""
    with (
        suppress(sqlite3.Error),
        closing(sqlite3.connect(f"{database.absolute().as_uri()}?mode=ro", uri=True)) as connection,
    ):
        connection.row_factory = sqlite3.Row
        return [dict(row) for row in connection.execute(query)]
    return []


def _time(stored: str | None) -> datetime | None:
    return datetime.fromisoformat(stored).replace(tzinfo=UTC) if stored else None


def _digest(content: BufferedIOBase) -> str:
    return hashlib.file_digest(content, "sha256").hexdigest()


def _check(connection: sqlite3.Connection) -> None:
    if (found := connection.execute("PRAGMA integrity_check").fetchone()[0]) != "ok":
        raise sqlite3.DatabaseError(found)
    connection.execute("SELECT version_num FROM alembic_version")


def _keys_in(connection: sqlite3.Connection) -> set[str]:
    return {key_of(*row) for row in connection.execute("SELECT project_id, digest FROM blobs")}


def _sqlite_file(settings: Settings) -> Path:
    if file := database_file(settings):
        return file
    raise TroubleError("this is for SQLite: with PostgreSQL, see docs/operations.md for pg_dump")
