"""A SQLite home and a PostgreSQL backup from the release, opened by today's service."""

import hashlib
import json
import sqlite3
import subprocess
import tarfile
from contextlib import ExitStack, closing

import httpx
import psycopg
import pytest

from tests.released.surface import FROZEN, PUBLIC_URL, frozen, lost
from tests.support.jobs import SOURCES
from tests.support.servers import Stack, until
from tests.support.slack import Webhook, words
from tests.support.tools import shaderaudit

# Both statements run on the release's own tables, before today's code sees them.
REDIRECT_ALERTS = "UPDATE projects SET slack_webhook = '{url}' WHERE slack_webhook IS NOT NULL"
END_BACKOFF = "UPDATE outbox SET due_at = created_at"


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def upgraded(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(FROZEN / request.param / "home.tar.xz") as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(folder / "home")
    settings = {"public_url": PUBLIC_URL, "retention_days": 36_500, "lease_seconds": 6}
    if request.param == "postgres":
        postgres = request.getfixturevalue("postgres")
        url = postgres.new_database()
        restore = ["--no-owner", f"--dbname={url}", FROZEN / "postgres" / "shaderaudit.dump"]
        subprocess.run([postgres.bin / "pg_restore", *restore], check=True)
        settings |= {"database_url": url, "broker_url": request.getfixturevalue("redis_server").url}
        connection = psycopg.connect(url)
    else:
        connection = sqlite3.connect(folder / "home" / "shaderaudit.sqlite")
    with ExitStack() as running:
        webhook = running.enter_context(Webhook())
        with closing(connection):
            connection.execute(REDIRECT_ALERTS.format(url=webhook.url))
            connection.execute(END_BACKOFF)
            connection.commit()
        stack = running.enter_context(Stack(folder, embedded=False, **settings))
        stack.webhook, stack.told = webhook, frozen(f"{request.param}/answers.json")
        stack.tokens = stack.told["tokens"]
        yield stack


def test_every_job_build_and_comparison_reads_as_it_did(upgraded):
    client = upgraded.client(upgraded.tokens["read"])
    for route, answer in upgraded.told["answers"].items():
        if "?" not in route:
            assert not list(lost(answer, client.get(route).json(), route))
    listed = {job["id"]: job for job in client.get("/api/v1/jobs?state=done").json()["jobs"]}
    for job in upgraded.told["answers"]["/api/v1/jobs?state=done"]["jobs"]:
        assert not list(lost(job, listed[job["id"]]))


def test_every_artifact_and_bundle_is_still_there(upgraded):
    client = upgraded.client(upgraded.tokens["read"])
    for route, digest in upgraded.told["files"].items():
        assert hashlib.sha256(client.get(route).content).hexdigest() == digest, route


def test_stored_jobs_render_in_every_form_and_on_every_page(upgraded):
    answers, token = upgraded.told["answers"], upgraded.tokens["read"]
    pages = ["/", "/jobs", "/workers", "/compare"]
    pages += [route.removeprefix("/api/v1") for route in answers if "/comparisons/" in route]
    for route in (route for route in answers if route.endswith("/report")):
        for form in ("text", "junit", "sarif", "markdown", "html"):
            assert upgraded.client(token).get(route, params={"format": form}).is_success
        job = f"/jobs/{answers[route]['id']}"
        pages += [job, f"{job}/report"]
        pages += [f"{job}/builds/{build['number']}" for build in answers[route]["builds"]]
    with httpx.Client(base_url=upgraded.url, timeout=120) as browser:
        cookie = browser.post("/sign-in", data={"token": token}).headers["Set-Cookie"]
        for page in pages:
            answer = browser.get(page, headers={"Cookie": cookie.partition(";")[0]})
            assert answer.status_code == 200, page


def test_each_token_can_do_what_it_could(upgraded):
    job = f"/api/v1/jobs/{upgraded.told['repeated']['job']}"
    reads = {kind: upgraded.client(token).get(job) for kind, token in upgraded.tokens.items()}
    statuses = {kind: answer.status_code for kind, answer in reads.items()}
    assert statuses == {"write": 200, "read": 200, "revoked": 401, "other": 404, "worker": 403}
    assert upgraded.client(upgraded.tokens["read"]).post(f"{job}/rerun").status_code == 403
    listed = json.loads(shaderaudit("token", "list", "--format", "json", env=upgraded.env).stdout)
    by_id = {token["id"]: token for token in listed["tokens"]}
    # The first came from SHADERAUDIT_WORKER_TOKEN, whose new value has replaced it.
    for token in upgraded.told["token_list"]["tokens"][1:]:
        assert not list(lost(token, by_id[token["id"]]))


def test_a_request_repeated_across_the_upgrade_gets_its_job(upgraded):
    sent = upgraded.told["repeated"]
    key = {"Idempotency-Key": sent["key"]}
    answer = upgraded.post_job(sent["spec"], SOURCES, upgraded.tokens["write"], key)
    assert answer.json().get("id") == sent["job"], answer.text


def test_the_alert_that_was_waiting_is_sent(upgraded):
    (message, *_) = until(lambda: upgraded.webhook.accepted, "the alert")
    assert "texture_array" in words(message)


def test_unfinished_jobs_go_on_and_an_old_job_runs_again(upgraded):
    token = upgraded.tokens["write"]
    upgraded.add_worker(SHADERAUDIT_WORKER_TOKEN=upgraded.tokens["worker"])
    answers = upgraded.told["answers"].values()
    cancelled = next(job["id"] for job in answers if job.get("state") == "cancelled")
    again = upgraded.client(token).post(f"/api/v1/jobs/{cancelled}/rerun").json()["id"]
    for job, builds in {**upgraded.told["unfinished"], again: 1}.items():
        report = upgraded.wait(job, token)
        assert (report["passed"], report["counts"]) == (True, {"reproducible": builds})
        assert [build["number"] for build in report["builds"]] == list(range(1, builds + 1))
