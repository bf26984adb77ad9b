"""Puts the dashboard together, with the pages that are no project's: sign-in and short links."""

import re
from urllib.parse import quote, urlencode, urlsplit

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.staticfiles import StaticFiles
from sqlalchemy import select
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException

from app.service.api.access import GUARDED, ServiceDep
from app.service.api.errors import error_response
from app.service.context import RefusalError
from app.service.dashboard import comparisons, jobs, project, sessions
from app.service.dashboard.sessions import (
    OpenRoute,
    SignedInRoute,
    SignOutRoute,
    VisitorDep,
    error_page,
    page,
    redirect,
    small_form,
)
from app.service.store.tables import ComparisonRow, JobRow

# Browsers read `//host` and `/\host` as other sites, and drop tabs and line breaks first.
_LOCAL_PATH = re.compile(r"/(?!/)[!-\[\]-~]{0,2000}")
_signing_in = APIRouter(route_class=OpenRoute)


@_signing_in.get("/sign-in")
def sign_in_page(request: Request, next: str = "/") -> Response:
    return page(request, "sign_in.html", next=_local(next), refusal=None)


@_signing_in.post("/sign-in")
async def sign_in(request: Request, service: ServiceDep) -> Response:
    _check_origin(request, service.settings.public_url)
    form = await small_form(request)
    wanted, token = _local(form.get("next", "/")), form.get("token", "").strip()
    try:
        secret = await run_in_threadpool(sessions.start, service.database, token)
    except RefusalError as refusal:
        return page(request, "sign_in.html", refusal.status, next=wanted, refusal=refusal)
    if earlier := request.cookies.get(sessions.COOKIE):
        await run_in_threadpool(sessions.end, service.database, earlier)
    response = redirect(wanted)
    response.set_cookie(
        sessions.COOKIE,
        secret,
        max_age=int(sessions.LIFETIME.total_seconds()),
        secure=service.settings.public_url.startswith("https:"),
        httponly=True,
        # With `strict`, a link followed from Slack or CI would arrive signed out.
        samesite="lax",
    )
    return response


def sign_out(request: Request, service: ServiceDep) -> Response:
    sessions.end(service.database, request.cookies[sessions.COOKIE])
    response = redirect("/sign-in")
    response.delete_cookie(sessions.COOKIE)
    return response


_signing_in.add_api_route(
    "/sign-out", sign_out, methods=["POST"], route_class_override=SignOutRoute
)


def _local(path: str) -> str:
    return path if _LOCAL_PATH.fullmatch(path) else "/"


def _check_origin(request: Request, public_url: str) -> None:
    """Refuses another site's form by its headers, since there is no CSRF secret yet."""
    site, origin = request.headers.get("Sec-Fetch-Site"), request.headers.get("Origin")
    ours = (request.headers.get("Host"), urlsplit(public_url).netloc)
    # Over plain HTTP, browsers send only Origin.
    if site not in ("same-origin", "none") and (
        site or (origin and origin.partition("://")[2] not in ours)
    ):
        raise RefusalError(403, "forbidden", "another site sent this form: sign in from here")


_short_links = APIRouter(route_class=SignedInRoute)


def to_project(request: Request, service: ServiceDep, visitor: VisitorDep) -> Response:
    """Redirects an address that names no project, as Slack, the API and reports give them.

    It goes to the project that has the job or comparison, or else to the token's first project.
    """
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
    _short_links.add_api_route(_path, to_project)


ROUTERS = (_signing_in, project.router, jobs.router, comparisons.router, _short_links)


def add_site(app: FastAPI) -> None:
    for router in ROUTERS:
        app.include_router(router, include_in_schema=False)
    static = StaticFiles(
        packages=[("app.service.dashboard", "static"), ("app.reports.web", "static")]
    )
    app.mount("/static", static, "static")
    app.add_exception_handler(HTTPException, _no_route)


def _no_route(request: Request, error: Exception) -> Response:
    if "text/html" in request.headers.get("Accept", "") and not request.url.path.startswith(
        GUARDED
    ):
        return error_page(request, error)
    return error_response(error)
