"""The page of one build, and its reduction."""

import re
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from app.reports.build_phrases import why_no_cause
from app.service import queries, reductions
from app.service.api.access import ServiceDep
from app.service.api.schemas import Text
from app.service.api.transfers import file_response
from app.service.dashboard.queries import diagnosed, history, showings
from app.service.dashboard.responses import page, redirect
from app.service.dashboard.sessions import PROJECT, SignedInRoute, VisitorDep

router = APIRouter(prefix=PROJECT, route_class=SignedInRoute)

_JOBS_OF_HISTORY = 12


@router.get("/jobs/{job_id}/builds/{number}")
def build_page(
    request: Request,
    service: ServiceDep,
    visitor: VisitorDep,
    job_id: str,
    number: int,
    start: Annotated[int, Query(ge=0)] = 0,
    problem: Text = None,
) -> Response:
    """Of a build with several differences, it shows that of `problem`, or else the first."""
    with service.database.reading() as session:
        job = queries.get_job(session, visitor.project_id, job_id)
        row = queries.get_build(session, job, number)
        views = row.report.by_difference() if row.report else []
        build = next((view for view in views if view.problem == problem), row.report and views[0])
        found = next((p for p in job.summary.problems if build and p.id == build.problem), None)
        undiagnosed = why_no_cause(build, job.summary) if build else ""
        shown = [(job, found)] if found and undiagnosed else []
        others = showings(session, visitor.project_id, shown[0][1].id) if shown else []
        return page(
            request,
            "build.html",
            job=queries.summary_of(service, session, job),
            row=row,
            build=build,
            differences=views,
            problem=found,
            undiagnosed=undiagnosed,
            sibling=diagnosed(session, [*shown, *others]),
            history=history(session, visitor.project_id, row.name, _JOBS_OF_HISTORY),
            reduction=reductions.status(service, session, row),
            start=start,
            stored=lambda digest: service.blobs.has(visitor.project_id, digest),
        )


@router.get("/files/{digest}")
def download_file(
    service: ServiceDep, visitor: VisitorDep, digest: str, name: str = ""
) -> Response:
    """`name` is only what the browser saves it as."""
    plain = re.sub(r"[^\w.-]", "_", name[-100:])
    return file_response(service, visitor.project_id, digest, plain)


@router.post("/jobs/{job_id}/builds/{number}/reduce")
def reduce_from_page(
    request: Request, service: ServiceDep, visitor: VisitorDep, job_id: str, number: int
) -> Response:
    obfuscate = bool(request.state.form.get("obfuscate"))
    reductions.request(service, visitor.project_id, job_id, number, obfuscate=obfuscate)
    return redirect(f"{visitor.home}/jobs/{job_id}/builds/{number}#reduction")
