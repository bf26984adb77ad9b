"""The list of jobs, the pages of a job and of a build, and what can be done from them."""

import re
from typing import Annotated, Any
from urllib.parse import urlencode

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, Field, ValidationInfo, field_validator, model_validator
from sqlalchemy.orm import Session

from app.model.report import BuildReport
from app.reports.baseline_text import TITLES
from app.reports.build_phrases import why_no_cause
from app.reports.forms import Format
from app.service import changes, jobs, queries, reductions
from app.service.api.access import ServiceDep, Text
from app.service.api.transfers import (
    attestation_response,
    file_response,
    keys_response,
    report_response,
)
from app.service.context import RefusalError
from app.service.dashboard.queries import branches, diagnosed, history, showings
from app.service.dashboard.sessions import PROJECT, SignedInRoute, VisitorDep, page, redirect
from app.service.store.tables import JobRow
from bitcode.comparison import Impact
from workers.model.results import Verdict

router = APIRouter(prefix=PROJECT, route_class=SignedInRoute)

PAGE = 50
_JOBS_OF_HISTORY = 12
_FAILURES_SHOWN = 3


class BuildQuery(BaseModel):
    """Which of a job's builds its page lists."""

    verdict: Verdict | None = None
    impact: Impact | None = None
    problem: Text = None
    passed: bool | None = None
    search: Text = None
    after: int = Field(0, ge=0, le=1_000_000_000)

    @model_validator(mode="before")
    @classmethod
    def _without_blanks(cls, sent: dict[str, Any]) -> dict[str, Any]:
        """A form sends its empty fields too."""
        return {
            name: text for name, value in sent.items() if value and (text := str(value).strip())
        }

    @field_validator("verdict", "impact", mode="before")
    @classmethod
    def _a_known_word(cls, word: object, field: ValidationInfo) -> object:
        """People type these into addresses, so take any letter case and name the choices."""
        known = Verdict if field.field_name == "verdict" else Impact
        word = str(word).lower().replace("flaky", Verdict.NONDETERMINISTIC)
        if word not in list(known):
            message = f"there is no such {field.field_name}: choose from {', '.join(known)}"
            raise RefusalError(422, "bad_request", message)
        return word

    def filters(self) -> dict[str, Any]:
        return self.model_dump(exclude={"after"}, exclude_none=True)

    def link(self, **changes: object) -> str:
        """The query for the list's first page, with some filters changed."""
        wanted = {k: v for k, v in (self.filters() | changes).items() if v is not None}
        return f"?{urlencode(wanted)}#builds"

    @classmethod
    def only(cls, **filters: object) -> str:
        return cls().link(**filters)


@router.get("/jobs")
def jobs_page(
    request: Request,
    service: ServiceDep,
    visitor: VisitorDep,
    branch: Text = None,
    after: Text = None,
) -> Response:
    wanted = queries.JobFilter(branch=branch or None)
    with service.database.reading() as session:
        found = queries.list_jobs(session, visitor.project_id, wanted, after=after, limit=PAGE + 1)
        return page(
            request,
            "jobs.html",
            jobs=found[:PAGE],
            more=len(found) > PAGE,
            after=after,
            branch=wanted.branch,
            branches=branches(session, visitor.project_id),
            public_url=service.settings.public_url,
        )


@router.get("/jobs/{job_id}")
def job_page(
    request: Request,
    service: ServiceDep,
    visitor: VisitorDep,
    job_id: str,
    query: Annotated[BuildQuery, Query()],
) -> Response:
    with service.database.reading() as session:
        job = queries.get_job(session, visitor.project_id, job_id)
        wanted = queries.BuildFilter(**query.filters())
        found = queries.list_builds(session, job, wanted, after=query.after, limit=PAGE + 1)
        is_all = len(found) <= PAGE and not query.after
        return page(
            request,
            "job.html",
            job=queries.summary_of(service, session, job),
            failures=_failures(session, job),
            builds=found[:PAGE],
            more=len(found) > PAGE,
            query=query,
            matching=len(found) if is_all else queries.count_builds(session, job, wanted),
            reruns=queries.reruns_of(session, job),
        )


def _failures(session: Session, job: JobRow) -> dict[Verdict, list[BuildReport]]:
    """The first few builds that gave nothing to compare."""
    return {
        verdict: [
            row.report
            for row in queries.list_builds(
                session, job, queries.BuildFilter(verdict), after=0, limit=_FAILURES_SHOWN
            )
            if row.report
        ]
        for verdict in (Verdict.FAILED, Verdict.ERROR)
        if job.summary.counts.get(verdict)
    }


@router.get("/jobs/{job_id}/changes")
def changes_page(
    request: Request, service: ServiceDep, visitor: VisitorDep, job_id: str, since: Text = None
) -> Response:
    project = visitor.project_id
    found = changes.job_changes(service, project, job_id, (since or "").strip())
    with service.database.reading() as session:
        return page(
            request,
            "changes.html",
            job=queries.get_job(session, project, job_id),
            since=since or "",
            branches=branches(session, project),
            changes=found,
            titles=TITLES,
            recent=queries.list_jobs(session, project, queries.JobFilter(), after=None, limit=PAGE),
        )


@router.get("/jobs/{job_id}/report")
def download_report(
    service: ServiceDep, visitor: VisitorDep, job_id: str, format: Format = Format.HTML
) -> Response:
    report = queries.report_of(service, visitor.project_id, job_id)
    return report_response(report, format, save=True)


@router.post("/jobs/{job_id}/cancel")
def cancel_from_page(service: ServiceDep, visitor: VisitorDep, job_id: str) -> Response:
    try:
        jobs.cancel(service, visitor.project_id, job_id)
    except RefusalError as refusal:
        # It ended while the page was open, and its page says how.
        if refusal.code != "finished":
            raise
    return redirect(f"{visitor.home}/jobs/{job_id}")


@router.post("/jobs/{job_id}/rerun")
def rerun_from_page(
    service: ServiceDep, visitor: VisitorDep, job_id: str, seen: Annotated[int, Query(ge=0)] = 0
) -> Response:
    return redirect(f"{visitor.home}/jobs/{jobs.rerun(service, visitor.project_id, job_id, seen)}")


@router.get("/jobs/{job_id}/attestation")
def download_attestation(service: ServiceDep, visitor: VisitorDep, job_id: str) -> Response:
    return attestation_response(service, visitor.project_id, job_id)


@router.get("/keys.pem")
@router.get("/jobs/{job_id}/keys.pem")
def download_keys(service: ServiceDep, visitor: VisitorDep) -> Response:
    return keys_response(service, visitor.project_id)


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
