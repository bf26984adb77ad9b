"""What a request passes before a page sees it: the session, and for an action, rights and CSRF.

These are classes of route rather than dependencies, since FastAPI may read a body before those.
"""

import secrets
from collections.abc import Callable, Coroutine, Mapping
from typing import Annotated, Any, cast
from urllib.parse import parse_qsl

from fastapi import Depends, Request, Response
from fastapi.routing import APIRoute
from starlette.concurrency import run_in_threadpool

from app.api import uploads
from app.dashboard import sessions
from app.dashboard.responses import error_page, redirect, sign_in_path
from app.service.errors import RefusalError

MAX_FORM_BYTES = 8192

Handler = Callable[[Request], Coroutine[Any, Any, Response]]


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
        secret = request.cookies.get(sessions.COOKIE, "")
        asked = {"project": request.query_params.get("project", ""), **request.path_params}
        visitor = await run_in_threadpool(sessions.find, database, secret, asked)
        if visitor is None:
            return redirect(sign_in_path(request))
        request.state.visitor = visitor
        if request.method == "GET":
            return await handler(request)
        if not (visitor.can_act or self.open_to_readers):
            raise RefusalError(403, "forbidden", "you signed in with a read-only token")
        if visitor.can_act and request.headers.get("Content-Type", "").startswith("multipart/"):
            async with uploads.form_of(request) as form:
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


async def _visitor(request: Request) -> sessions.Visitor:
    return cast(sessions.Visitor, request.state.visitor)


VisitorDep = Annotated[sessions.Visitor, Depends(_visitor)]
