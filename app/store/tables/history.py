"""What a project remembers from one job to the next."""

from datetime import datetime

from sqlalchemy import ForeignKey
from sqlalchemy.orm import Mapped, mapped_column

from app.store.tables.base import Base, now


class WitnessRow(Base):
    """The first digest seen for some inputs, and the first that disagreed with it."""

    __tablename__ = "sightings"

    project_id: Mapped[int] = mapped_column(ForeignKey("projects.id"), primary_key=True)
    inputs: Mapped[str] = mapped_column(primary_key=True)
    digest: Mapped[str] = mapped_column(primary_key=True)
    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id"))
    host: Mapped[str]


class FlakyBuild(Base):
    """A build, by name, that has been nondeterministic in some job."""

    __tablename__ = "flaky_builds"

    project_id: Mapped[int] = mapped_column(ForeignKey("projects.id"), primary_key=True)
    name: Mapped[str] = mapped_column(primary_key=True)
    times: Mapped[int]
    """In how many jobs."""
    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id"))
    """The latest of them, in which it has `number`."""
    number: Mapped[int]
    seen_at: Mapped[datetime] = mapped_column(default=now)
