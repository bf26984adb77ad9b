"""The tables of the service's database. The migrations keep a database equal to them."""

from datetime import UTC, datetime
from enum import StrEnum
from typing import Any, ClassVar
from uuid import uuid4

from pydantic import TypeAdapter
from sqlalchemy import (
    JSON,
    BigInteger,
    Column,
    DateTime,
    Dialect,
    Enum,
    ForeignKey,
    ForeignKeyConstraint,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    TypeDecorator,
    UniqueConstraint,
    func,
    select,
)
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column, relationship, validates

from app.inputs.spec.document import JobOptions
from app.job.plan import Stage
from app.model.baseline import BaselineBuild, KnownDifference, Standing
from app.model.report import BuildReport, JobState, Summary
from bitcode.comparison import Comparison, Impact
from workers.model.diagnosis import ReductionOutcome
from workers.model.evidence import Evidence
from workers.model.request import Build
from workers.model.results import Verdict, Witness
from workers.tasks.protocol import WorkerToolchain


def now() -> datetime:
    return datetime.now(UTC)


def new_id() -> str:
    return uuid4().hex


class UtcTime(TypeDecorator[datetime]):
    """SQLite forgets a time's zone, so both databases hold bare UTC."""

    impl = DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


class Document(TypeDecorator[Any]):
    """A Pydantic value as JSON text. To change one, assign a copy: edits in place go unseen."""

    impl = Text
    cache_ok = True

    def __init__(self, shape: Any, without: str = "") -> None:
        """`without` names a computed field that is not worth storing."""
        super().__init__()
        self.shape, self.without = shape, without
        self._adapter = TypeAdapter(shape)

    def process_bind_param(self, value: Any, dialect: Dialect) -> str | None:
        exclude = {self.without} if self.without else None
        return None if value is None else self._adapter.dump_json(value, exclude=exclude).decode()

    def process_result_value(self, value: str | None, dialect: Dialect) -> Any:
        return None if value is None else self._adapter.validate_json(value)


class Base(DeclarativeBase):
    metadata = MetaData(
        naming_convention={
            "pk": "pk_%(table_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "uq": "uq_%(table_name)s_%(column_0_N_name)s",
            "ix": "ix_%(table_name)s_%(column_0_N_name)s",
        }
    )
    type_annotation_map: ClassVar[dict[Any, Any]] = {
        datetime: UtcTime,
        # Plain text, so that a new member needs no migration.
        StrEnum: Enum(
            StrEnum,
            native_enum=False,
            length=20,
            values_callable=lambda members: [member.value for member in members],
        ),
    }


class Project(Base):
    __tablename__ = "projects"

    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(unique=True)
    slack_webhook: Mapped[str | None]
    """A secret: no page, log or response shows it."""
    default_branch: Mapped[str | None]
    """Null until someone chooses one. Until then, the usual names are tried."""
    created_at: Mapped[datetime] = mapped_column(default=now)


class TokenKind(StrEnum):
    WRITE = "write"
    READ = "read"
    WORKER = "worker"


_FURTHER_PROJECTS = Table(
    "token_projects",
    Base.metadata,
    Column("token_id", ForeignKey("tokens.id"), primary_key=True),
    Column("project_id", ForeignKey("projects.id"), primary_key=True),
)


class Token(Base):
    __tablename__ = "tokens"

    id: Mapped[int] = mapped_column(primary_key=True)
    project_id: Mapped[int | None] = mapped_column(ForeignKey("projects.id"))
    """Null for a worker's token."""
    kind: Mapped[TokenKind]
    name: Mapped[str]
    prefix: Mapped[str]
    """Its first characters, by which an operator can tell it."""
    hash: Mapped[str] = mapped_column(unique=True)
    created_at: Mapped[datetime] = mapped_column(default=now)
    revoked_at: Mapped[datetime | None]

    project: Mapped[Project | None] = relationship(lazy="joined")
    further_projects: Mapped[list[Project]] = relationship(
        secondary=_FURTHER_PROJECTS, lazy="selectin", order_by=Project.name
    )

    @property
    def projects(self) -> dict[str, int]:
        """Gives the id of each project that it covers, by name, with its first project first."""
        return {each.name: each.id for each in (self.project, *self.further_projects) if each}


class BrowserSession(Base):
    """A sign-in to the dashboard. It ends when its token is revoked."""

    __tablename__ = "browser_sessions"

    hash: Mapped[str] = mapped_column(primary_key=True)
    token_id: Mapped[int] = mapped_column(ForeignKey("tokens.id"))
    csrf: Mapped[str]
    expires_at: Mapped[datetime]

    token: Mapped[Token] = relationship(lazy="joined")


