"""Stores what earlier jobs found out, in the service's database or in an evidence folder.

Both have the same tables: `evidence` holds each identity's runs, `read_lists` what the versions of
a build read, and `flaky_builds` the names of builds that have lately varied.
"""

import hashlib
import json
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from datetime import datetime, timedelta
from itertools import islice
from typing import Any, NamedTuple, Protocol, TypeVar

from workers.model.evidence import Evidence

AT_ONCE = 500
"""How many builds are looked up together."""
FLAKY_FOR = timedelta(days=30)
"""How long a build gets more runs from the start after it was last nondeterministic."""

_RENEWED_AFTER = timedelta(hours=1)

T = TypeVar("T")


class EvidenceDatabase(Protocol):
    """What the two databases do differently. Statements name their values, as in `:key`."""

    def query(self, statement: str, values: Mapping[str, object]) -> Sequence[Any]: ...

    def execute(self, statement: str, rows: Sequence[Mapping[str, object]]) -> None: ...

    def exclusive(self) -> AbstractContextManager[object]:
        """Keeps other jobs from writing between a read and a write."""

    def moment(self, time: datetime) -> object:
        """Gives a time as the tables hold it."""

    def packed(self, document: str) -> object: ...

    def unpacked(self, stored: Any) -> str | bytes:
        """Raises ValueError if it is damaged."""

    def keep_files(self, digests: Collection[str]) -> None:
        """Keeps the files that show a fault from expiring, and puts them within the job's reach."""

    def damaged(self, why: str) -> None: ...


class Candidate(NamedTuple):
    """Evidence that holds for a job's sources. Whether it does for the machine is still open."""

    match: str
    id: str
    setup: str


class EvidenceRecord(NamedTuple):
    """One identity's evidence, with the digests by which a store finds it."""

    key: str
    """A digest of what a job asks of the build."""
    evidence: Evidence

    @property
    def id(self) -> str:
        return short_digest(self.key, self.evidence.inputs or "")

    @property
    def match(self) -> str:
        assert self.evidence.reads
        return short_digest(self.key, self.evidence.reads.found)

    @property
    def read_list(self) -> str:
        """Gives its reads of the sources as JSON. Most versions of a build share one such list."""
        assert self.evidence.reads
        return json.dumps(self.evidence.reads.sources, separators=(",", ":"))


