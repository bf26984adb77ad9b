"""Keeps each project's evidence in the database. Only workers' results ever reach it."""

import json
from collections.abc import Collection, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from datetime import timedelta

from sqlalchemy import delete, exists, insert, select, update
from sqlalchemy.orm import Session

from app.history.evidence import Candidate, EvidenceRecord, in_chunks, short_digest
from app.service.context import Service
from app.service.store.tables import BlobRow, EvidenceRow, Project, ReadListRow, now
from workers.model.evidence import Evidence


class ProjectEvidence:
    """The planner's `EvidenceStore`, inside `Service.changing`."""

    def __init__(self, session: Session, project_id: int) -> None:
        self._session, self._project_id = session, project_id
        self._ours = EvidenceRow.project_id == project_id

    def read_lists(self, keys: Collection[str]) -> Iterable[tuple[str, str]]:
        query = select(ReadListRow.key, ReadListRow.reads).filter_by(project_id=self._project_id)
        return [(k, r) for k, r in self._session.execute(query.where(ReadListRow.key.in_(keys)))]

    def candidates(self, matches: Collection[str]) -> Iterable[Candidate]:
        row = EvidenceRow
        query = select(row.matches, row.id, row.setup).where(self._ours, row.matches.in_(matches))
        return map(Candidate._make, self._session.execute(query.order_by(row.used_at.desc())).all())

    def load(self, ids: Collection[str]) -> dict[str, Evidence]:
        found: dict[str, Evidence] = {}
        connection, row = self._session.connection(), EvidenceRow
        for some in in_chunks(ids):
            wanted = self._ours, row.id.in_(some)
            found.update(connection.execute(select(row.id, row.document).where(*wanted)).all())
            stale = update(row).where(*wanted, row.used_at < now() - timedelta(hours=1))
            connection.execute(stale.values(used_at=now()))
        for some in in_chunks({digest for each in found.values() for digest in each.artifacts()}):
            files = update(BlobRow).filter_by(project_id=self._project_id)
            connection.execute(files.where(BlobRow.digest.in_(some)).values(used_at=now()))
        return found

    def put(self, records: Sequence[EvidenceRecord]) -> None:
        if not records:
            return
        rows, lists = [], {}
        for record in records:
            reads, evidence = record.read_list, record.evidence
            name = short_digest(record.key, reads)
            lists[name] = {"key": record.key, "id": name, "reads": reads}
            makers = {maker for run in evidence.runs for maker in (run.host, run.worker) if maker}
            rows.append(
                {"id": record.id, "matches": record.match, "setup": evidence.setup or ""}
                | {"read_list": name, "makers": json.dumps(sorted(makers)), "document": evidence}
            )
        connection, owner = self._session.connection(), {"project_id": self._project_id}
        replaced = EvidenceRow.id.in_([record.id for record in records])
        connection.execute(delete(EvidenceRow).where(self._ours, replaced))
        connection.execute(insert(EvidenceRow).values(**owner, used_at=now()), rows)
        theirs = ReadListRow.key.in_([record.key for record in records])
        known = set(connection.scalars(select(ReadListRow.id).filter_by(**owner).where(theirs)))
        if new := [row for name, row in lists.items() if name not in known]:
            connection.execute(insert(ReadListRow).values(**owner), new)

    def exclusive(self) -> AbstractContextManager[object]:
        return nullcontext()


def strike_out(session: Session, maker: str) -> int:
    """Forgets, in every project, each identity that has a run of this host or worker.

    It gives their number. The other runs of those identities go too, and are simply made again.
    """
    made = EvidenceRow.makers.contains(json.dumps(maker), autoescape=True)
    return session.connection().execute(delete(EvidenceRow).where(made)).rowcount


def remove_unused(service: Service) -> None:
    """Removes the evidence that no job has used within the time of retention."""
    cutoff = now() - timedelta(days=service.settings.retention_days)
    with service.database.reading() as session:
        expired = select(EvidenceRow.project_id).where(EvidenceRow.used_at < cutoff)
        projects = session.scalars(select(Project.id).where(Project.id.in_(expired))).all()
    for project_id in projects:
        ours = EvidenceRow.project_id == project_id
        needed = exists().where(ours, EvidenceRow.read_list == ReadListRow.id)
        with service.changing(project_id) as session:
            connection = session.connection()
            connection.execute(delete(EvidenceRow).where(ours, EvidenceRow.used_at < cutoff))
            connection.execute(delete(ReadListRow).filter_by(project_id=project_id).where(~needed))
