"""The problems that are open on each branch, and the Slack messages that tell of them."""

from datetime import datetime
from enum import StrEnum

from sqlalchemy import JSON, ForeignKey, Index, Text
from sqlalchemy.orm import Mapped, mapped_column

from app.store.tables.base import Base, now
from bitcode.comparison import Impact


class OpenProblem(Base):
    """An unwaived problem that a branch has shown and that has not cleared."""

    __tablename__ = "open_problems"

    project_id: Mapped[int] = mapped_column(ForeignKey("projects.id"), primary_key=True)
    branch: Mapped[str] = mapped_column(primary_key=True)
    """Empty for jobs that name no branch."""
    problem: Mapped[str] = mapped_column(primary_key=True)
    impact: Mapped[Impact]
    summary: Mapped[str]
    builds: Mapped[list[str]] = mapped_column(JSON)
    """The names of the builds that have shown it: the latest thousand."""
    showing: Mapped[list[str] | None] = mapped_column(JSON)
    """Those of them that no later job has found better. Null in rows from before it was kept."""
    most_builds: Mapped[int] = mapped_column(default=0)
    """The most builds that have shown it in one job."""
    clean_jobs: Mapped[int] = mapped_column(default=0)
    first_job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id"))
    first_commit: Mapped[str | None]
    last_job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id"))
    opened_at: Mapped[datetime] = mapped_column(default=now)
    """When its first job was submitted."""
    held_at: Mapped[datetime] = mapped_column(default=now)
    """When a job last showed it, or held all its builds."""

    @property
    def current_builds(self) -> list[str]:
        return self.builds if self.showing is None else self.showing


class Acknowledgement(Base):
    """Someone's word that an open problem is known, on whichever branch it shows."""

    __tablename__ = "acknowledgements"

    project_id: Mapped[int] = mapped_column(ForeignKey("projects.id"), primary_key=True)
    problem: Mapped[str] = mapped_column(primary_key=True)
    note: Mapped[str]
    author: Mapped[str]
    """The name of the token with which they signed in."""
    created_at: Mapped[datetime] = mapped_column(default=now)


class DeliveryState(StrEnum):
    PENDING = "pending"
    SENT = "sent"
    FAILED = "failed"


class OutboxMessage(Base):
    __tablename__ = "outbox"
    __table_args__ = (Index(None, "state", "due_at"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    project_id: Mapped[int] = mapped_column(ForeignKey("projects.id"))
    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id"), unique=True)
    payload: Mapped[str] = mapped_column(Text)
    state: Mapped[DeliveryState] = mapped_column(default=DeliveryState.PENDING)
    attempts: Mapped[int] = mapped_column(default=0)
    error: Mapped[str | None]
    due_at: Mapped[datetime] = mapped_column(default=now)
    """Nothing goes to its webhook before this: a claim, a backoff, or the pause after a post."""
    created_at: Mapped[datetime] = mapped_column(default=now)
