"""The reductions that users have asked for."""

from datetime import datetime

from sqlalchemy import ForeignKey, Index
from sqlalchemy.orm import Mapped, mapped_column

from app.store.tables.base import Base, Document, now
from workers.model.reduction import ReductionOutcome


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
