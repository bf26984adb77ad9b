"""What routes ask for: the service, and what the caller's token allows."""

from typing import Annotated, cast
from urllib.parse import unquote

from fastapi import Depends, Request
from fastapi.security import HTTPBearer

from app.service.context import Service
from app.service.errors import RefusalError
from app.store.tables.access import Token, TokenKind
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
    covered, named = token.projects, unquote(request.headers.get("Shaderaudit-Project", ""))
    if named and named not in covered:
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
