"""Jobs: submit, list, watch, cancel, rerun, and read the report."""

from typing import Annotated

from fastapi import APIRouter, Header, Request, Response
from starlette.concurrency import run_in_threadpool

from app.history.changes import JobChanges
from app.model.report import JobState, ReportDocument, Summary
from app.reports.forms import FORMS, Format
from app.service import changes, jobs, publishing, queries
from app.service.api import transfers
from app.service.api.access import ReadsProject, ServiceDep, WritesProject
from app.service.api.errors import documented
from app.service.api.schemas import Accepted, JobPage, Limit, Text
from app.service.api.transfers import report_response

router = APIRouter(prefix="/jobs", tags=["jobs"])

_SPEC = {
    "type": "string",
    "contentMediaType": "application/json",
    "contentSchema": {"$ref": "#/components/schemas/JobSpec"},
    "description": "The job spec, as a field or a file.",
}


@router.post(
    "",
    status_code=202,
    responses=documented(400, 404, 409, 413, 429, 507),
    openapi_extra=transfers.multipart_body(
        spec=_SPEC,
        sources=transfers.FILE,
        optional={"shipped": transfers.FILE, "tree": {"type": "string"}},
    ),
)
async def submit_job(
    request: Request,
    service: ServiceDep,
    project: WritesProject,
    idempotency_key: Annotated[str | None, Header(max_length=255)] = None,
) -> Accepted:
    """`sources` is a tar, tar.gz or zip. A request repeated with its key gets the same job.

    With `against_shipped`, the archive `shipped` holds each shipped file at its output's path.
    With `tree`, an id from `POST /trees`, `sources` holds only the files that were missing.
    """
    async with transfers.form_of(request) as form:
        spec, sources = await transfers.spec_part(form), transfers.file_part(form, "sources")
        shipped = transfers.file_part(form, "shipped").file if "shipped" in form else None
        tree = str(form["tree"]) if "tree" in form else None
        job_id = await run_in_threadpool(
            jobs.accept, service, project, spec, sources.file, idempotency_key, shipped, tree
        )
    return Accepted(id=job_id, url=queries.job_url(service, job_id))


@router.post(
    "/published",
    status_code=201,
    responses=documented(400, 409, 413, 507),
    openapi_extra=transfers.multipart_body(
        spec={"type": "string", "description": "The job spec without `builds`."},
        report=transfers.FILE,
        files=transfers.FILE,
    ),
)
async def publish_job(
    request: Request,
    service: ServiceDep,
    project: WritesProject,
    idempotency_key: Annotated[str | None, Header(max_length=255)] = None,
) -> Accepted:
    """Stores a job that its client ran. It is marked `published`, never signed and no evidence.

    `report` is as `check --format json` writes it. `files` is an archive of the outputs that
    differ and the bundles, each named by its SHA-256.
    """
    async with transfers.form_of(request) as form:
        spec = await transfers.spec_part(form)
        report, files = (transfers.file_part(form, name).file for name in ("report", "files"))
        job_id = await run_in_threadpool(
            publishing.accept, service, project, spec, report, files, idempotency_key
        )
    return Accepted(id=job_id, url=queries.job_url(service, job_id))


@router.get("", responses=documented(404))
def list_jobs(
    service: ServiceDep,
    project: ReadsProject,
    state: JobState | None = None,
    passed: bool | None = None,
    branch: Text = None,
    commit: Text = None,
    after: Text = None,
    limit: Limit = 50,
) -> JobPage:
    """Newest first."""
    wanted = queries.JobFilter(state, passed, branch, commit)
    with service.database.reading() as session:
        found = queries.list_jobs(session, project, wanted, after=after, limit=limit + 1)
        page = [queries.summary_of(service, session, job) for job in found[:limit]]
    return JobPage(jobs=page, next=page[-1].id if len(found) > limit else None)


@router.get("/{job_id}", responses=documented(404))
def get_job(service: ServiceDep, project: ReadsProject, job_id: str) -> Summary:
    with service.database.reading() as session:
        return queries.summary_of(service, session, queries.get_job(session, project, job_id))


@router.get(
    "/{job_id}/report",
    response_model=ReportDocument,
    responses={
        200: {"content": {form.media_type.partition(";")[0]: {} for form in FORMS.values()}},
        **documented(404),
    },
)
def get_report(
    service: ServiceDep, project: ReadsProject, job_id: str, format: Format = Format.JSON
) -> Response:
    """The report so far, streamed."""
    return report_response(queries.report_of(service, project, job_id), format)


@router.get("/{job_id}/changes", responses=documented(404))
def get_changes(
    service: ServiceDep, project: ReadsProject, job_id: str, since: Text = None
) -> JobChanges:
    """What is new, fixed or has other outputs `since` a job, a branch or a commit.

    By default that is the job's baseline, or else each build's previous result.
    """
    return changes.job_changes(service, project, job_id, since)


@router.post("/{job_id}/cancel", responses=documented(404, 409))
def cancel_job(service: ServiceDep, project: WritesProject, job_id: str) -> Summary:
    jobs.cancel(service, project, job_id)
    return get_job(service, project, job_id)


@router.post("/{job_id}/rerun", status_code=202, responses=documented(404, 409, 410, 429, 507))
def rerun_job(service: ServiceDep, project: WritesProject, job_id: str) -> Accepted:
    """Makes a new job of the same builds and sources."""
    new_id = jobs.rerun(service, project, job_id)
    return Accepted(id=new_id, url=queries.job_url(service, new_id))
