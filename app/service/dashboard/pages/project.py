"""The project's front page."""

from fastapi import APIRouter, Request, Response

from app.service import triage
from app.service.alerts import delivery
from app.service.api.access import ServiceDep
from app.service.api.schemas import Text
from app.service.branches import default_branch
from app.service.dashboard import chart, queries
from app.service.dashboard.responses import page, redirect
from app.service.dashboard.sessions import PROJECT, SignedInRoute, VisitorDep
from app.service.queries import JobFilter, list_jobs

router = APIRouter(prefix=PROJECT, route_class=SignedInRoute)

_COMMITS_CHARTED = 60
_PROBLEMS = 50
_ROWS = 8


@router.get("")
def project_page(
    request: Request, service: ServiceDep, visitor: VisitorDep, branch: Text = None
) -> Response:
    project, branch = visitor.project_id, branch or None
    with service.database.reading() as session:
        default = default_branch(session, project)
        charted = queries.commits(session, project, branch or default, _COMMITS_CHARTED)
        problems = queries.open_problems(session, project, branch)
        return page(
            request,
            "project.html",
            branch=branch,
            default=default,
            latest=charted[0] if charted else None,
            acknowledged=queries.acknowledged(session, project),
            branches=queries.branches(session, project),
            chart=chart.draw(reversed(charted)),
            problems=problems,
            causes=queries.open_causes(session, problems[:_PROBLEMS]),
            most_problems=_PROBLEMS,
            jobs=list_jobs(session, project, JobFilter(branch=branch), after=None, limit=_ROWS),
            flakiest=queries.flakiest(session, project, _ROWS),
            alerts=delivery.undelivered(session, project),
            under_way=queries.jobs_under_way(session, project),
            public_url=service.settings.public_url,
        )


@router.post("/default-branch")
def choose_default_branch(request: Request, service: ServiceDep, visitor: VisitorDep) -> Response:
    branch = str(request.state.form.get("branch", ""))
    triage.set_default_branch(service, visitor.project_id, branch)
    return redirect(visitor.home)


@router.post("/alerts/send")
def send_alerts_again(service: ServiceDep, visitor: VisitorDep) -> Response:
    with service.changing(visitor.project_id) as session:
        delivery.send_again(session, visitor.project_id)
    return redirect(visitor.home)
