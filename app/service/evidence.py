"""Keeps each project's evidence in the database, and forgets what is unused or distrusted.

Only workers' results ever reach it.
"""

import json
import logging
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from sqlalchemy import delete, exists, select, text, update
from sqlalchemy.orm import Session

from app.history.evidence_store import in_chunks
from app.service.context import Service
from app.service.store.tables import (
    BlobRow,
    BuildRow,
    EvidenceRow,
    FlakyBuild,
    Project,
    ReadListRow,
    Worker,
    now,
)

log = logging.getLogger(__name__)


class ProjectDatabase:
    """The `EvidenceDatabase` of one project, inside `Service.changing`."""

    def __init__(self, session: Session, project_id: int) -> None:
        self._session, self._project_id = session, project_id

    def query(self, statement: str, values: Mapping[str, object]) -> Sequence[Any]:
        return self._session.connection().execute(text(statement), values).all()

    def execute(self, statement: str, rows: Sequence[Mapping[str, object]]) -> None:
        self._session.connection().execute(text(statement), rows)

    def exclusive(self) -> AbstractContextManager[object]:
        return nullcontext()

    def moment(self, time: datetime) -> str:
        return time.astimezone(UTC).strftime("%Y-%m-%d %H:%M:%S.%f")

    def packed(self, document: str) -> str:
        return document

    def unpacked(self, stored: str) -> str:
        return stored

    def keep_files(self, digests: Collection[str]) -> None:
        files = update(BlobRow).filter_by(project_id=self._project_id).values(used_at=now())
        for some in in_chunks(digests):
            self._session.connection().execute(files.where(BlobRow.digest.in_(some)))

    def damaged(self, why: str) -> None:
        log.error("ignored some evidence, since %s", why)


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


class Struck(NamedTuple):
    identities: int
    """Builds whose stored runs could have been reused, or held against a later job's."""
    flaky_marks: int


def strike_out(service: Service, maker: str) -> Struck:
    """Forgets, in every project, each identity that has a run of this host or worker.

    The other runs of those identities go too, and are made again. Past reports stay as they are.
    """
    with service.database.writing() as session:
        # With every project locked, no result that is being recorded brings any of this back.
        session.execute(select(Project.id).order_by(Project.id).with_for_update(key_share=True))
        # A mark of flakiness leads to a report, whose runs name a host and no worker.
        host = session.scalar(select(Worker.host).where(Worker.id == maker)) or maker
        latest = (BuildRow.job_id == FlakyBuild.job_id) & (BuildRow.number == FlakyBuild.number)
        marked = select(FlakyBuild, BuildRow.report).join(BuildRow, latest)
        marks = [
            mark
            for mark, report in session.execute(marked.execution_options(yield_per=200))
            if report and any(run.host == host for run in report.runs)
        ]
        for mark in marks:
            session.delete(mark)
        made = EvidenceRow.makers.contains(json.dumps(maker), autoescape=True)
        forgotten = session.connection().execute(delete(EvidenceRow).where(made)).rowcount
        return Struck(forgotten, len(marks))
