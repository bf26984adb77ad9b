"""Jobs, their builds, and comparisons of artifacts built elsewhere."""

from datetime import datetime

from sqlalchemy import BigInteger, ForeignKey, Index, UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column, relationship

from app.judging.baseline import BaselineBuild, Standing
from app.judging.report import BuildReport, JobState, Summary
from app.planner.plan import Stage
from app.spec.document import JobOptions
from app.store.tables.access import Project
from app.store.tables.base import Base, Document, new_id, now
from bitcode.comparison import Comparison, Impact
from workers.model.request import Build
from workers.model.results import Verdict, Witness


class JobRow(Base):
    __tablename__ = "jobs"
    __table_args__ = (
        UniqueConstraint("project_id", "idempotency_key"),
        Index(None, "project_id", "created_at"),
        Index(None, "state"),
    )

    id: Mapped[str] = mapped_column(primary_key=True, default=new_id)
    project_id: Mapped[int] = mapped_column(ForeignKey("projects.id"))
    state: Mapped[JobState]
    passed: Mapped[bool | None]
    branch: Mapped[str | None]
    commit: Mapped[str | None]
    options: Mapped[JobOptions] = mapped_column(Document(JobOptions))
    summary: Mapped[Summary] = mapped_column(Document(Summary))
    """Kept up to date with every result, so that no page has to count builds."""
    sources: Mapped[str]
    """The digest of its archive, or of its listing if it has `packs`. Retention may remove it."""
    listing: Mapped[str | None]
    """The digest of the list of its source files, if it has `packs` or reuses evidence."""
    packs: Mapped[list[str] | None] = mapped_column(Document(list[str]))
    """The archives that hold its source files, if they were sent as a tree."""
    shipped: Mapped[str | None]
    """The digest of the archive of files that the user's own build left."""
    idempotency_key: Mapped[str | None]
    request_digest: Mapped[str | None]
    rerun_of: Mapped[str | None] = mapped_column(index=True)
    """The id of the job that it runs again."""
    stage: Mapped[Stage | None]
    """The last stage that was planned."""
    created_at: Mapped[datetime] = mapped_column(default=now)
    finished_at: Mapped[datetime | None]

    project: Mapped[Project] = relationship()

    @property
    def stored_files(self) -> list[str]:
        """Gives the digests of all that a worker may need in order to run it."""
        return list(filter(None, [self.sources, self.shipped, *(self.packs or ())]))


class BuildRow(Base):
    """A build of a job. The columns from `verdict` on are null until it has a result."""

    __tablename__ = "builds"
    __table_args__ = (
        Index(None, "job_id", "verdict", "number"),
        Index(None, "job_id", "problem", "number"),
        Index(None, "job_id", "impact", "number"),
        Index(None, "job_id", "passed", "number"),
        Index(None, "job_id", "name"),
        # Any mix of filters can be answered from this one, without reading the large rows.
        Index("ix_builds_listing", "job_id", "number", "verdict", "impact", "passed", "folded"),
    )

    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id"), primary_key=True)
    number: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    name: Mapped[str]
    folded: Mapped[str] = mapped_column(
        default=lambda insert: insert.get_current_parameters()["name"].casefold()
    )
    """Its name in no letter case, to search."""
    needs: Mapped[str]
    """Its toolchains' names, sorted and joined by spaces."""
    verdict: Mapped[Verdict | None]
    impact: Mapped[Impact | None]
    problem: Mapped[str | None]
    passed: Mapped[bool | None]
    waived: Mapped[bool | None]
    run_count: Mapped[int | None]
    witness: Mapped[Witness | None] = mapped_column(Document(Witness))
    """An earlier job that disagrees with this build's digest."""
    standing: Mapped[Standing | None]
    baseline: Mapped[BaselineBuild | None] = mapped_column(Document(BaselineBuild), deferred=True)
    """The build of this name in the job's baseline. It is set from the start."""
    definition: Mapped[Build] = mapped_column(Document(Build), deferred=True)
    report: Mapped[BuildReport | None] = mapped_column(Document(BuildReport), deferred=True)


class ComparisonRow(Base):
    __tablename__ = "comparisons"
    __table_args__ = (Index(None, "project_id", "created_at"),)

    id: Mapped[str] = mapped_column(primary_key=True, default=new_id)
    project_id: Mapped[int] = mapped_column(ForeignKey("projects.id"))
    name_a: Mapped[str]
    name_b: Mapped[str]
    digest_a: Mapped[str]
    digest_b: Mapped[str]
    result: Mapped[Comparison | None] = mapped_column(Document(Comparison))
    """Null until a worker has compared them."""
    impact: Mapped[Impact | None]
    """That of the result, by which lists filter."""
    created_at: Mapped[datetime] = mapped_column(default=now)


class BlobRow(Base):
    """A project's source archive, artifact or bundle, held as a file under its SHA-256."""

    __tablename__ = "blobs"

    project_id: Mapped[int] = mapped_column(ForeignKey("projects.id"), primary_key=True)
    digest: Mapped[str] = mapped_column(primary_key=True)
    size: Mapped[int] = mapped_column(BigInteger)
    used_at: Mapped[datetime] = mapped_column(default=now, index=True)
