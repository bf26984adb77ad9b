"""Pages and redirects, with the headers that keep a browser to our own files."""

from pathlib import Path
from urllib.parse import quote, urlencode

from fastapi import Request
from fastapi.responses import HTMLResponse, RedirectResponse

from app.reports.web.rendering import environment
from app.service.api.errors import as_refusal

_FOLDER = Path(__file__).parent
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; "
    "frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "private, no-store",
}


def _tail(text: str, most: int) -> str:
    """Shortens a path from its start, since its end is what tells files apart."""
    return text if len(text) <= most else f"…{text[1 - most :]}"


_TEMPLATES = environment(_FOLDER)
_TEMPLATES.filters["tail"] = _tail


def page(request: Request, template: str, status: int = 200, **values: object) -> HTMLResponse:
    visitor = getattr(request.state, "visitor", None)
    text = _TEMPLATES.get_template(template).render(visitor=visitor, **values)
    return HTMLResponse(text, status, _HEADERS)


def error_page(request: Request, error: Exception) -> HTMLResponse:
    refusal = as_refusal(error)
    return page(
        request, "error.html", refusal.status, refusal=refusal, sign_in_path=sign_in_path(request)
    )


def redirect(path: str) -> RedirectResponse:
    return RedirectResponse(path, 303, _HEADERS)


def sign_in_path(request: Request) -> str:
    wanted = quote(request.scope["path"]) + (f"?{request.url.query}" if request.url.query else "")
    if request.method != "GET" or wanted == "/":
        return "/sign-in"
    return f"/sign-in?{urlencode({'next': wanted}, safe='/')}"
