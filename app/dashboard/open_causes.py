"""Groups a project's open problems by cause, as the jobs that last showed them found it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from sqlalchemy import select
from sqlalchemy.orm import Session

from app.reports import cause_text
from app.store.tables.alerts import OpenProblem
from app.store.tables.jobs import JobRow


@dataclass(slots=True)
class OpenCause:
    """Open problems of one branch, each with whether it only may have this cause."""

    name: str
    """Empty for a problem whose cause is not known, or that has several."""
    problems: list[tuple[OpenProblem, bool]] = field(default_factory=list)


def open_causes(session: Session, problems: Sequence[OpenProblem]) -> list[OpenCause]:
    """Keeps the order of each cause's first problem."""
    jobs = select(JobRow.id, JobRow.summary).where(JobRow.id.in_({p.last_job_id for p in problems}))
    causes_of = {job: summary.causes for job, summary in session.execute(jobs)}
    grouped: dict[tuple[str, str], OpenCause] = {}
    for row in problems:
        causes = causes_of[row.last_job_id]
        found = [c for c in causes if any(problem.id == row.problem for problem in c.problems)]
        name = cause_text.name(found[0]) if len(found) == 1 and found[0].is_specific else ""
        group = grouped.setdefault((row.branch, name or row.problem), OpenCause(name))
        group.problems.append((row, bool(name) and row.problem in found[0].tentative))
    return list(grouped.values())