class JobRow(Base):
    __tablename__ = "jobs"
    __table_args__ = (
        UniqueConstraint("project_id", "idempotency_key"),
        Index(None, "project_id", "created_at"),
        Index(None, "project_id", "branch", "created_at"),
        Index(None, "project_id", "commit"),
        Index(None, "state"),
    )

    id: Mapped[str] = mapped_column(primary_key=True, default=new_id)
    project_id: Mapped[int] = mapped_column(ForeignKey("projects.id"))
    state: Mapped[JobState]
    passed: Mapped[bool | None]
    branch: Mapped[str | None]
    commit: Mapped[str | None]
    options: Mapped[JobOptions] = mapped_column(Document(JobOptions))
    summary: Mapped[Summary] = mapped_column(Document(Summary, without="causes"))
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
    diagnosis_started_at: Mapped[datetime | None]
    """When a worker took its first diagnosis. Its time for diagnosis counts from then."""
    commit_counts: Mapped[dict[Verdict, int] | None] = mapped_column(Document(dict[Verdict, int]))
    """The latest verdicts of all its commit's builds, if it is the newest of several jobs."""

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
        Index(None, "job_id", "other_problems"),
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
    """Its name, case-folded for searches."""
    needs: Mapped[str]
    """Its toolchains' names, sorted and joined by spaces."""
    verdict: Mapped[Verdict | None]
    impact: Mapped[Impact | None]
    problem: Mapped[str | None]
    other_problems: Mapped[str | None]
    """The ids of its further problems, each between two spaces. Null if it has none."""
    inputs: Mapped[str | None]
    """Its identity. Null where that is not known, and in rows from before it was kept."""
    outputs: Mapped[str | None]
    """The digest of what its first run wrote. Null in rows from before it was kept."""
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

    @staticmethod
    def columns_of(report: BuildReport) -> dict[str, Any]:
        """Gives the columns that repeat parts of a report, so that queries need not read it."""
        others = " ".join(report.other_problems)
        return {
            "verdict": report.verdict,
            "impact": report.comparison.impact if report.comparison else None,
            "problem": report.problem,
            "other_problems": f" {others} " if others else None,
            "inputs": report.inputs,
            "outputs": next((run.digest for run in report.runs if run.digest), None),
            "passed": report.passed,
            "waived": report.waiver is not None,
            "run_count": len(report.runs),
            "standing": report.standing,
        }

    @validates("report")
    def _copy_columns(self, _: str, report: BuildReport) -> BuildReport:
        for name, value in self.columns_of(report).items():
            setattr(self, name, value)
        return report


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


class Worker(Base):
    __tablename__ = "workers"

    id: Mapped[str] = mapped_column(primary_key=True)
    token_id: Mapped[int] = mapped_column(ForeignKey("tokens.id"))
    host: Mapped[str]
    sandbox: Mapped[str]
    slots: Mapped[int]
    """How many batches it runs at once; 0 while it shuts down or stands aside."""
    trouble: Mapped[str | None]
    """What is wrong with its machine, while it stands aside."""
    toolchains: Mapped[list[WorkerToolchain]] = mapped_column(Document(list[WorkerToolchain]))
    started_at: Mapped[datetime] = mapped_column(default=now)
    """It keeps up with `seen_at` until the worker first offers slots or stands aside."""
    seen_at: Mapped[datetime] = mapped_column(default=now)

    @property
    def is_starting(self) -> bool:
        return self.started_at == self.seen_at


class BatchKind(StrEnum):
    AUDIT = "audit"
    CONFIRM = "confirm"
    DIAGNOSE = "diagnose"
    COMPARE = "compare"
    REDUCE = "reduce"


DIAGNOSIS_LANE = (BatchKind.DIAGNOSE, BatchKind.REDUCE)


class BatchState(StrEnum):
    WAITING = "waiting"
    SENT = "sent"
    CLAIMED = "claimed"


class Batch(Base):
    """Work still to be done. The transaction that records its results deletes it."""

    __tablename__ = "batches"
    __table_args__ = (
        Index(None, "state", "project_id", "job_id", "kind", "needs", "id"),
        Index(None, "job_id", "needs"),
        # A late or repeated message must never name a newer batch.
        {"sqlite_autoincrement": True},
    )

    id: Mapped[int] = mapped_column(primary_key=True)
    project_id: Mapped[int] = mapped_column(ForeignKey("projects.id"))
    kind: Mapped[BatchKind]
    job_id: Mapped[str | None] = mapped_column(ForeignKey("jobs.id"))
    comparison_id: Mapped[str | None] = mapped_column(ForeignKey("comparisons.id"))
    needs: Mapped[str]
    builds: Mapped[list[list[Any]]] = mapped_column(JSON)
    """For each build, its number, the runs that it may get in all, and the ids of any evidence."""
    size: Mapped[int]
    state: Mapped[BatchState] = mapped_column(default=BatchState.WAITING)
    worker_id: Mapped[str | None]
    """While it waits, the last worker that did not finish it."""
    lease: Mapped[str | None]
    """The hash of the secret that its holder shows."""
    deadline: Mapped[datetime | None]
    attempts: Mapped[int] = mapped_column(default=0)


