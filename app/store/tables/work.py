"""Workers, and the batches that they are given."""

from datetime import datetime
from enum import StrEnum
from typing import Any

from sqlalchemy import JSON, ForeignKey, Index
from sqlalchemy.orm import Mapped, mapped_column

from app.store.tables.base import Base, Document, now
from workers.tasks.protocol import WorkerToolchain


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
