"""The project's front page."""

from fastapi import APIRouter, Request, Response

from app.model.report import JobState
from app.service import triage
from app.service.alerts.branches import default_branch
from app.service.api.access import ServiceDep
from app.service.api.schemas import Text
from app.service.dashboard import chart, queries
from app.service.dashboard.queries import open_causes
from app.service.dashboard.responses import page, redirect
from app.service.dashboard.sessions import SignedInRoute, VisitorDep
from app.service.queries import JobFilter, list_jobs

router = APIRouter(route_class=SignedInRoute)

_JOBS_CHARTED = 60
_PROBLEMS = 50
_ROWS = 8


@router.get("/")
def project_page(
    request: Request, service: ServiceDep, visitor: VisitorDep, branch: Text = None
) -> Response:
    project, branch = visitor.project_id, branch or None
    with service.database.reading() as session:
        default = default_branch(session, project)
        done = JobFilter(state=JobState.DONE, branch=branch or default, reruns=False)
        charted = list_jobs(session, project, done, after=None, limit=_JOBS_CHARTED)
        problems = queries.open_problems(session, project, branch, _PROBLEMS + 1)
        return page(
            request,
            "project.html",
            branch=branch,
            default=default,
            latest=charted[0] if charted else None,
            acknowledged=queries.acknowledged(session, project),
            branches=queries.branches(session, project),
            chart=chart.draw(j.summary.model_copy(update={"id": j.id}) for j in reversed(charted)),
            problems=problems,
            causes=open_causes(session, problems[:_PROBLEMS]),
            most_problems=_PROBLEMS,
            jobs=list_jobs(session, project, JobFilter(branch=branch), after=None, limit=_ROWS),
            flakiest=queries.flakiest(session, project, _ROWS),
            undelivered=queries.undelivered(session, project, 3),
            public_url=service.settings.public_url,
        )


@router.post("/default-branch")
def choose_default_branch(request: Request, service: ServiceDep, visitor: VisitorDep) -> Response:
    branch = str(request.state.form.get("branch", ""))
    triage.set_default_branch(service, visitor.project_id, branch)
    return redirect(visitor.here("/"))
