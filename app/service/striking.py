"""Forgets what one worker or machine has told us, so that it decides no later job."""

from typing import NamedTuple

from sqlalchemy import select

from app.service import evidence
from app.service.context import Service
from app.service.store.tables import BuildRow, FlakyBuild, Project, Worker


class Struck(NamedTuple):
    identities: int
    """Builds whose stored runs could have been reused, or held against a later job's."""
    flaky_marks: int


def strike_out(service: Service, maker: str) -> Struck:
    """`maker` is a host's name or a worker's id. The reports of past jobs stay as they are."""
    with service.database.writing() as session:
        # With every project locked, no result that is being recorded brings any of this back.
        session.execute(select(Project.id).order_by(Project.id).with_for_update(key_share=True))
        # Marks are known only by their host.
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
        return Struck(evidence.strike_out(session, maker), len(marks))
