"""Each release's SQLite home, PostgreSQL dump and backup, opened by today's service."""

import hashlib
import json
import lzma
import sqlite3
import subprocess
from contextlib import ExitStack, closing

import psycopg
import pytest

from tests.released.surface import FROZEN, PUBLIC_URL, RELEASES, frozen, lost, signed_in, unpack
from tests.support.dashboard import Document
from tests.support.jobs import SOURCES
from tests.support.projects import write
from tests.support.servers import Stack, until
from tests.support.slack import Webhook, words
from tests.support.tools import shaderaudit

# Both statements run on the release's own tables, before today's code sees them.
REDIRECT_ALERTS = "UPDATE projects SET slack_webhook = '{url}' WHERE slack_webhook IS NOT NULL"
END_BACKOFF = "UPDATE outbox SET due_at = created_at"

STORES = [f"{release}/{kind}" for release in RELEASES for kind in ("sqlite", "postgres")]


@pytest.fixture(scope="module", params=STORES)
def upgraded(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    unpack(f"{request.param}/home.tar.xz", folder / "home")
    settings = {"public_url": PUBLIC_URL, "retention_days": 36_500, "lease_seconds": 6}
    if request.param.endswith("postgres"):
        postgres = request.getfixturevalue("postgres")
        url = postgres.new_database()
        restore = ["--no-owner", f"--dbname={url}", FROZEN / request.param / "shaderaudit.dump"]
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
        # It starts, and the old leases run out, while the other tests read what was stored.
        stack.start_worker(SHADERAUDIT_WORKER_TOKEN=stack.tokens["worker"])
        yield stack


@pytest.fixture
def history(upgraded):
    """What the project `engine` was told of its branches, triage and keys."""
    return upgraded.told.get("history") or pytest.skip("0.1.0 kept none of these")


def test_every_job_build_and_comparison_reads_as_it_did(upgraded):
    client = upgraded.client(upgraded.tokens["read"])
    for route, answer in upgraded.told["answers"].items():
        if "?" not in route:
            assert not lost(answer, client.get(route).json(), route)
    listed = {job["id"]: job for job in client.get("/api/v1/jobs?state=done").json()["jobs"]}
    for job in upgraded.told["answers"]["/api/v1/jobs?state=done"]["jobs"]:
        assert not lost(job, listed[job["id"]])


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
    with signed_in(upgraded.url, token) as browser:
        for page in pages:
            assert browser.get(page).status_code == 200, page


def test_the_jobs_of_branches_shards_and_clients_read_as_they_did(upgraded, history):
    client = upgraded.client(upgraded.tokens["other"])
    with signed_in(upgraded.url, upgraded.tokens["other"]) as browser:
        for route, answer in history["answers"].items():
            assert not lost(answer, client.get(route).json(), route)
        for label, job in history["jobs"].items():
            assert browser.get(f"/jobs/{job}").status_code == 200, label
        changes = client.get(f"/api/v1/jobs/{history['jobs']['first fault']}/changes")
        assert "a.c" in changes.raise_for_status().text


def test_the_links_that_slack_was_sent_lead_to_their_pages(upgraded, history):
    assert history["links"]
    with signed_in(upgraded.url, upgraded.tokens["other"]) as browser:
        for link in history["links"]:
            assert "a.c" in browser.get(link).raise_for_status().text, link


def test_the_open_problem_keeps_its_builds_first_commit_note_and_reduction(upgraded, history):
    with signed_in(upgraded.url, upgraded.tokens["other"]) as browser:
        assert history["problem"] in browser.get("/").text
        problem = Document(browser.get(f"/problems/{history['problem']}").text).text
        assert [said for said in ("a.c", "b.c", "c2", history["note"]) if said not in problem] == []
        links = Document(browser.get(history["reduced"]).text).links()
        reduced = browser.get(next(link for link in links if "reduced.zip" in link)).content
    assert hashlib.sha256(reduced).hexdigest() == history["reduction"]


def test_what_the_service_signed_verifies_unless_its_key_was_revoked(upgraded, history, tmp_path):
    client = upgraded.client(upgraded.tokens["other"])
    today = client.get(f"/api/v1/jobs/{history['jobs']['clean']}/attestation").text
    statements = history["attestations"] | {"today's": today}
    write(tmp_path / "release", {n: bytes.fromhex(x) for n, x in history["attested"].items()})
    write(tmp_path, statements | {"keys.pem": client.get("/api/v1/keys.pem").text})
    verify = ["verify", "release", "--key", "keys.pem", "--attestation"]
    statuses = {name: shaderaudit(*verify, name, cwd=tmp_path).returncode for name in statements}
    assert statuses == {"revoked": 1, "retired": 0, "signing": 0, "today's": 0}
    # That release had one key for every project.
    write(
        tmp_path,
        {"keys.pem": upgraded.client(upgraded.tokens["read"]).get("/api/v1/keys.pem").text},
    )
    assert shaderaudit(*verify, "signing", cwd=tmp_path).returncode == 1


def test_each_token_can_do_what_it_could(upgraded):
    job = f"/api/v1/jobs/{upgraded.told['repeated']['job']}"
    reads = {kind: upgraded.client(token).get(job) for kind, token in upgraded.tokens.items()}
    statuses = {kind: answer.status_code for kind, answer in reads.items()}
    # A token of two projects must name one, and 0.1.0 had no such token.
    assert statuses.pop("both", 422) == 422
    assert statuses == {"write": 200, "read": 200, "revoked": 401, "other": 404, "worker": 403}
    assert upgraded.client(upgraded.tokens["read"]).post(f"{job}/rerun").status_code == 403
    listed = json.loads(shaderaudit("token", "list", "--format", "json", env=upgraded.env).stdout)
    by_id = {token["id"]: token for token in listed["tokens"]}
    # The first came from SHADERAUDIT_WORKER_TOKEN, whose new value has replaced it.
    for token in upgraded.told["token_list"]["tokens"][1:]:
        assert not lost(token, by_id[token["id"]])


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
    answers = upgraded.told["answers"].values()
    cancelled = next(job["id"] for job in answers if job.get("state") == "cancelled")
    again = upgraded.client(token).post(f"/api/v1/jobs/{cancelled}/rerun").json()["id"]
    for job, builds in {**upgraded.told["unfinished"], again: 1}.items():
        report = upgraded.wait(job, token)
        assert (report["passed"], report["counts"]) == (True, {"reproducible": builds})
        assert [build["number"] for build in report["builds"]] == list(range(1, builds + 1))


@pytest.mark.slow
def test_a_backup_is_restored_with_every_row_and_file(tmp_path):
    def contents(home):
        env = {"SHADERAUDIT_HOME": str(home)}
        shaderaudit("migrate", env=env, check=True)
        with closing(sqlite3.connect(home / "shaderaudit.sqlite")) as database:
            tables = ("projects", "tokens", "builds", "blobs", "evidence", "reductions")
            rows = {
                table: database.execute(f"SELECT * FROM {table}").fetchall() for table in tables
            }
        return rows | {path.name: path.read_bytes() for path in home.glob("blobs/*/*/*")}

    backup = lzma.decompress((FROZEN / "0.2.0" / "backup.tar.xz").read_bytes())
    file, home = write(tmp_path, {"backup.tar": backup}) / "backup.tar", tmp_path / "restored"
    shaderaudit("restore", file, env={"SHADERAUDIT_HOME": str(home)}, check=True)
    restored = contents(home)
    assert all(restored.values())
    assert restored == contents(unpack("0.2.0/sqlite/home.tar.xz", tmp_path / "original"))
