"""Creates, finds and revokes tokens, and the projects that they name. Only hashes are stored."""

import hashlib
import re
import secrets
import unicodedata
from collections.abc import Collection, Iterable, Sequence

from sqlalchemy import bindparam, select, update
from sqlalchemy.orm import Session, joinedload

from app.service.store.tables import Project, Token, TokenKind, now
from bitcode.wording import listed
from workers.errors import TroubleError

EMBEDDED = "(embedded worker)"
"""The name of the token that `serve` makes for itself at each start. Operators never see it."""


# Every request runs this, so it is built once, and takes one round trip.
_FIND = (
    select(Token)
    .where(Token.hash == bindparam("hash"), Token.revoked_at.is_(None))
    .options(joinedload(Token.further_projects))
)


def hashed(secret: str) -> str:
    # Secrets are long and random, so a slow hash would add nothing.
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def find(session: Session, secret: str) -> Token | None:
    return session.scalars(_FIND, {"hash": hashed(secret)}).unique().one_or_none()


def create(
    session: Session,
    kind: TokenKind,
    project: str | None,
    name: str = "",
    further: Iterable[str] = (),
) -> str:
    """Gives the new token's secret, and creates its project, and `further` ones, if need be."""
    if name == EMBEDDED:
        raise TroubleError(f"the name {EMBEDDED} is taken")
    secret = f"sa_{secrets.token_hex(24)}"
    owner = None if project is None else _project(session, project)
    named = dict.fromkeys(_project(session, each) for each in further)
    others = [each for each in named if each is not owner]
    identity = {"kind": kind, "name": name, "prefix": secret[:10], "hash": hashed(secret)}
    session.add(Token(project=owner, further_projects=others, **identity))
    return secret


def install_worker_token(session: Session, secret: str, name: str) -> None:
    """Makes `secret` the one worker token of that name. One that was revoked stays revoked."""
    others = (Token.kind == TokenKind.WORKER, Token.name == name, Token.hash != hashed(secret))
    session.execute(
        update(Token).where(*others, Token.revoked_at.is_(None)).values(revoked_at=now())
    )
    if not session.scalar(select(Token).where(Token.hash == hashed(secret))):
        add_worker_token(session, secret, name)


def add_worker_token(session: Session, secret: str, name: str) -> Token:
    token = Token(kind=TokenKind.WORKER, name=name, prefix="", hash=hashed(secret))
    session.add(token)
    session.flush()
    return token


def list_all(session: Session, project: str | None) -> Sequence[Token]:
    query = select(Token).where(Token.name != EMBEDDED).order_by(Token.id)
    name = project and project_called(session, project).name
    return [each for each in session.scalars(query) if name in (None, *each.projects)]


def revoke(session: Session, token_id: int) -> Token:
    token = session.get(Token, token_id)
    if token is None or token.name == EMBEDDED:
        raise TroubleError(f"there is no token {token_id}: see `shaderaudit token list`")
    token.revoked_at = token.revoked_at or now()
    return token


def projects(session: Session) -> dict[str, Project]:
    return {each.name: each for each in session.scalars(select(Project).order_by(Project.name))}


def project_called(session: Session, typed: str) -> Project:
    known = projects(session)
    if (name := name_among(known, typed)) is None:
        others = f"there are {listed(known, 20)}" if known else "there is none yet"
        raise TroubleError(
            f"no project is called {typed} ({others}): `shaderaudit token create` makes one"
        )
    return known[name]


def name_among(names: Collection[str], typed: str) -> str | None:
    """Finds the project that a user means, whatever case and spacing they type."""
    if typed in names:
        return typed
    return next((name for name in names if _tidy(name).casefold() == _tidy(typed).casefold()), None)


def _tidy(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).split())


def _project(session: Session, typed: str) -> Project:
    known = projects(session)
    if name := name_among(known, typed):
        return known[name]
    if not re.fullmatch(r"\w[\w .-]{0,99}", name := _tidy(typed)):
        raise TroubleError("a project's name is up to 100 letters, digits, spaces, `_`, `.` or `-`")
    session.add(project := Project(name=name))
    return project
