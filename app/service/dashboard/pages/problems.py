"""A problem's page, and acknowledging the problem."""

from collections.abc import Iterable
from typing import Annotated
from urllib.parse import quote

from fastapi import APIRouter, Path, Request, Response
from sqlalchemy import select
from sqlalchemy.orm import Session

from app.model.problems import Problem
from app.service import queries, reductions, triage
from app.service.api.access import ServiceDep
from app.service.api.schemas import Text
from app.service.context import NotFoundError, Service
from app.service.dashboard.queries import diagnosed, showings, tracked_builds, waivers
from app.service.dashboard.responses import page, redirect
from app.service.dashboard.sessions import PROJECT, SignedInRoute, VisitorDep
from app.service.store.tables import Acknowledgement, BuildRow, JobRow
from workers.model.results import Verdict

router = APIRouter(prefix=PROJECT, route_class=SignedInRoute)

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
        example = diagnosed(session, [(shown, problem), *history])
        first = queries.get_build(session, shown, problem.examples[0].number)
        reduced = reductions.latest_for_problem(session, project, problem_id)
        wanted = queries.BuildFilter(problem=problem_id)
        notes = select(Acknowledgement).filter_by(project_id=project, problem=problem_id)
        return page(
            request,
            "problem.html",
            job=queries.summary_of(service, session, shown),
            problem=problem,
            builds=queries.list_builds(session, shown, wanted, after=0, limit=_BUILDS),
            waivers=waivers(session, shown, problem_id),
            history=history,
            example=example,
            remedied=example or first,
            reduced=reduced,
            reduction=reduced and reductions.status(service, session, reduced),
            reducible=_reducible(service, session, [(shown, problem), *history]),
            tracked=tracked_builds(session, project, problem_id, _BUILDS + 1),
            most_builds=_BUILDS,
            notes=session.scalars(notes.order_by(Acknowledgement.id)).all(),
            max_note=triage.MAX_NOTE,
            stored=lambda digest: service.blobs.has(project, digest),
        )


def _reducible(
    service: Service, session: Session, shown: Iterable[tuple[JobRow, Problem]]
) -> BuildRow | None:
    """Finds a build with the problem in the first of these jobs whose sources the service has."""
    for job, problem in shown:
        if problem.verdict is Verdict.NONDETERMINISTIC and reductions.can_reduce(service, job):
            return queries.get_build(session, job, problem.examples[0].number)
    return None


@router.post("/problems/{problem_id}/acknowledge")
def acknowledge(
    request: Request, service: ServiceDep, visitor: VisitorDep, problem_id: ProblemId
) -> Response:
    note = str(request.state.form.get("note", ""))
    triage.acknowledge(service, visitor.project_id, problem_id, note, visitor.name)
    return redirect(f"{visitor.home}/problems/{quote(problem_id)}")


@router.post("/problems/{problem_id}/notes/{note_id}/withdraw")
def withdraw(
    service: ServiceDep,
    visitor: VisitorDep,
    problem_id: ProblemId,
    note_id: Annotated[int, Path(ge=1, le=2**31 - 1)],
) -> Response:
    triage.withdraw(service, visitor.project_id, note_id)
    return redirect(f"{visitor.home}/problems/{quote(problem_id)}")
