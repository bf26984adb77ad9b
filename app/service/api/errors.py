"""Gives every error one shape: {"error": {"code", "message"}}."""

import logging
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field
from sqlalchemy import exc
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from app.service.context import RefusalError
from app.service.store.database import is_disk_full
from app.service.store.storage import StorageError

log = logging.getLogger(__name__)

_MEANINGS = {
    400: "The body cannot be read",
    401: "No token, or one that is unknown or revoked",
    403: "The token is of the wrong kind",
    404: "Not found in this project",
    409: "In conflict with what happened before",
    410: "Removed by retention",
    413: "Past a limit of size",
    422: "A bad parameter, spec or archive",
    429: "The project's queue is full; see Retry-After",
    503: "The database or the file storage is away; see Retry-After",
    507: "The server's disk is full",
}


class ErrorDetail(BaseModel):
    code: str = Field(description="For programs, such as `unknown_toolchain`.")
    message: str = Field(description="For people: the cause, and what to do.")


class ErrorBody(BaseModel):
    error: ErrorDetail


def documented(*statuses: int) -> dict[int | str, dict[str, Any]]:
    return {status: {"model": ErrorBody, "description": _MEANINGS[status]} for status in statuses}


def as_refusal(error: Exception) -> RefusalError:
    if isinstance(error, RefusalError):
        return error
    if isinstance(error, HTTPException):
        code = HTTPStatus(error.status_code).name.lower()
        return RefusalError(error.status_code, code, str(error.detail))
    if isinstance(error, RequestValidationError):
        faults = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()[:10])
        return RefusalError(422, "bad_request", "; ".join(faults))
    if isinstance(error, ClientDisconnect):
        return RefusalError(400, "bad_request", "the upload was cut short")
    if is_disk_full(error):
        log.error("the disk is full")
        return RefusalError(507, "disk_full", "the server's disk is full, so nothing was stored")
    if isinstance(error, exc.OperationalError | exc.TimeoutError):
        log.warning("the database is unavailable: %s", getattr(error, "orig", error))
        return RefusalError(503, "unavailable", "the database is unavailable for now", 2)
    if isinstance(error, StorageError):
        log.warning("%s", error)
        return RefusalError(503, "unavailable", "the file storage is unavailable for now", 2)
    log.error("a request failed", exc_info=error)
    return RefusalError(500, "internal", "the server failed; its log has the cause")


def error_response(error: Exception) -> JSONResponse:
    refusal = as_refusal(error)
    headers = dict(error.headers or {}) if isinstance(error, HTTPException) else {}
    if refusal.retry_after:
        headers["Retry-After"] = str(refusal.retry_after)
    if refusal.status == HTTPStatus.INTERNAL_SERVER_ERROR:
        # uvicorn drops the connection after such an error, and a client must not use it again.
        headers["Connection"] = "close"
    if refusal.status == HTTPStatus.UNAUTHORIZED:
        headers["WWW-Authenticate"] = "Bearer"
    # A name from an archive may hold bytes that are no text.
    message = refusal.message.encode(errors="backslashreplace").decode()
    body = ErrorBody(error=ErrorDetail(code=refusal.code, message=message))
    return JSONResponse(body.model_dump(), refusal.status, headers)


def install(app: FastAPI) -> None:
    expected = (RefusalError, HTTPException, RequestValidationError, ClientDisconnect, OSError)
    for kind in (*expected, exc.SQLAlchemyError, Exception):
        app.add_exception_handler(kind, lambda _, error: error_response(error))