class EvidenceStore:
    """One project's evidence. Finding a build's costs the same however many versions it has had."""

    def __init__(self, database: EvidenceDatabase, now: datetime, project: int = 0) -> None:
        self._database, self._now = database, now
        self._given = {"project": project, "now": database.moment(now)}
        self._used: set[str] = set()
        self._files: set[str] = set()

    def read_lists(self, keys: Collection[str]) -> list[tuple[str, str]]:
        """Gives each distinct `read_list` of these builds, after its key."""
        rows = self._among("SELECT key, id, reads FROM read_lists WHERE {} key IN {}", keys)
        if all(short_digest(key, str(reads)) == name for key, name, reads in rows):
            return [(key, reads) for key, _, reads in rows]
        self._database.damaged("a list of reads is not as it was written")
        return []

    def candidates(self, matches: Collection[str]) -> list[Candidate]:
        """Lists the records that have one of these matches, the last used first."""
        query = "SELECT matches, id, setup FROM evidence WHERE {} matches IN {}"
        return [*map(Candidate._make, self._among(f"{query} ORDER BY used_at DESC", matches))]

    def latest(self, keys: Collection[str]) -> dict[str, Evidence]:
        """Gives the last used record of each of these builds that has any, by its key."""
        owners = {short_digest(key, reads): key for key, reads in self.read_lists(keys)}
        query = "SELECT used_at, read_list, id FROM evidence WHERE {} read_list IN {}"
        ids = {owners[listed]: name for _, listed, name in sorted(self._among(query, owners))}
        held = self._documents(ids.values())
        return {key: held[name] for key, name in ids.items() if name in held}

    def load(self, ids: Collection[str]) -> dict[str, Evidence]:
        """Gives those of the records that exist. `renew` then keeps them from expiring."""
        found = self._documents(ids)
        self._used.update(found)
        self._files.update(digest for each in found.values() for digest in each.artifacts())
        return found

    def flaky_names(self) -> set[str]:
        query = "SELECT name FROM flaky_builds WHERE project_id = :project AND seen_at > :since"
        since = self._database.moment(self._now - FLAKY_FOR)
        return {name for (name,) in self._database.query(query, self._given | {"since": since})}

    def exclusive(self) -> AbstractContextManager[object]:
        return self._database.exclusive()

    def put(self, records: Sequence[EvidenceRecord]) -> None:
        """Adds records, or replaces those that have their ids."""
        rows = []
        for record in records:
            reads, evidence = record.read_list, record.evidence
            makers = {maker for run in evidence.runs for maker in (run.host, run.worker) if maker}
            row = {
                "id": record.id,
                "key": record.key,
                "matches": record.match,
                "setup": evidence.setup or "",
                "reads": reads,
                "list": short_digest(record.key, reads),
                "makers": json.dumps(sorted(makers)),
                "document": self._database.packed(evidence.model_dump_json()),
            }
            rows.append(self._given | row)
        with self.exclusive():
            self._execute("DELETE FROM evidence WHERE project_id = :project AND id = :id", rows)
            self._execute(
                "INSERT INTO evidence "
                "(project_id, id, matches, setup, read_list, used_at, makers, document) "
                "VALUES (:project, :id, :matches, :setup, :list, :now, :makers, :document)",
                rows,
            )
            self._execute(
                "INSERT INTO read_lists (project_id, key, id, reads) "
                "VALUES (:project, :key, :list, :reads) ON CONFLICT DO NOTHING",
                rows,
            )
            self._database.keep_files(
                {d for record in records for d in record.evidence.artifacts()}
            )

    def mark_flaky(self, job: str, builds: Mapping[str, int]) -> None:
        """Notes that these builds of a job varied, given each one's number by its name."""
        self._execute(
            "INSERT INTO flaky_builds (project_id, name, times, job_id, number, seen_at) "
            "VALUES (:project, :name, 1, :job, :number, :now) "
            "ON CONFLICT (project_id, name) DO UPDATE "
            "SET times = flaky_builds.times + 1, job_id = :job, number = :number, seen_at = :now",
            [self._given | {"name": name, "job": job, "number": n} for name, n in builds.items()],
        )

    def renew(self) -> None:
        """Keeps the records that were loaded, and their files, from expiring."""
        if not self._used:
            return
        stale = {"stale": self._database.moment(self._now - _RENEWED_AFTER)}
        statement = "UPDATE evidence SET used_at = :now WHERE {} id IN {} AND used_at < :stale"
        with self.exclusive():
            for some in in_chunks(self._used):
                text, values = self._filled(statement, some)
                self._execute(text, [values | stale])
            self._database.keep_files(self._files)
        self._used, self._files = set(), set()

    def _documents(self, ids: Iterable[str]) -> dict[str, Evidence]:
        rows = self._among("SELECT id, document FROM evidence WHERE {} id IN {}", ids)
        try:
            return {n: Evidence.model_validate_json(self._database.unpacked(d)) for n, d in rows}
        except ValueError:
            self._database.damaged("a record is not as it was written")
            return {}

    def _among(self, query: str, wanted: Iterable[str]) -> list[Any]:
        answers = (self._database.query(*self._filled(query, some)) for some in in_chunks(wanted))
        return [tuple(row) for rows in answers for row in rows]

    def _filled(self, statement: str, wanted: Sequence[str]) -> tuple[str, dict[str, object]]:
        """Fills a statement's two gaps: with the test of the project, and with a list of values."""
        values = {f"v{number}": value for number, value in enumerate(wanted)}
        listed = ", ".join(f":{name}" for name in values)
        return statement.format("project_id = :project AND", f"({listed})"), self._given | values

    def _execute(self, statement: str, rows: Sequence[Mapping[str, object]]) -> None:
        if rows:
            self._database.execute(statement, rows)


def short_digest(first: str, second: str) -> str:
    return hashlib.sha256(f"{first}\0{second}".encode()).hexdigest()[:40]


def in_chunks(items: Iterable[T], size: int = AT_ONCE) -> Iterator[list[T]]:
    rest = iter(items)
    while chunk := list(islice(rest, size)):
        yield chunk
