"""What every request passes before a route sees it: the token check and the limit on size."""

from sqlalchemy.exc import SQLAlchemyError
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.api.dependencies import worker_token
from app.api.errors import error_response
from app.service import tokens
from app.service.context import Service
from app.service.errors import RefusalError
from app.store.tables.access import Token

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
