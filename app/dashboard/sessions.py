"""Who is signed in. The cookie holds a random secret of its own, and only its hash is stored."""

import secrets
from dataclasses import dataclass
from datetime import timedelta

from sqlalchemy import delete

from app.service import tokens
from app.service.errors import RefusalError
from app.store.database import Database
from app.store.tables.access import BrowserSession, TokenKind
from app.store.tables.base import now

COOKIE = "shaderaudit_session"
LIFETIME = timedelta(days=30)


@dataclass(frozen=True, slots=True)
class Visitor:
    project_id: int
    project: str
    can_act: bool
    csrf: str


def start(database: Database, token_secret: str) -> str:
    """Gives the secret for the cookie."""
    with database.reading() as session:
        token = tokens.find(session, token_secret)
    if token is None:
        raise RefusalError(403, "unauthorized", "this token is unknown or revoked")
    if token.project_id is None:
        raise RefusalError(403, "forbidden", "this is a worker's token: use a project's")
    secret = secrets.token_urlsafe(32)
    with database.writing() as session:
        session.add(
            BrowserSession(
                hash=tokens.hashed(secret),
                token_id=token.id,
                csrf=secrets.token_urlsafe(32),
                expires_at=now() + LIFETIME,
            )
        )
    return secret


def find(database: Database, secret: str) -> Visitor | None:
    with database.reading() as session:
        row = session.get(BrowserSession, tokens.hashed(secret))
        if row is None or row.expires_at < now() or row.token.revoked_at or not row.token.project:
            return None
        project = row.token.project
        return Visitor(project.id, project.name, row.token.kind is TokenKind.WRITE, row.csrf)


def end(database: Database, secret: str) -> None:
    with database.writing() as session:
        session.execute(delete(BrowserSession).where(BrowserSession.hash == tokens.hashed(secret)))
