"""Sessions, CSRF, and keeping projects apart."""

import hashlib
import re
import socket
from datetime import timedelta

import httpx
import pytest
from sqlalchemy import update

from app.service import tokens
from app.service.dashboard.sessions import COOKIE
from app.service.dashboard.site import ROUTERS
from app.service.store.tables import BrowserSession, TokenKind, now
from tests.support.dashboard import Document, Visit
from tests.support.reports import differing
from tests.support.servers import Stack

ROUTES = [
    (method, re.sub(r"\{.+?\}", "1", route.path))
    for router in ROUTERS
    for route in router.routes
    for method in route.methods
    if route.path != "/sign-in"
]
ACTIONS = [path.removeprefix("/projects/1") for method, path in ROUTES if method == "POST"]
FILES = {"a": ("first.bin", b"secret a"), "b": ("second.bin", b"secret b")}


def sign_in(site, token, headers=None, **form):
    with httpx.Client(base_url=site.url) as client:
        return client.post("/sign-in", data={"token": token, **form}, headers=headers)


def test_every_page_and_action_sends_a_stranger_to_sign_in(site, project):
    assert len(ACTIONS) >= 4
    # An API client's token is no session.
    for method, path in ROUTES:
        response = site.client(project.token).request(method, path)
        assert response.status_code == 303, path
        assert response.headers["Location"].startswith("/sign-in")


def test_signing_in_returns_to_the_page_that_was_asked_for(site, project):
    wanted = "/jobs?branch=feature%2Fssr&after="
    form = Document(site.client("").get(wanted, follow_redirects=True).text)
    [kept] = [attrs["value"] for _, attrs in form.elements if attrs.get("name") == "next"]
    assert sign_in(site, f" {project.token}\n", next=kept).headers["Location"] == wanted


def test_signing_in_never_leads_to_another_site(site, project):
    for wanted in ["//example.com", "/\\example.com", "/\t/example.com", "https://example.com", ""]:
        assert sign_in(site, project.token, next=wanted).headers["Location"] == "/"


def test_the_cookie_is_hidden_from_scripts_and_is_not_the_token(site, project):
    cookie = sign_in(site, project.token).headers["Set-Cookie"]
    assert "HttpOnly" in cookie and "SameSite=lax" in cookie
    assert "Secure" not in cookie and project.token not in cookie


def test_the_cookie_is_secure_behind_https(tmp_path):
    with Stack(tmp_path, embedded=False, public_url="https://audit.example.com") as site:
        response = sign_in(site, site.token(), {"Origin": "https://audit.example.com"})
    assert "Secure" in response.headers["Set-Cookie"]


def test_a_wrong_token_or_a_workers_is_refused_with_the_reason(site):
    for token, reason in [
        ("sa_wrong", "unknown"),
        (site.token(None, TokenKind.WORKER), "worker's"),
    ]:
        response = sign_in(site, token)
        assert response.status_code == 403 and "Set-Cookie" not in response.headers
        assert reason in Document(response.text).text and token not in response.text


@pytest.mark.parametrize(
    "headers",
    [{"Sec-Fetch-Site": "cross-site"}, {"Origin": "http://example.com"}, {"Origin": "null"}],
)
def test_another_site_cannot_sign_a_browser_in(site, project, headers):
    assert sign_in(site, project.token, headers).status_code == 403


def test_a_large_sign_in_form_is_refused(site, project):
    assert sign_in(site, project.token, padding="x" * 9000).status_code == 413


def test_a_strangers_upload_is_answered_before_it_is_read(site):
    head = "POST /projects/a/compare HTTP/1.1\r\nHost: x\r\nContent-Length: 100000000\r\n"
    with socket.create_connection(("127.0.0.1", httpx.URL(site.url).port), 60) as connection:
        connection.sendall(f"{head}Content-Type: multipart/form-data; boundary=b\r\n\r\n".encode())
        assert connection.recv(100).startswith(b"HTTP/1.1 303")


def test_signing_out_ends_the_session_on_the_server(project):
    cookie = project.visit.cookies[COOKIE]
    assert project.visit.act("/sign-out").headers["Location"] == "/sign-in"
    assert project.visit.get("/", headers={"Cookie": f"{COOKIE}={cookie}"}).status_code == 303


def test_revoking_a_token_ends_its_sessions(site, project):
    with site.database.writing() as session:
        tokens.revoke(session, tokens.find(session, project.token).id)
    assert project.visit.get("/").status_code == 303


def test_a_session_expires(site, project):
    ours = update(BrowserSession).filter_by(hash=tokens.hashed(project.visit.cookies[COOKIE]))
    with site.database.writing() as session:
        session.execute(ours.values(expires_at=now() - timedelta(seconds=1)))
    assert project.visit.get("/").status_code == 303


def test_every_action_needs_its_own_sessions_csrf_secret(project, other_project):
    for path in ACTIONS:
        for form in [{}, {"csrf": "é"}, {"csrf": other_project.visit.csrf}]:
            assert project.visit.post(path, data=form).status_code == 403
            assert project.visit.post(path, data=form, files=FILES).status_code == 403
    assert "Recent comparisons" not in project.visit.read("/compare").text


def test_a_read_only_token_looks_and_signs_out_but_cannot_act(site, project):
    job = project.submit()
    reader = Visit(site.url, site.token(project.name, TokenKind.READ))
    assert "Cancel job" not in reader.read(job).text
    for path in [f"{job}/cancel", f"{job}/rerun", "/compare"]:
        response = reader.act(path)
        assert response.status_code == 403 and "read-only token" in response.text
    assert "Cancel job" in project.visit.read(job).text
    assert reader.act("/sign-out").status_code == 303


def test_one_project_never_sees_anothers_anything(project, other_project):
    job = project.store([differing("secret.hlsl")], branch="secret-branch")
    waiting = project.submit()
    comparison = project.visit.act("/compare", files=FILES).headers["Location"]
    file = f"/files/{hashlib.sha256(FILES['a'][1]).hexdigest()}"
    outsider = other_project.visit
    for path in [
        job,
        f"{job}/builds/1",
        f"{job}/report",
        comparison,
        file,
        f"/jobs?after={job[6:]}",
    ]:
        assert project.visit.get(path).status_code == 200
        assert outsider.get(path).status_code == 404
    for action in ["cancel", "rerun"]:
        assert outsider.act(f"{waiting}/{action}").status_code == 404

    namesake = other_project.store([differing("secret.hlsl")])
    for path in ["/", "/jobs", "/compare", "/workers", f"{namesake}/builds/1"]:
        seen = outsider.get(path).text
        assert not any(s in seen for s in [job, waiting, comparison, "secret-branch", project.name])
