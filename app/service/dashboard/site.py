"""Adds the pages, their static files and a page for unknown addresses to the application."""

from fastapi import FastAPI, Request, Response
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from app.service.api.access import GUARDED
from app.service.api.errors import error_response
from app.service.dashboard.pages import (
    builds,
    comparisons,
    jobs,
    problems,
    project,
    short_links,
    sign_in,
    workers,
)
from app.service.dashboard.responses import error_page

_PAGES = (sign_in, project, problems, jobs, builds, comparisons, workers, short_links)
ROUTERS = [each.router for each in _PAGES]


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
