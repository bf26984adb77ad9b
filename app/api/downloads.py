"""Responses that carry a report or a stored file, for the API and the dashboard alike."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from urllib.parse import quote

from fastapi.responses import FileResponse, Response, StreamingResponse

from app.attestation.statement import MEDIA_TYPE
from app.judging.report import Report
from app.reports.forms import FORMS, Format
from app.service import signing
from app.service.context import Service
from app.service.errors import NotFoundError

_CHUNK = 1 << 16
_BYTES = "application/octet-stream"
# Whatever a download holds, it runs no script in the dashboard's origin.
_INERT = {
    "X-Content-Type-Options": "nosniff",
    "Content-Security-Policy": "sandbox allow-popups; default-src 'none'; "
    "style-src 'unsafe-inline'; img-src data:",
    "Cache-Control": "private, no-store",
}


def report_response(report: Report, wanted: Format, *, save: bool = False) -> StreamingResponse:
    form = FORMS[wanted]
    name = f"shaderaudit-{report.summary.id}{form.suffix}"
    headers = _attachment(name) if save else _INERT
    return StreamingResponse(_chunks(wanted.render(report)), 200, headers, form.media_type)


def attestation_response(service: Service, project_id: int, job_id: str) -> StreamingResponse:
    lines = signing.attestation_of(service, project_id, job_id)
    headers = _attachment(f"shaderaudit-{job_id}.intoto.jsonl")
    return StreamingResponse(_chunks(lines), 200, headers, MEDIA_TYPE)


def keys_response(service: Service) -> StreamingResponse:
    """The key that signs now comes first, since cosign reads only one."""
    pems = [key.public_pem for key in signing.trusted_keys(service)]
    headers = _attachment("shaderaudit-keys.pem")
    return StreamingResponse(_chunks(pems), 200, headers, "application/x-pem-file")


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
