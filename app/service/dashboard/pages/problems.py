"""A problem's page, and acknowledging the problem."""

from typing import Annotated
from urllib.parse import quote

from fastapi import APIRouter, Path, Request, Response

from app.service import queries, reductions, triage
from app.service.alerts.branches import own_problems
from app.service.api.access import ServiceDep
from app.service.api.schemas import Text
from app.service.context import NotFoundError
from app.service.dashboard.queries import diagnosed, showings, waivers
from app.service.dashboard.responses import page, redirect
from app.service.dashboard.sessions import SignedInRoute, VisitorDep
from app.service.store.tables import Acknowledgement, OpenProblem

router = APIRouter(route_class=SignedInRoute)

ProblemId = Annotated[str, Path(max_length=100, pattern=r"^[^\x00]*$")]

_BUILDS = 50


@router.get("/problems/{problem_id}")
def problem_page(
    request: Request,
    service: ServiceDep,
    visitor: VisitorDep,
    problem_id: ProblemId,
    job: Text = None,
) -> Response:
    """It shows the builds of `job`, or else of the latest job that showed the problem."""
    project = visitor.project_id
    with service.database.reading() as session:
        history = showings(session, project, problem_id)
        if not history:
            raise NotFoundError("problem")
        latest = next((each for each, _ in history if not each.rerun_of), history[0][0])
        shown = queries.get_job(session, project, job) if job else latest
        problem = next((p for p in shown.summary.problems if p.id == problem_id), None)
        if problem is None:
            raise NotFoundError("problem in that job")
        candidates = [(shown, problem), *history]
        example = diagnosed(session, candidates)
        reduced = example or queries.get_build(session, shown, problem.examples[0].number)
        wanted = queries.BuildFilter(problem=problem_id)
        is_open = own_problems(session, project).where(OpenProblem.problem == problem_id)
        return page(
            request,
            "problem.html",
            job=queries.summary_of(service, session, shown),
            problem=problem,
            builds=queries.list_builds(session, shown, wanted, after=0, limit=_BUILDS),
            waivers=waivers(session, shown, problem_id),
            history=history,
            example=example,
            reduced=reduced,
            can_reduce=not queries.get_job(session, project, reduced.job_id).summary.published,
            reduction=reductions.status(service, session, reduced),
            open_on=session.scalars(is_open.order_by(OpenProblem.opened_at)).all(),
            acknowledgement=session.get(Acknowledgement, (project, problem_id)),
            max_note=triage.MAX_NOTE,
            stored=lambda digest: service.blobs.has(project, digest),
        )


@router.post("/problems/{problem_id}/acknowledge")
def acknowledge(
    request: Request, service: ServiceDep, visitor: VisitorDep, problem_id: ProblemId
) -> Response:
    note = str(request.state.form.get("note", ""))
    triage.acknowledge(service, visitor.project_id, problem_id, note, visitor.name)
    return redirect(visitor.here(f"/problems/{quote(problem_id)}"))


@router.post("/problems/{problem_id}/withdraw")
def withdraw(service: ServiceDep, visitor: VisitorDep, problem_id: ProblemId) -> Response:
    triage.withdraw(service, visitor.project_id, problem_id)
    return redirect(visitor.here(f"/problems/{quote(problem_id)}"))
