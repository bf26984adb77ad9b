"""Comparisons of two artifacts that were built elsewhere."""

from fastapi import APIRouter, Request
from starlette.concurrency import run_in_threadpool

from app.model.report import JobState
from app.service import comparisons, fleet, queries
from app.service.api import transfers
from app.service.api.access import ReadsProject, ServiceDep, WritesProject
from app.service.api.errors import documented
from app.service.api.schemas import Accepted, ComparedFile, ComparisonStatus

router = APIRouter(prefix="/comparisons", tags=["comparisons"])


@router.post(
    "",
    status_code=202,
    responses=documented(400, 413, 429, 507),
    openapi_extra=transfers.multipart_body(a=transfers.FILE, b=transfers.FILE),
)
async def submit_comparison(
    request: Request, service: ServiceDep, project: WritesProject
) -> Accepted:
    async with transfers.form_of(request) as form:
        a, b = (transfers.file_part(form, side) for side in "ab")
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
