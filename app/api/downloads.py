"""Responses that carry a report or a stored file, for the API and the dashboard alike."""

from collections.abc import Iterable, Iterator

from fastapi.responses import FileResponse, StreamingResponse

from app.judging.report import Report
from app.reports.forms import FORMS, Format
from app.service.context import Service
from app.service.errors import NotFoundError

_CHUNK = 1 << 16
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
    headers = _INERT | ({"Content-Disposition": f'attachment; filename="{name}"'} if save else {})
    return StreamingResponse(_chunks(form.render(report)), 200, headers, form.media_type)


def file_response(service: Service, project_id: int, digest: str, name: str = "") -> FileResponse:
    path = service.blobs.path(project_id, digest)
    if path is None:
        raise NotFoundError("file: only outputs that differ are stored, until retention ends")
    return FileResponse(
        path, headers=_INERT, media_type="application/octet-stream", filename=name or digest
    )


def _chunks(pieces: Iterable[str]) -> Iterator[bytes]:
    """Each chunk costs a hop to a thread and back, so small pieces travel together."""
    buffer = bytearray()
    for piece in pieces:
        buffer += piece.encode(errors="replace")
        if len(buffer) >= _CHUNK:
            yield bytes(buffer)
            buffer.clear()
    yield bytes(buffer)
