"""The button that has a build reduced."""

from fastapi import APIRouter, Request, Response

from app.api.dependencies import ServiceDep
from app.dashboard.guard import SignedInRoute, VisitorDep
from app.dashboard.responses import redirect
from app.service import reductions

router = APIRouter(route_class=SignedInRoute)


@router.post("/jobs/{job_id}/builds/{number}/reduce")
def reduce_from_page(
    request: Request, service: ServiceDep, visitor: VisitorDep, job_id: str, number: int
) -> Response:
    obfuscate = bool(request.state.form.get("obfuscate"))
    reductions.request(service, visitor.project_id, job_id, number, obfuscate=obfuscate)
    return redirect(f"/jobs/{job_id}/builds/{number}#reduction")
