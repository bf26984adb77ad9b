"""What every page goes through: the check of who is signed in, and the answer's safe headers.

The checks are classes of route and not dependencies, since FastAPI may read a body before those.
"""

import secrets
from collections.abc import Callable, Coroutine, Mapping
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any, cast
from urllib.parse import parse_qsl, quote, urlencode

from fastapi import Depends, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from fastapi.routing import APIRoute
from sqlalchemy import delete
from starlette.concurrency import run_in_threadpool

from app.reports.web.rendering import environment
from app.service import tokens
from app.service.api import transfers
from app.service.api.errors import as_refusal
from app.service.context import RefusalError
from app.service.store.database import Database
from app.service.store.tables import BrowserSession, TokenKind, now

COOKIE = "shaderaudit_session"
LIFETIME = timedelta(days=30)
PROJECT = "/projects/{project}"
"""How the address of every page of a project begins."""


MAX_FORM_BYTES = 8192
Handler = Callable[[Request], Coroutine[Any, Any, Response]]
_FOLDER = Path(__file__).parent
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; "
    "frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "private, no-store",
}


@dataclass(frozen=True, slots=True)
class Visitor:
    project_id: int
    project: str
    can_act: bool
    csrf: str
    name: str
    """The token's name. The service knows nothing else about the person."""
    projects: Mapping[str, int]
    """The ids of all that the token covers, by name."""

    @property
    def home(self) -> str:
        """The address of the project's front page, with which those of its other pages begin."""
        return self.home_of(self.project)

    @staticmethod
    def home_of(project: str) -> str:
        return f"/projects/{quote(project, safe='')}"


def start(database: Database, token_secret: str) -> str:
    """Signs a browser in with a token, and gives the secret for its cookie."""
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


def find(database: Database, secret: str, project: str | None) -> Visitor | None:
    """Gives the visitor to this project, or to the token's first if it does not cover that."""
    with database.reading() as session:
        row = session.get(BrowserSession, tokens.hashed(secret))
        if row is None or row.expires_at < now() or row.token.revoked_at or not row.token.project:
            return None
        token, covered = row.token, row.token.projects
        name = project if project and project in covered else row.token.project.name
    who = token.name or f"token {token.id}"
    return Visitor(covered[name], name, token.kind is TokenKind.WRITE, row.csrf, who, covered)


def end(database: Database, secret: str) -> None:
    with database.writing() as session:
        session.execute(delete(BrowserSession).where(BrowserSession.hash == tokens.hashed(secret)))


def _tail(text: str, most: int) -> str:
    """Shortens a path from its start, since its end is what tells files apart."""
    return text if len(text) <= most else f"…{text[1 - most :]}"


_TEMPLATES = environment(_FOLDER)
_TEMPLATES.filters["tail"] = _tail


def page(request: Request, template: str, status: int = 200, **values: object) -> HTMLResponse:
    visitor = getattr(request.state, "visitor", None)
    text = _TEMPLATES.get_template(template).render(visitor=visitor, **values)
    return HTMLResponse(text, status, _HEADERS)


def error_page(request: Request, error: Exception) -> HTMLResponse:
    refusal = as_refusal(error)
    return page(
        request, "error.html", refusal.status, refusal=refusal, sign_in_path=sign_in_path(request)
    )


def redirect(path: str) -> RedirectResponse:
    return RedirectResponse(path, 303, _HEADERS)


def sign_in_path(request: Request) -> str:
    wanted = quote(request.scope["path"]) + (f"?{request.url.query}" if request.url.query else "")
    if request.method != "GET" or wanted == "/":
        return "/sign-in"
    return f"/sign-in?{urlencode({'next': wanted}, safe='/')}"


class OpenRoute(APIRoute):
    """Needs no session. Its errors are pages."""

    def get_route_handler(self) -> Handler:
        handler = super().get_route_handler()

        async def handle(request: Request) -> Response:
            try:
                return await self.admit(request, handler)
            except Exception as error:
                return error_page(request, error)

        return handle

    async def admit(self, request: Request, handler: Handler) -> Response:
        return await handler(request)


class SignedInRoute(OpenRoute):
    open_to_readers = False
    """Whether a read-only token may post to it."""

    async def admit(self, request: Request, handler: Handler) -> Response:
        database = request.app.state.service.database
        secret = request.cookies.get(COOKIE, "")
        project = request.path_params.get("project")
        visitor = await run_in_threadpool(find, database, secret, project)
        if visitor is None:
            return redirect(sign_in_path(request))
        request.state.visitor = visitor
        if project not in (None, visitor.project):
            raise RefusalError(404, "not_found", "your token does not cover this project")
        if request.method == "GET":
            return await handler(request)
        if not (visitor.can_act or self.open_to_readers):
            raise RefusalError(403, "forbidden", "you signed in with a read-only token")
        if visitor.can_act and request.headers.get("Content-Type", "").startswith("multipart/"):
            async with transfers.form_of(request) as form:
                return await _act(request, form, handler)
        return await _act(request, await small_form(request), handler)


class SignOutRoute(SignedInRoute):
    open_to_readers = True


async def small_form(request: Request) -> dict[str, str]:
    body = b""
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_FORM_BYTES:
            raise RefusalError(413, "too_large", f"this form is past {MAX_FORM_BYTES:,} bytes")
    return dict(parse_qsl(body.decode(errors="replace")))


async def _act(request: Request, form: Mapping[str, object], handler: Handler) -> Response:
    sent = str(form.get("csrf")).encode(errors="replace")
    if not secrets.compare_digest(sent, request.state.visitor.csrf.encode()):
        message = "this form is from another sign-in: go back, reload the page and try again"
        raise RefusalError(403, "forbidden", message)
    request.state.form = form
    return await handler(request)


async def _visitor(request: Request) -> Visitor:
    return cast(Visitor, request.state.visitor)


VisitorDep = Annotated[Visitor, Depends(_visitor)]
