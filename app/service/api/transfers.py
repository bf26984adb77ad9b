"""Uploads and downloads, for the API and the dashboard alike."""

from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Iterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote

from fastapi import Request
from fastapi.responses import FileResponse, Response, StreamingResponse
from fastapi.routing import APIRoute
from python_multipart.exceptions import FormParserError
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import FormData, UploadFile
from starlette.types import Message

from app.attestation.statement import MEDIA_TYPE
from app.inputs.spec.document import SpecError
from app.inputs.spec.parse import check_json_size
from app.model.report import Report
from app.reports.forms import FORMS, Format
from app.service import signing
from app.service.context import NotFoundError, RefusalError, Service
from workers.sources.archive import MAX_FILES

MAX_SPEC_BYTES = 128 << 20

FILE = {"type": "string", "format": "binary"}

_MAX_JSON_TABLES = 1000
_MAX_JSON_VALUES = 10 * MAX_FILES
_CHUNK = 1 << 16
_BYTES = "application/octet-stream"
# Whatever a download holds, it runs no script in the dashboard's origin.
_INERT = {
    "X-Content-Type-Options": "nosniff",
    "Content-Security-Policy": "sandbox allow-popups; default-src 'none'; "
    "style-src 'unsafe-inline'; img-src data:",
    "Cache-Control": "private, no-store",
}


class MeasuredRoute(APIRoute):
    """Measures a JSON body, which lists files or builds, before FastAPI parses it."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def measure_and_handle(request: Request) -> Response:
            body = bytearray()
            async for chunk in request.stream():
                body += chunk
                if len(body) > MAX_SPEC_BYTES:
                    raise RefusalError(
                        413, "too_large", f"the body is past {MAX_SPEC_BYTES >> 20} MiB"
                    )
            message = {"type": "http.request", "body": (whole := bytes(body))}
            body.clear()
            try:
                await run_in_threadpool(check_json_size, whole, _MAX_JSON_TABLES, _MAX_JSON_VALUES)
            except SpecError as error:
                raise RefusalError(413, "too_large", f"the body: {error}") from error

            async def receive() -> Message:
                return message

            return await handle(Request(request.scope, receive))

        return measure_and_handle


def multipart_body(
    *, optional: dict[str, Any] | None = None, **parts: dict[str, Any]
) -> dict[str, Any]:
    """The OpenAPI description of a body with these parts."""
    schema = {"type": "object", "required": list(parts), "properties": parts | (optional or {})}
    content = {"multipart/form-data": {"schema": schema}}
    return {"requestBody": {"required": True, "content": content}}


@asynccontextmanager
async def form_of(request: Request) -> AsyncIterator[FormData]:
    try:
        form = await request.form(max_files=4, max_fields=4, max_part_size=MAX_SPEC_BYTES)
    except FormParserError as error:
        raise RefusalError(400, "bad_request", f"the multipart body is broken: {error}") from error
    try:
        yield form
    finally:
        await form.close()


def file_part(form: FormData, name: str) -> UploadFile:
    part = form.get(name)
    if not isinstance(part, UploadFile):
        message = f"send `{name}` as a file in a multipart body, as with `curl -F {name}=@FILE`"
        raise RefusalError(422, "bad_request", message)
    return part


async def spec_part(form: FormData) -> bytes:
    if isinstance(text := form.get("spec"), str):
        return text.encode(errors="replace")
    spec = await file_part(form, "spec").read(MAX_SPEC_BYTES + 1)
    if len(spec) > MAX_SPEC_BYTES:
        raise RefusalError(413, "too_large", f"the spec is past {MAX_SPEC_BYTES >> 20} MiB")
    return spec


def report_response(report: Report, wanted: Format, *, save: bool = False) -> StreamingResponse:
    form = FORMS[wanted]
    name = f"shaderaudit-{report.summary.id}{form.suffix}"
    headers = _attachment(name) if save else _INERT
    return StreamingResponse(_chunks(wanted.render(report)), 200, headers, form.media_type)


def attestation_response(service: Service, project_id: int, job_id: str) -> StreamingResponse:
    lines = signing.attestation_of(service, project_id, job_id)
    headers = _attachment(f"shaderaudit-{job_id}.intoto.jsonl")
    return StreamingResponse(_chunks(lines), 200, headers, MEDIA_TYPE)


def keys_response(service: Service, project_id: int) -> Response:
    pems = signing.key_file(service, [project_id])
    return Response(pems, 200, _attachment("shaderaudit-keys.pem"), "application/x-pem-file")


def file_response(service: Service, project_id: int, digest: str, name: str = "") -> Response:
    """Sends a stored file, from the disk or through from its bucket."""
    found = service.blobs.get(project_id, digest) if service.owns(project_id, digest) else None
    if found is None:
        raise NotFoundError("file: only outputs that differ are stored, until retention ends")
    if isinstance(found, Path):
        return FileResponse(found, 200, _INERT, _BYTES, filename=name or digest)
    saved = f"attachment; filename*=utf-8''{quote(name or digest, safe='')}"
    headers = _INERT | {"Content-Disposition": saved, "Content-Length": str(found.size)}
    return StreamingResponse(found.chunks, 200, headers, _BYTES)


def _attachment(name: str) -> dict[str, str]:
    return _INERT | {"Content-Disposition": f'attachment; filename="{name}"'}


def _chunks(pieces: Iterable[str]) -> Iterator[bytes]:
    """Each chunk costs a hop to a thread and back, so small pieces travel together."""
    buffer = bytearray()
    for piece in pieces:
        buffer += piece.encode(errors="replace")
        if len(buffer) >= _CHUNK:
            yield bytes(buffer)
            buffer.clear()
    yield bytes(buffer)
