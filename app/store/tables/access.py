"""Projects, and who may reach them."""

from datetime import datetime
from enum import StrEnum

from sqlalchemy import ForeignKey
from sqlalchemy.orm import Mapped, mapped_column, relationship

from app.store.tables.base import Base, now


class Project(Base):
    __tablename__ = "projects"

    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(unique=True)
    slack_webhook: Mapped[str | None]
    """A secret: no page, log or response shows it."""
    created_at: Mapped[datetime] = mapped_column(default=now)


class TokenKind(StrEnum):
    WRITE = "write"
    READ = "read"
    WORKER = "worker"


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


class BrowserSession(Base):
    """A sign-in to the dashboard. It ends when its token is revoked."""

    __tablename__ = "browser_sessions"

    hash: Mapped[str] = mapped_column(primary_key=True)
    token_id: Mapped[int] = mapped_column(ForeignKey("tokens.id"))
    csrf: Mapped[str]
    expires_at: Mapped[datetime]

    token: Mapped[Token] = relationship(lazy="joined")
