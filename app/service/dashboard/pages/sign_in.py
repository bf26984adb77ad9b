"""Signing in and out."""

import re
from urllib.parse import urlsplit

from fastapi import APIRouter, Request, Response
from starlette.concurrency import run_in_threadpool

from app.service.api.access import ServiceDep
from app.service.context import RefusalError
from app.service.dashboard import sessions
from app.service.dashboard.responses import page, redirect
from app.service.dashboard.sessions import OpenRoute, SignOutRoute, small_form

router = APIRouter(route_class=OpenRoute)

# Browsers read `//host` and `/\host` as other sites, and drop tabs and line breaks first.
_LOCAL_PATH = re.compile(r"/(?!/)[!-\[\]-~]{0,2000}")


@router.get("/sign-in")
def sign_in_page(request: Request, next: str = "/") -> Response:
    return page(request, "sign_in.html", next=_local(next), refusal=None)


@router.post("/sign-in")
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


router.add_api_route("/sign-out", sign_out, methods=["POST"], route_class_override=SignOutRoute)


def _local(path: str) -> str:
    return path if _LOCAL_PATH.fullmatch(path) else "/"


def _check_origin(request: Request, public_url: str) -> None:
    """There is no session yet to hold a CSRF secret, so the browser's own word must do."""
    site, origin = request.headers.get("Sec-Fetch-Site"), request.headers.get("Origin")
    ours = (request.headers.get("Host"), urlsplit(public_url).netloc)
    # Over plain HTTP, browsers send only Origin.
    if site not in ("same-origin", "none") and (
        site or (origin and origin.partition("://")[2] not in ours)
    ):
        raise RefusalError(403, "forbidden", "another site sent this form: sign in from here")
