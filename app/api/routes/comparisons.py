"""Comparisons of two artifacts that were built elsewhere."""

from fastapi import APIRouter, Request
from starlette.concurrency import run_in_threadpool

from app.api import uploads
from app.api.dependencies import ReadsProject, ServiceDep, WritesProject
from app.api.errors import documented
from app.api.schemas import Accepted, ComparedFile, ComparisonStatus
from app.judging.report import JobState
from app.service import comparisons, fleet, queries

router = APIRouter(prefix="/comparisons", tags=["comparisons"])


@router.post(
    "",
    status_code=202,
    responses=documented(400, 413, 429, 507),
    openapi_extra=uploads.multipart_body(a=uploads.FILE, b=uploads.FILE),
)
async def submit_comparison(
    request: Request, service: ServiceDep, project: WritesProject
) -> Accepted:
    async with uploads.form_of(request) as form:
        a, b = (uploads.file_part(form, side) for side in "ab")
        files = (a.filename or "", a.file), (b.filename or "", b.file)
        new_id = await run_in_threadpool(comparisons.accept, service, project, *files)
    return Accepted(id=new_id, url=f"{service.settings.public_url}/comparisons/{new_id}")


@router.get("/{comparison_id}", responses=documented(404))
def get_comparison(
    service: ServiceDep, project: ReadsProject, comparison_id: str
) -> ComparisonStatus:
    with service.database.reading() as session:
        row = queries.get_comparison(session, project, comparison_id)
        waiting_for = None if row.result else fleet.why_waiting(service, session, [""])
    return ComparisonStatus(
        id=row.id,
        state=JobState.DONE if row.result else JobState.QUEUED,
        waiting_for=waiting_for,
        a=ComparedFile(name=row.name_a, digest=row.digest_a),
        b=ComparedFile(name=row.name_b, digest=row.digest_b),
        comparison=row.result,
    )
