"""Who may call a route: the token check, the limits on a request, and what a token allows."""

from typing import Annotated, cast
from urllib.parse import unquote

from fastapi import Depends, Query, Request
from fastapi.security import HTTPBearer
from sqlalchemy.exc import SQLAlchemyError
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.service import tokens
from app.service.api.errors import error_response
from app.service.context import RefusalError, Service
from app.service.store.tables import Token, TokenKind
from bitcode.wording import listed


async def _service(request: Request) -> Service:
    return cast(Service, request.app.state.service)


# The gate has checked the token by now. This only puts the scheme in the OpenAPI document.
_bearer = HTTPBearer(auto_error=False, scheme_name="token")


async def any_token(request: Request, _: Annotated[object, Depends(_bearer)]) -> Token:
    return cast(Token, request.state.token)


AnyToken = Annotated[Token, Depends(any_token)]


async def _reader(request: Request, token: AnyToken) -> int:
    if token.project_id is None:
        raise RefusalError(403, "forbidden", "this is a worker's token: use a project's")
    covered, typed = token.projects, unquote(request.headers.get("Shaderaudit-Project", ""))
    named = tokens.name_among(covered, typed) if typed else ""
    if named is None:
        message = f"this token is for {listed(covered, 20)}, and not for the project asked for"
        raise RefusalError(403, "forbidden", message)
    if not named and len(covered) > 1:
        message = (
            f"this token covers {listed(covered, 20)}: name one in SHADERAUDIT_PROJECT, "
            "or in the header Shaderaudit-Project"
        )
        raise RefusalError(422, "bad_request", message)
    return covered.get(named, token.project_id)


ReadsProject = Annotated[int, Depends(_reader)]


async def _writer(token: AnyToken, project_id: ReadsProject) -> int:
    if token.kind is not TokenKind.WRITE:
        raise RefusalError(403, "forbidden", "this token is read-only")
    return project_id


async def worker_token(token: AnyToken) -> int:
    if token.kind is not TokenKind.WORKER:
        message = "this is not a worker's token: make one with `shaderaudit token create --worker`"
        raise RefusalError(403, "forbidden", message)
    return token.id


ServiceDep = Annotated[Service, Depends(_service)]
WritesProject = Annotated[int, Depends(_writer)]
WorkerToken = Annotated[int, Depends(worker_token)]


Text = Annotated[str | None, Query(max_length=500, pattern=r"^[^\x00]*$")]
"""A parameter of free text. PostgreSQL cannot compare a string that holds a NUL."""

GUARDED = ("/api/", "/metrics")
"""A route under these paths cannot forget its token. The dashboard checks its own cookie."""


class Gate:
    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app = app
        self._service = service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        # A redirect would have to guess the scheme and host that a proxy's clients see.
        scope["path"] = scope["path"].rstrip("/") or "/"
        headers = Headers(scope=scope)
        try:
            if scope["path"].startswith(GUARDED):
                token = await run_in_threadpool(self._token, headers.get("Authorization", ""))
                # FastAPI would parse a JSON body before it asked whose token this is.
                if scope["path"].startswith("/api/v1/workers/"):
                    await worker_token(token)
                scope.setdefault("state", {})["token"] = token
            self._check_size(int(headers.get("Content-Length", 0)))
        except (RefusalError, SQLAlchemyError) as error:
            return await error_response(error)(scope, receive, send)

        received = 0

        async def counted() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            self._check_size(received)
            return message

        return await self._app(scope, counted, send)

    def _token(self, header: str) -> Token:
        scheme, _, secret = header.partition(" ")
        if scheme.lower() != "bearer":
            raise RefusalError(401, "unauthorized", "send the header `Authorization: Bearer TOKEN`")
        with self._service.database.reading() as session:
            if token := tokens.find(session, secret.strip()):
                return token
        raise RefusalError(401, "unauthorized", "this token is unknown or revoked")

    def _check_size(self, size: int) -> None:
        limit = self._service.settings.max_upload_mb
        if size > limit << 20:
            raise RefusalError(413, "too_large", f"the upload is past the limit of {limit:,} MiB")
