"""Comparing two artifacts that were built elsewhere."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import UploadFile

from app.service import comparisons, fleet
from app.service.api.access import ServiceDep, Text
from app.service.context import RefusalError
from app.service.dashboard.sessions import PROJECT, SignedInRoute, VisitorDep, page, redirect
from bitcode.comparison import Impact
from workers.compilers.known_faults import resembles

router = APIRouter(prefix=PROJECT, route_class=SignedInRoute)

PAGE = 20


@router.get("/compare")
def compare_page(
    request: Request,
    service: ServiceDep,
    visitor: VisitorDep,
    search: Text = None,
    impact: Impact | Literal[""] = "",
    after: Text = None,
) -> Response:
    search = (search or "").strip()
    with service.database.reading() as session:
        found = comparisons.list_comparisons(
            session, visitor.project_id, search, impact or None, after=after, limit=PAGE + 1
        )
        return page(
            request,
            "compare.html",
            recent=found[:PAGE],
            more=len(found) > PAGE,
            filters={"search": search, "impact": impact},
            after=after,
            most_mb=service.settings.max_upload_mb,
        )


@router.post("/compare")
async def compare_from_page(request: Request, service: ServiceDep, visitor: VisitorDep) -> Response:
    a, b = (request.state.form.get(side) for side in "ab")
    # A browser sends a field left empty as a file with no name.
    if not (isinstance(a, UploadFile) and a.filename and isinstance(b, UploadFile) and b.filename):
        raise RefusalError(422, "bad_request", "choose two files to compare")
    new_id = await run_in_threadpool(
        comparisons.accept, service, visitor.project_id, (a.filename, a.file), (b.filename, b.file)
    )
    return redirect(f"{visitor.home}/comparisons/{new_id}")


@router.get("/comparisons/{comparison_id}")
def comparison_page(
    request: Request,
    service: ServiceDep,
    visitor: VisitorDep,
    comparison_id: str,
    start: Annotated[int, Query(ge=0)] = 0,
) -> Response:
    with service.database.reading() as session:
        row = comparisons.get_comparison(session, visitor.project_id, comparison_id)
        waiting_for = fleet.why_waiting(service, session, [""])
    return page(
        request,
        "comparison.html",
        row=row,
        known=resembles(row.result) if row.result else (),
        waiting_for=waiting_for,
        start=start,
        stored=lambda digest: service.blobs.has(visitor.project_id, digest),
    )
