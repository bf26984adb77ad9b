"""What a project's runs have shown about each identity, and which source files it has sent."""

from datetime import datetime

from sqlalchemy import BigInteger, ForeignKey, ForeignKeyConstraint, Index, Text
from sqlalchemy.orm import Mapped, mapped_column

from app.store.tables.base import Base, Document, now
from workers.model.evidence import Evidence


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
