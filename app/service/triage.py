"""Compares two jobs, and stores what people decide about a project's problems and branches."""

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from app.history.changes import JobChanges, changes
from app.model.report import JobState
from app.service.alerts.branches import default_branch, on_branch
from app.service.context import NotFoundError, RefusalError, Service
from app.service.queries import get_job, report_of
from app.service.store.tables import Acknowledgement, JobRow, OpenProblem, Project, now

MAX_NOTE = 500


def job_changes(service: Service, project_id: int, job_id: str, since: str | None) -> JobChanges:
    """Compares a job with `since`, or else with the job before it."""
    with service.database.reading() as session:
        job = get_job(session, project_id, job_id)
        since = since or _predecessor(session, job)
    other = report_of(service, project_id, since) if since else None
    return changes(report_of(service, project_id, job.id), other)


def _predecessor(session: Session, job: JobRow) -> str | None:
    """A rerun follows its original, and a branch's first job follows the default branch."""
    if job.rerun_of:
        return job.rerun_of
    earlier = select(JobRow.id).filter_by(state=JobState.DONE).order_by(JobRow.created_at.desc())
    earlier = earlier.where(JobRow.created_at < job.created_at).limit(1)
    for branch in (job.branch, default_branch(session, job.project_id)):
        if found := session.scalar(earlier.where(*on_branch(job.project_id, branch))):
            return found
    return None


def acknowledge(service: Service, project_id: int, problem: str, note: str, author: str) -> None:
    """Quiets Slack about an open problem until it closes. No verdict changes."""
    note = note.strip()
    if not 0 < len(note) <= MAX_NOTE or "\0" in note:
        raise RefusalError(422, "bad_request", f"write a note of up to {MAX_NOTE} characters")
    with service.changing(project_id) as session:
        key = {"project_id": project_id, "problem": problem}
        if not session.scalar(select(OpenProblem.problem).filter_by(**key).limit(1)):
            raise NotFoundError("open problem")
        session.merge(Acknowledgement(**key, note=note, author=author, created_at=now()))


def withdraw(service: Service, project_id: int, problem: str) -> None:
    with service.changing(project_id) as session:
        session.execute(delete(Acknowledgement).filter_by(project_id=project_id, problem=problem))


def set_default_branch(service: Service, project_id: int, branch: str) -> None:
    with service.changing(project_id) as session:
        jobs = select(JobRow.id).filter_by(project_id=project_id, branch=branch)
        if "\0" in branch or not session.scalar(jobs.limit(1)):
            raise NotFoundError("branch")
        session.get_one(Project, project_id).default_branch = branch
