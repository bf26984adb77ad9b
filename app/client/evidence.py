"""The evidence folder of `check --evidence`: one SQLite file, which suits a CI cache.

No fault of the file ever fails a job. It is warned of, and the builds are compiled instead.
"""

import hashlib
import json
import sqlite3
import time
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from app.client.progress import warn
from app.history.evidence import Candidate, EvidenceRecord, short_digest
from workers.errors import TroubleError
from workers.model.evidence import Evidence

FILE_NAME = "evidence.sqlite"
VERSION = 1
MAX_AGE_DAYS = 30
"""Evidence that no job has used for this long is removed."""
MAX_ARTIFACT_BYTES = 64 << 20

_DAY = 86_400
_SECONDS_OF_PATIENCE = 60
_DAMAGE = ("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR")
_TABLES = (
    "CREATE TABLE evidence (id TEXT PRIMARY KEY, matches TEXT, setup TEXT, read_list TEXT, "
    "used_at INTEGER, document BLOB)",
    "CREATE INDEX by_match ON evidence (matches, used_at, setup, id)",
    "CREATE INDEX by_age ON evidence (used_at)",
    "CREATE TABLE read_lists (key TEXT, id TEXT, reads TEXT, PRIMARY KEY (key, id))",
    "CREATE TABLE artifacts (digest TEXT PRIMARY KEY, used_at INTEGER, content BLOB)",
    f"PRAGMA user_version = {VERSION}",
)
_AMONG = "IN (SELECT value FROM json_each(?))"


class EvidenceFolder:
    """The planner's `EvidenceStore`. Files that show a fault come from and go to `artifacts`."""

    def __init__(self, folder: Path, artifacts: Path) -> None:
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            why = "it is not a folder" if folder.exists() else error.strerror
            raise TroubleError(f"--evidence {folder}: {why}") from None
        self._path, self._artifacts = folder / FILE_NAME, artifacts
        self._now = int(time.time())
        self._database: sqlite3.Connection | None = None
        self._is_writable, self._was_replaced = True, False

    def __enter__(self) -> Self:
        self._open()
        return self

    def __exit__(self, *_: object) -> None:
        if self._database:
            self._database.close()

    def read_lists(self, keys: Collection[str]) -> Iterable[tuple[str, str]]:
        rows = self._read(f"SELECT key, id, reads FROM read_lists WHERE key {_AMONG}", keys)
        if all(short_digest(key, str(reads)) == name for key, name, reads in rows):
            return [(key, reads) for key, _, reads in rows]
        self._replace("a list of reads is not as it was written")
        return []

    def candidates(self, matches: Collection[str]) -> Iterable[Candidate]:
        query = f"SELECT matches, id, setup FROM evidence WHERE matches {_AMONG}"
        return map(Candidate._make, self._read(f"{query} ORDER BY used_at DESC", matches))

    def load(self, ids: Collection[str]) -> dict[str, Evidence]:
        rows = self._read(f"SELECT id, used_at, document FROM evidence WHERE id {_AMONG}", ids)
        try:
            # zlib's checksum finds the damage that SQLite does not look for.
            found = {n: Evidence.model_validate_json(zlib.decompress(d)) for n, _, d in rows}
            stale = [name for name, used_at, _ in rows if used_at < self._now - _DAY]
        except (zlib.error, ValueError, TypeError):
            self._replace("a record is not as it was written")
            return {}
        self._renew("evidence", "id", stale)
        self._restore({digest for evidence in found.values() for digest in evidence.artifacts()})
        return found

    def put(self, records: Sequence[EvidenceRecord]) -> None:
        rows, lists = [], []
        for record in records:
            reads, evidence = record.read_list, record.evidence
            lists.append((record.key, name := short_digest(record.key, reads), reads))
            document = zlib.compress(evidence.model_dump_json().encode(), 1)
            rows.append((record.id, record.match, evidence.setup, name, self._now, document))
        files = (self._artifacts / digest for r in records for digest in r.evidence.artifacts())
        kept = (f for f in files if f.is_file() and f.stat().st_size <= MAX_ARTIFACT_BYTES)
        with self.exclusive():
            self._write("INSERT OR REPLACE INTO evidence VALUES (?, ?, ?, ?, ?, ?)", rows)
            self._write("INSERT OR IGNORE INTO read_lists VALUES (?, ?, ?)", lists)
            contents = ((file.name, self._now, file.read_bytes()) for file in kept)
            self._write("INSERT OR REPLACE INTO artifacts VALUES (?, ?, ?)", contents)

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
            with self._tolerating(writing=False):
                assert self._database
                self._database.execute("PRAGMA auto_vacuum = FULL")
            with self.exclusive():
                for statement in _TABLES if self._version() == 0 else ():
                    self._write(statement)
        if self._version() not in (VERSION, None):
            self._give_up("it is not of this release of shaderaudit")
        self._prune()

    def _version(self) -> int | None:
        return next((int(row[0]) for row in self._read("PRAGMA user_version")), None)

    def _prune(self) -> None:
        old = f"WHERE used_at < {self._now - MAX_AGE_DAYS * _DAY}"
        if self._read(f"SELECT 1 FROM evidence {old} UNION SELECT 1 FROM artifacts {old} LIMIT 1"):
            with self.exclusive():
                self._write(f"DELETE FROM evidence {old}")
                self._write(f"DELETE FROM artifacts {old}")
                self._write(
                    "DELETE FROM read_lists WHERE id NOT IN (SELECT read_list FROM evidence)"
                )

    def _restore(self, digests: Collection[str]) -> None:
        for digest in digests:
            query = f"SELECT used_at, content FROM artifacts WHERE digest {_AMONG}"
            for used_at, content in self._read(query, [digest]):
                # The digest is to be a file's name, and so must be proved to be nothing else.
                if isinstance(content, bytes) and hashlib.sha256(content).hexdigest() == digest:
                    (self._artifacts / digest).write_bytes(content)
                    self._renew("artifacts", "digest", [digest] * (used_at != self._now))

    def _renew(self, table: str, column: str, names: list[str]) -> None:
        if names:
            statement = f"UPDATE {table} SET used_at = {self._now} WHERE {column} {_AMONG}"
            self._write(statement, [(json.dumps(names),)])

    def _read(self, query: str, among: Collection[str] | None = None) -> list[Any]:
        if self._database:
            with self._tolerating(writing=False):
                values = () if among is None else (json.dumps([*among]),)
                return self._database.execute(query, values).fetchall()
        return []

    def _write(self, statement: str, rows: Iterable[Sequence[object]] | None = None) -> None:
        if self._database and self._is_writable:
            with self._tolerating(writing=True):
                if rows is None:
                    self._database.execute(statement)
                else:
                    self._database.executemany(statement, rows)

    @contextmanager
    def _tolerating(self, *, writing: bool) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            # An error with no name is Python's, about text that is not UTF-8.
            if getattr(error, "sqlite_errorname", _DAMAGE[0]).startswith(_DAMAGE):
                self._replace(str(error)[:200])
            elif writing and self._database:
                warn(f"this job's runs are not added to {self._path}: {error}")
                self._is_writable = False
                self._database.rollback()
            else:
                self._give_up(str(error))

    def _replace(self, why: str) -> None:
        """A CI cache would otherwise hand the same damage to every later job."""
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
