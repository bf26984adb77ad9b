"""Addresses that name no project, as Slack, the API and reports give them. Each redirects."""

from urllib.parse import quote, urlencode

from fastapi import APIRouter, Request, Response
from sqlalchemy import select

from app.service.api.access import ServiceDep
from app.service.dashboard.responses import redirect
from app.service.dashboard.sessions import SignedInRoute, VisitorDep
from app.service.store.tables import ComparisonRow, JobRow

router = APIRouter(route_class=SignedInRoute)


def to_project(request: Request, service: ServiceDep, visitor: VisitorDep) -> Response:
    """It goes to the project that has the job or comparison, or else to the token's first."""
    query = dict(request.query_params)
    project = query.pop("project", visitor.project)
    named = {"job_id": query.get("job", ""), **request.path_params}
    names = {number: name for name, number in visitor.projects.items()}
    with service.database.reading() as session:
        for table, key in ((JobRow, "job_id"), (ComparisonRow, "comparison_id")):
            if (start := named.get(key, "")).isalnum() and len(names) > 1:
                ours = select(table.project_id).where(table.project_id.in_(names))
                owner = session.scalar(ours.where(table.id.startswith(start)).limit(1))
                project = names[owner] if owner else project
    path = visitor.home_of(project) + quote(request.scope["path"]).rstrip("/")
    return redirect(f"{path}?{urlencode(query)}" if query else path)


for _path in (
    "/",
    "/jobs",
    "/jobs/{job_id}",
    "/jobs/{job_id}/{rest:path}",
    "/problems/{problem_id}",
    "/compare",
    "/comparisons/{comparison_id}",
    "/workers",
    "/keys.pem",
):
    router.add_api_route(_path, to_project)
