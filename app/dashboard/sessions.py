"""Who is signed in. The cookie holds a random secret of its own, and only its hash is stored."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from urllib.parse import urlencode

from sqlalchemy import delete, select, update
from sqlalchemy.orm import Session

from app.service import tokens
from app.service.errors import RefusalError
from app.store.database import Database
from app.store.tables.access import BrowserSession, TokenKind
from app.store.tables.base import now
from app.store.tables.jobs import ComparisonRow, JobRow

COOKIE = "shaderaudit_session"
LIFETIME = timedelta(days=30)


@dataclass(frozen=True, slots=True)
class Visitor:
    project_id: int
    project: str
    can_act: bool
    csrf: str
    name: str
    """That of the token, which is all that is known of who this is."""
    projects: tuple[str, ...]

    def here(self, path: str, **query: str) -> str:
        """Ties an address to this project, since another tab may switch the session's."""
        if len(self.projects) > 1:
            query["project"] = self.project
        return f"{path}?{urlencode(query)}" if query else path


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


def find(database: Database, secret: str, asked: Mapping[str, str]) -> Visitor | None:
    """Switches to the token's project that `asked` names, or that has the job which it names."""
    with database.reading() as session:
        row = session.get(BrowserSession, tokens.hashed(secret))
        if row is None or row.expires_at < now() or row.token.revoked_at or not row.token.project:
            return None
        token, covered = row.token, row.token.projects
        current = row.project or row.token.project.name
        name = _owner(session, covered, asked) or asked.get("project") or current
    if name not in covered:
        raise RefusalError(404, "not_found", "your token does not cover this project")
    if name != current:
        with database.writing() as session:
            session.execute(update(BrowserSession).filter_by(hash=row.hash).values(project=name))
    who = token.name or f"token {token.id}"
    return Visitor(covered[name], name, token.kind is TokenKind.WRITE, row.csrf, who, (*covered,))


def _owner(session: Session, covered: Mapping[str, int], asked: Mapping[str, str]) -> str | None:
    for table, key in ((JobRow, "job_id"), (ComparisonRow, "comparison_id")):
        if len(covered) > 1 and asked.get(key, "").isalnum():
            owner = session.scalar(select(table.project_id).where(table.id == asked[key]))
            return next((name for name, number in covered.items() if number == owner), None)
    return None


def end(database: Database, secret: str) -> None:
    with database.writing() as session:
        session.execute(delete(BrowserSession).where(BrowserSession.hash == tokens.hashed(secret)))
