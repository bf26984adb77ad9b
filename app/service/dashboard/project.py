"""The pages of a project as a whole: its front page, each of its problems, and the workers."""

from collections.abc import Iterable
from typing import Annotated
from urllib.parse import quote

from fastapi import APIRouter, Path, Request, Response
from sqlalchemy import select
from sqlalchemy.orm import Session

from app.model.problems import Problem
from app.service import alerts, fleet, problems, queries, reductions
from app.service.api.access import ServiceDep, Text
from app.service.branches import default_branch
from app.service.context import NotFoundError, Service
from app.service.dashboard import chart
from app.service.dashboard.queries import (
    acknowledged,
    branches,
    commits,
    diagnosed,
    flakiest,
    jobs_under_way,
    open_causes,
    open_problems,
    showings,
    tracked_builds,
    waivers,
)
from app.service.dashboard.sessions import PROJECT, SignedInRoute, VisitorDep, page, redirect
from app.service.store.tables import Acknowledgement, Batch, BuildRow, JobRow
from workers.model.results import Verdict

router = APIRouter(prefix=PROJECT, route_class=SignedInRoute)

_COMMITS_CHARTED = 60
_PROBLEMS = 50
_BUILDS = 50
ProblemId = Annotated[str, Path(max_length=100, pattern=r"^[^\x00]*$")]
_ROWS = 8


@router.get("")
def project_page(
    request: Request, service: ServiceDep, visitor: VisitorDep, branch: Text = None
) -> Response:
    project, branch = visitor.project_id, branch or None
    with service.database.reading() as session:
        default = default_branch(session, project)
        charted = commits(session, project, branch or default, _COMMITS_CHARTED)
        found = open_problems(session, project, branch)
        return page(
            request,
            "project.html",
            branch=branch,
            default=default,
            latest=charted[0] if charted else None,
            acknowledged=acknowledged(session, project),
            branches=branches(session, project),
            chart=chart.draw(reversed(charted)),
            problems=found,
            causes=open_causes(session, found[:_PROBLEMS]),
            most_problems=_PROBLEMS,
            jobs=queries.list_jobs(
                session, project, queries.JobFilter(branch=branch), after=None, limit=_ROWS
            ),
            flakiest=flakiest(session, project, _ROWS),
            alerts=alerts.undelivered(session, project),
            under_way=jobs_under_way(session, project),
            public_url=service.settings.public_url,
        )


@router.post("/default-branch")
def choose_default_branch(request: Request, service: ServiceDep, visitor: VisitorDep) -> Response:
    branch = str(request.state.form.get("branch", ""))
    problems.set_default_branch(service, visitor.project_id, branch)
    return redirect(visitor.home)


@router.post("/alerts/send")
def send_alerts_again(service: ServiceDep, visitor: VisitorDep) -> Response:
    with service.changing(visitor.project_id) as session:
        alerts.send_again(session, visitor.project_id)
    return redirect(visitor.home)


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
            max_note=problems.MAX_NOTE,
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
    problems.acknowledge(service, visitor.project_id, problem_id, note, visitor.name)
    return redirect(f"{visitor.home}/problems/{quote(problem_id)}")


@router.post("/problems/{problem_id}/notes/{note_id}/withdraw")
def withdraw(
    service: ServiceDep,
    visitor: VisitorDep,
    problem_id: ProblemId,
    note_id: Annotated[int, Path(ge=1, le=2**31 - 1)],
) -> Response:
    problems.withdraw(service, visitor.project_id, note_id)
    return redirect(f"{visitor.home}/problems/{quote(problem_id)}")


@router.get("/workers")
def workers_page(request: Request, service: ServiceDep, visitor: VisitorDep) -> Response:
    """All projects share the workers, so it does not show what they are working on."""
    with service.database.reading() as session:
        workers = sorted(fleet.list_workers(session), key=lambda each: (each.host, each.id))
        heard = fleet.heard_workers(service, session)
        queued = select(Batch.needs).filter_by(project_id=visitor.project_id).distinct()
        needs = session.scalars(queued).all()
        waiting_for = fleet.why_waiting(service, session, needs)
    running = [worker for worker in workers if fleet.is_live(service, worker)]
    digests: dict[str, set[str]] = {}
    for toolchain in (each for worker in running for each in worker.toolchains):
        digests.setdefault(toolchain.name, set()).add(toolchain.digest)
    return page(
        request,
        "workers.html",
        running=running,
        unready=[worker for worker in heard if worker not in running],
        gone=[worker for worker in workers if worker not in heard and worker not in running],
        waiting_for=waiting_for,
        missing=fleet.missing_toolchains(heard, needs) if running else [],
        uneven=sorted(name for name, seen in digests.items() if len(seen) > 1),
        public_url=service.settings.public_url,
    )
