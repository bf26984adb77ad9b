"""A job's builds, and the files that they left."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Response
from fastapi.responses import FileResponse

from app.model.outputs import bundle_name
from app.model.report import BuildReport
from app.reports.note_text import worded_build
from app.service import queries
from app.service.api import transfers
from app.service.api.access import ReadsProject, ServiceDep
from app.service.api.errors import documented
from app.service.api.schemas import BuildEntry, BuildPage, Limit, Text
from app.service.api.transfers import file_response
from app.service.context import NotFoundError, RefusalError
from bitcode.comparison import Impact
from workers.model.results import Verdict

router = APIRouter(tags=["builds"], responses=documented(404))

_BYTES: dict[int | str, dict[str, Any]] = {
    200: {"content": {"application/octet-stream": {"schema": transfers.FILE}}}
}


@router.get("/jobs/{job_id}/builds")
def list_builds(
    service: ServiceDep,
    project: ReadsProject,
    job_id: str,
    verdict: Verdict | None = None,
    impact: Impact | None = None,
    problem: Text = None,
    passed: bool | None = None,
    search: Text = None,
    after: Annotated[int, Query(ge=0, le=1_000_000_000)] = 0,
    limit: Limit = 100,
) -> BuildPage:
    """In the spec's order. `search` is part of a name."""
    wanted = queries.BuildFilter(verdict, impact, problem, passed, search)
    with service.database.reading() as session:
        job = queries.get_job(session, project, job_id)
        found = queries.list_builds(session, job, wanted, after=after, limit=limit + 1)
        page = [BuildEntry.model_validate(row) for row in found[:limit]]
    return BuildPage(builds=page, next=page[-1].number if len(found) > limit else None)


@router.get("/jobs/{job_id}/builds/{number}", responses=documented(409))
def get_build(service: ServiceDep, project: ReadsProject, job_id: str, number: int) -> BuildReport:
    """Its runs, logs, findings and diagnosis."""
    with service.database.reading() as session:
        row = queries.get_build(session, queries.get_job(session, project, job_id), number)
    if row.report is None:
        raise RefusalError(409, "no_result", "this build has no result yet")
    return worded_build(row.report)


@router.get(
    "/jobs/{job_id}/builds/{number}/bundle",
    response_class=FileResponse,
    responses=_BYTES | documented(409),
)
def get_bundle(service: ServiceDep, project: ReadsProject, job_id: str, number: int) -> Response:
    """A zip for `shaderaudit replay` and for the compiler's tracker."""
    diagnosis = get_build(service, project, job_id, number).diagnosis
    if diagnosis is None or diagnosis.bundle is None:
        raise NotFoundError("bundle: only a few builds of each problem are diagnosed")
    return file_response(service, project, diagnosis.bundle, bundle_name(job_id, number))


@router.get("/artifacts/{digest}", response_class=FileResponse, responses=_BYTES)
def get_artifact(service: ServiceDep, project: ReadsProject, digest: str) -> Response:
    """An output of one of the two runs that a build's `comparison` names."""
    return file_response(service, project, digest)
