"""Projects, and who may reach them."""

from datetime import datetime
from enum import StrEnum

from sqlalchemy import Column, ForeignKey, Table
from sqlalchemy.orm import Mapped, mapped_column, relationship

from app.store.tables.base import Base, now


class Project(Base):
    __tablename__ = "projects"

    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(unique=True)
    slack_webhook: Mapped[str | None]
    """A secret: no page, log or response shows it."""
    default_branch: Mapped[str | None]
    """Null until someone chooses one. `app.alerts.branches` then goes by the usual names."""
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
    project: Mapped[str | None]
    """The name of the project that it last switched to."""
    expires_at: Mapped[datetime]

    token: Mapped[Token] = relationship(lazy="joined")
