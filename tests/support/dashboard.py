"""A dashboard to visit: stored jobs, a signed-in HTTP client, and a real browser."""

import re
from contextlib import contextmanager
from html.parser import HTMLParser

import httpx
from playwright.sync_api import sync_playwright
from sqlalchemy import insert, select

from app.inputs.spec.document import JobOptions
from app.model.report import JobState
from app.service import problems
from app.service.store.tables import BuildRow, JobRow, Project
from tests.support.reports import SERVER
from tests.support.tools import tool
from workers.model.request import Build

SOURCES = "0" * 64

# Without these, Chromium keeps trying to reach its maker's servers.
_QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=tool("chromium"), args=_QUIET)


def store_job(database, project, report, policy=None, partial=False):
    """Stores a report from tests.support.reports as an ended job, and gives the job's id."""
    job_id = store_results(database, project, report, policy, partial)
    end_job(database, job_id)
    return job_id


def store_results(database, project, report, policy=None, partial=False):
    """Stores a job that is not yet in its branch's history."""
    summary = report.summary
    repeated = {"passed", "branch", "commit", "created_at", "rerun_of"}
    with database.writing() as session:
        job = JobRow(
            project=session.scalar(select(Project).filter_by(name=project)),
            options=JobOptions(policy=policy or {}, partial=partial),
            summary=summary,
            sources="" if summary.published else SOURCES,
            state=JobState.RUNNING,
            **summary.model_dump(include=repeated),
        )
        session.add(job)
        session.flush()
        session.connection().execute(insert(BuildRow), [_row(job, b) for b in report.builds()])
    return job.id


def end_job(database, job_id):
    with database.writing() as session:
        job = session.get(JobRow, job_id)
        job.state = job.summary.state
        if job.state is JobState.DONE:
            problems.job_ended(session, job, SERVER)
        elif job.state is JobState.CANCELLED:
            problems.backdate(session, job)


def _row(job, build):
    return BuildRow.columns_of(build) | {
        "job_id": job.id,
        "number": build.number,
        "name": build.name,
        "needs": "dxc",
        "definition": Build(name=build.name, steps=build.commands),
        "report": build,
    }


class Visit(httpx.Client):
    """A browser's part, without the browser: it keeps the cookie and the CSRF secret.

    Paths such as /jobs, which it is given or gives, are those of the token's first project.
    """

    def __init__(self, url, token):
        super().__init__(base_url=url, timeout=60, event_hooks={"response": [self._shorten]})
        self.home = ""
        self.post("/sign-in", data={"token": token})
        self.home = self.get("/").headers["Location"]
        self.csrf = re.search(r'name="csrf" value="(.+?)"', self.get("/compare").text)[1]

    def build_request(self, method, url, **options):
        if self.home and not url.startswith(("/projects/", "/sign-", "/static/", "http")):
            url = self.home + re.sub(r"^/(?=\?|$)", "", url)
        return super().build_request(method, url, **options)

    def _shorten(self, response):
        if response.is_redirect:
            response.headers["Location"] = _within(self.home, response.headers["Location"])

    def act(self, path, **options):
        return self.post(path, data={"csrf": self.csrf}, **options)

    def read(self, path, **params):
        response = self.get(path, params=params or None)
        assert response.status_code == 200, response.text
        return Document(response.text, self.home)


def _within(home, path):
    return path.removeprefix(home) if path.startswith(f"{home}/") else path


class Document(HTMLParser):
    """A page's elements, as (tag, attributes), and its text with single spaces."""

    def __init__(self, html, home=""):
        super().__init__()
        self.elements, self._pieces, self._home = [], [], home
        self.feed(html)
        self.text = " ".join("".join(self._pieces).split())

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))

    def handle_data(self, data):
        self._pieces.append(data)

    def links(self, **wanted):
        anchors = (attrs for tag, attrs in self.elements if tag == "a")
        return [_within(self._home, a["href"]) for a in anchors if wanted.items() <= a.items()]


def assert_inert(html):
    """No script but our own file, no inline handler or style, no control character."""
    assert not re.search("[\x00-\x08\x0b-\x1f\u202e]", html)
    for tag, attrs in Document(html).elements:
        assert tag != "script" or attrs.get("src", "").startswith("/static/")
        assert not any(name == "style" or name.startswith("on") for name in attrs)
        assert not attrs.get("href", "").startswith(("javascript:", "https://evil"))
