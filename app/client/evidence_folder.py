"""The evidence folder of `check --evidence`: one SQLite file, which suits a CI cache.

No fault of the file ever fails a job. It is warned of, and the builds are compiled instead.
"""

import hashlib
import sqlite3
import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from app.history.evidence_store import FLAKY_FOR, EvidenceStore
from app.reports.terminal import warn
from workers.errors import TroubleError

FILE_NAME = "evidence.sqlite"
MAX_AGE = timedelta(days=30)
"""Evidence that no job has used for this long is removed."""
MAX_ARTIFACT_BYTES = 64 << 20

_SECONDS_OF_PATIENCE = 60
_DAMAGE = ("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR")
_UPGRADES = (
    (
        "CREATE TABLE evidence (id TEXT PRIMARY KEY, matches TEXT, setup TEXT, read_list TEXT, "
        "used_at INTEGER, document BLOB)",
        "CREATE INDEX by_match ON evidence (matches, used_at, setup, id)",
        "CREATE INDEX by_age ON evidence (used_at)",
        "CREATE TABLE read_lists (key TEXT, id TEXT, reads TEXT, PRIMARY KEY (key, id))",
        "CREATE TABLE artifacts (digest TEXT PRIMARY KEY, used_at INTEGER, content BLOB)",
    ),
    (
        "ALTER TABLE evidence ADD project_id INTEGER DEFAULT 0",
        "ALTER TABLE evidence ADD makers TEXT",
        "ALTER TABLE read_lists ADD project_id INTEGER DEFAULT 0",
        "CREATE INDEX by_read_list ON evidence (read_list)",
        "CREATE TABLE flaky_builds (project_id INTEGER, name TEXT, times INTEGER, job_id TEXT, "
        "number INTEGER, seen_at INTEGER, PRIMARY KEY (project_id, name))",
    ),
)
"""The statements that take a file from each version to the next."""
VERSION = len(_UPGRADES)


def drop_files(folder: Path) -> None:
    """Removes the outputs and bundles, which may hold sources. The runs stay, and can be reused."""
    with suppress(sqlite3.Error):
        address = f"{(folder / FILE_NAME).absolute().as_uri()}?mode=rw"
        with closing(sqlite3.connect(address, _SECONDS_OF_PATIENCE, uri=True)) as database:
            database.executescript("DELETE FROM artifacts; VACUUM")


class EvidenceFolder:
    """An `EvidenceDatabase` in a file. Files that show a fault come from and go to `artifacts`."""

    def __init__(self, folder: Path, artifacts: Path, now: datetime | None = None) -> None:
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            why = "it is not a folder" if folder.exists() else error.strerror
            raise TroubleError(f"--evidence {folder}: {why}") from None
        self._path, self._artifacts = folder / FILE_NAME, artifacts
        self._now = now or datetime.now(UTC)
        self._database: sqlite3.Connection | None = None
        self._is_writable, self._was_replaced = True, False
        self._store = EvidenceStore(self, self._now)

    def __enter__(self) -> EvidenceStore:
        self._open()
        return self._store

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if not failure:
            self._store.renew()
        if self._database:
            self._database.close()

    def query(self, statement: str, values: Mapping[str, object]) -> list[Any]:
        if self._database:
            with self._tolerating(writing=False):
                return self._database.execute(statement, values).fetchall()
        return []

    def execute(self, statement: str, rows: Sequence[Mapping[str, object]] = ()) -> None:
        if self._database and self._is_writable:
            with self._tolerating(writing=True):
                if rows:
                    self._database.executemany(statement, rows)
                else:
                    self._database.execute(statement)

    def moment(self, time: datetime) -> int:
        return int(time.timestamp())

    def packed(self, document: str) -> bytes:
        """zlib's checksum also finds the damage that SQLite does not look for."""
        return zlib.compress(document.encode(), 1)

    def unpacked(self, stored: bytes) -> bytes:
        try:
            return zlib.decompress(stored)
        except (zlib.error, TypeError) as error:
            raise ValueError(error) from error

    def keep_files(self, digests: Collection[str]) -> None:
        for digest in digests:
            values = {"digest": digest, "now": self.moment(self._now)}
            found = self.query("SELECT content FROM artifacts WHERE digest = :digest", values)
            content, file = found[0][0] if found else None, self._artifacts / digest
            # The digest is to be a file's name, and so must be proved to be nothing else.
            if isinstance(content, bytes) and hashlib.sha256(content).hexdigest() == digest:
                file.write_bytes(content)
                self.execute("UPDATE artifacts SET used_at = :now WHERE digest = :digest", [values])
            elif digest.isalnum() and file.is_file() and file.stat().st_size <= MAX_ARTIFACT_BYTES:
                statement = "INSERT OR REPLACE INTO artifacts VALUES (:digest, :now, :content)"
                self.execute(statement, [values | {"content": file.read_bytes()}])

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        database = self._database
        if not (database and self._is_writable) or database.in_transaction:
            yield
            return
        with self._tolerating(writing=True):
            database.execute("BEGIN IMMEDIATE")
        yield
        if database is self._database and database.in_transaction:
            with self._tolerating(writing=True):
                database.execute("COMMIT")

    def _open(self) -> None:
        with self._tolerating(writing=False):
            self._database = sqlite3.connect(self._path, _SECONDS_OF_PATIENCE, isolation_level=None)
        if self._version() == 0:
            self.query("PRAGMA auto_vacuum = FULL", {})
        if self._version() in range(VERSION):
            with self.exclusive():
                for statements in _UPGRADES[self._version() or 0 :]:
                    for statement in (*statements, f"PRAGMA user_version = {VERSION}"):
                        self.execute(statement)
        if self._version() not in (VERSION, None):
            self._give_up("it is not of this release of shaderaudit")
        self._prune()

    def _version(self) -> int | None:
        return next((int(row[0]) for row in self.query("PRAGMA user_version", {})), None)

    def _prune(self) -> None:
        old = f"WHERE used_at < {self.moment(self._now - MAX_AGE)}"
        if self.query(f"SELECT 1 FROM evidence {old} UNION SELECT 1 FROM artifacts {old}", {}):
            with self.exclusive():
                self.execute(f"DELETE FROM evidence {old}")
                self.execute(f"DELETE FROM artifacts {old}")
                self.execute(
                    "DELETE FROM read_lists WHERE id NOT IN (SELECT read_list FROM evidence)"
                )
                forgotten = self.moment(self._now - FLAKY_FOR)
                self.execute(f"DELETE FROM flaky_builds WHERE seen_at < {forgotten}")

    @contextmanager
    def _tolerating(self, *, writing: bool) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            # An error with no name is Python's, about text that is not UTF-8.
            if getattr(error, "sqlite_errorname", _DAMAGE[0]).startswith(_DAMAGE):
                self.damaged(str(error)[:200])
            elif writing and self._database:
                warn(f"this job's runs are not added to {self._path}: {error}")
                self._is_writable = False
                self._database.rollback()
            else:
                self._give_up(str(error))

    def damaged(self, why: str) -> None:
        """Begins a new file, or a CI cache would hand the same damage to every later job."""
        self._give_up(f"it is damaged ({why})")
        if not self._was_replaced:
            self._was_replaced = True
            with suppress(OSError):
                self._path.unlink(missing_ok=True)
                self._open()

    def _give_up(self, why: str) -> None:
        warn(f"the evidence in {self._path} is ignored: {why}")
        if self._database:
            self._database.close()
        self._database = None