class EvidenceRow(Base):
    """The columns are those of the planner's `EvidenceRecord`."""

    __tablename__ = "evidence"
    __table_args__ = (Index(None, "project_id", "matches"), Index(None, "project_id", "read_list"))

    project_id: Mapped[int] = mapped_column(ForeignKey("projects.id"), primary_key=True)
    id: Mapped[str] = mapped_column(primary_key=True)
    matches: Mapped[str]
    setup: Mapped[str]
    read_list: Mapped[str]
    used_at: Mapped[datetime] = mapped_column(default=now, index=True)
    makers: Mapped[str] = mapped_column(Text)
    """The hosts and workers of its runs, each as a JSON string, to search."""
    document: Mapped[Evidence] = mapped_column(Document(Evidence))


class ReadListRow(Base):
    """What some versions of a build read of the sources."""

    __tablename__ = "read_lists"

    project_id: Mapped[int] = mapped_column(ForeignKey("projects.id"), primary_key=True)
    key: Mapped[str] = mapped_column(primary_key=True)
    id: Mapped[str] = mapped_column(primary_key=True)
    reads: Mapped[str] = mapped_column(Text)


class SourceFileRow(Base):
    """A source file's contents, which lie in an archive that the project uploaded."""

    __tablename__ = "source_files"
    __table_args__ = (
        ForeignKeyConstraint(
            ["project_id", "pack"], ["blobs.project_id", "blobs.digest"], ondelete="CASCADE"
        ),
        Index(None, "project_id", "pack"),
    )

    project_id: Mapped[int] = mapped_column(primary_key=True)
    digest: Mapped[str] = mapped_column(primary_key=True)
    pack: Mapped[str]
    size: Mapped[int] = mapped_column(BigInteger)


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


class BuildProblemRow(Base):
    """One problem of one build on a branch. `app.history.branches.BuildProblem` explains it."""

    __tablename__ = "build_problems"
    __table_args__ = (
        Index(None, "project_id", "branch"),
        Index(None, "project_id", "is_open", "problem"),
    )

    id: Mapped[int] = mapped_column(BigInteger().with_variant(Integer, "sqlite"), primary_key=True)
    project_id: Mapped[int] = mapped_column(ForeignKey("projects.id"))
    branch: Mapped[str]
    """Empty for jobs that name no branch."""
    build: Mapped[str]
    difference: Mapped[KnownDifference] = mapped_column(Document(KnownDifference))
    first_job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id"))
    first_at: Mapped[datetime]
    last_job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id"))
    last_at: Mapped[datetime]
    number: Mapped[int]
    published: Mapped[bool]
    rebuilt: Mapped[bool]
    audited_job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id"))
    audited_at: Mapped[datetime]
    confirmed: Mapped[bool]
    waived: Mapped[bool]
    inherited: Mapped[bool]
    clean_jobs: Mapped[int]
    misses: Mapped[int]
    # These follow from the others, and are kept for the pages' queries.
    problem: Mapped[str]
    is_present: Mapped[bool]
    is_open: Mapped[bool]


class Acknowledgement(Base):
    """A note that an open problem is known. It holds for every branch."""

    __tablename__ = "acknowledgements"
    __table_args__ = (Index(None, "project_id", "problem"), {"sqlite_autoincrement": True})

    id: Mapped[int] = mapped_column(primary_key=True)
    project_id: Mapped[int] = mapped_column(ForeignKey("projects.id"))
    problem: Mapped[str]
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
    requeued_at: Mapped[datetime | None]
    """When someone last had it sent again. Its day of attempts then counts from there."""


class ReductionRow(Base):
    __tablename__ = "reductions"
    __table_args__ = (Index(None, "job_id", "number"),)

    batch_id: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    """The batch that does the work. It is deleted at the end, and its id is never used again."""
    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id"))
    number: Mapped[int]
    """The build's, in that job."""
    obfuscate: Mapped[bool]
    outcome: Mapped[ReductionOutcome | None] = mapped_column(Document(ReductionOutcome))
    """Null until a worker has finished."""
    created_at: Mapped[datetime] = mapped_column(default=now)


class SigningKey(Base):
    """A project's newest key signs for it. Earlier ones keep only their public half."""

    __tablename__ = "signing_keys"

    number: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    project_id: Mapped[int | None] = mapped_column(ForeignKey("projects.id"))
    """Null for a key that once signed for every project. Such a key has only its public half."""
    key_id: Mapped[str] = mapped_column(unique=True)
    public_pem: Mapped[str]
    private_pem: Mapped[str | None]
    """A secret: no page, log or response shows it."""
    created_at: Mapped[datetime] = mapped_column(default=now)
    revoked_at: Mapped[datetime | None]

    project: Mapped[Project | None] = relationship(lazy="joined")

    @classmethod
    def next_number(cls, session: Session) -> int:
        return (session.scalar(select(func.max(cls.number))) or 0) + 1
