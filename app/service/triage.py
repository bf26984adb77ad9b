"""Stores what people decide about a project's problems and branches."""

from sqlalchemy import delete, select

from app.service.alerts.tracking import follow_default
from app.service.context import NotFoundError, RefusalError, Service
from app.service.store.tables import Acknowledgement, BuildProblemRow, JobRow, Project

MAX_NOTE = 500
MAX_NOTES = 100


def acknowledge(service: Service, project_id: int, problem: str, note: str, author: str) -> None:
    """Adds a note, which quiets Slack about an open problem until it closes."""
    note = note.strip()
    if not 0 < len(note) <= MAX_NOTE or "\0" in note:
        raise RefusalError(422, "bad_request", f"write a note of up to {MAX_NOTE} characters")
    with service.changing(project_id) as session:
        key = {"project_id": project_id, "problem": problem}
        if not session.scalar(select(BuildProblemRow.id).filter_by(**key, is_open=True).limit(1)):
            raise NotFoundError("open problem")
        notes = session.scalars(select(Acknowledgement).filter_by(**key)).all()
        if any((each.note, each.author) == (note, author) for each in notes):
            return  # A double click.
        if len(notes) >= MAX_NOTES:
            raise RefusalError(409, "too_many", f"a problem has at most {MAX_NOTES} notes")
        session.add(Acknowledgement(**key, note=note, author=author))


def withdraw(service: Service, project_id: int, note_id: int) -> None:
    with service.changing(project_id) as session:
        session.execute(delete(Acknowledgement).filter_by(project_id=project_id, id=note_id))


def set_default_branch(service: Service, project_id: int, branch: str) -> None:
    with service.changing(project_id) as session:
        jobs = select(JobRow.id).filter_by(project_id=project_id, branch=branch)
        if "\0" in branch or not session.scalar(jobs.limit(1)):
            raise NotFoundError("branch")
        session.get_one(Project, project_id).default_branch = branch
        follow_default(session, project_id, branch)
