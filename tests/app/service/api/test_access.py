import json
import re

import pytest

from app.service.store.tables import TokenKind
from tests.support.jobs import FLAKY, SOURCES, TONEMAP, spec
from tests.support.servers import Stack, until
from tests.support.tools import shaderaudit
from workers.tasks.protocol import LEASE_HEADER


def operations(stack):
    document = stack.client().get("/api/v1/openapi.json").json()
    return [(method, path) for path, item in document["paths"].items() for method in item]


def test_only_health_and_readiness_answer_without_a_token(service):
    open_paths = set()
    for method, path in [*operations(service), ("get", "/api/v1/openapi.json")]:
        address = re.sub(r"\{\w+\}", "1", path)
        for token in ("", "sa_made_up"):
            response = service.client(token).request(method, address)
            if response.status_code != 401:
                open_paths.add(path)
            else:
                assert response.json()["error"]["code"] == "unauthorized"
    assert open_paths == {"/healthz", "/readyz"}


def test_a_read_only_token_changes_nothing_and_a_workers_token_reads_nothing(service):
    reader, worker = (
        service.client(service.token(kind=k)) for k in (TokenKind.READ, TokenKind.WORKER)
    )
    assert reader.get("/api/v1/jobs").status_code == 200
    for method, path in operations(service):
        address = re.sub(r"\{\w+\}", "1", path)
        if path.startswith("/api/"):
            assert worker.request(method, address).status_code == 403, path
        if path == "/api/v1/baseline":  # It only reads, but its question is too long for a URL.
            assert reader.post(address, json={"branch": "main"}).status_code == 200
        elif method == "post":
            assert reader.request(method, address).status_code == 403, path
    claim = service.client().post("/api/v1/workers/w/batches/1/claim", headers={LEASE_HEADER: "x"})
    assert claim.status_code == 403


def test_one_project_never_sees_anothers_even_knowing_ids_and_digests(service):
    job = service.submit(spec(FLAKY, runs=8), SOURCES)
    (build,) = service.wait(job)["builds"]
    digest = build["runs"][build["comparison"]["runs"][0] - 1]["outputs"][0]["digest"]
    pair = service.client().post("/api/v1/comparisons", files={"a": b"1", "b": b"2"}).json()["id"]
    known = {"job_id": job, "number": 1, "digest": digest, "comparison_id": pair}

    stranger = service.client(service.token("stranger"))
    assert stranger.get("/api/v1/jobs").json()["jobs"] == []
    for method, path in operations(service):
        if "{" in path:
            address = path.format(**known)
            assert stranger.request(method, address).status_code == 404, path
            if method == "get" and not path.endswith("bundle"):
                assert service.client().get(address).status_code == 200, path


def test_tokens_are_stored_hashed_listed_and_revoked(service):
    def token(*args):
        return shaderaudit("token", *args, env=service.env).stdout

    secret = token("create", "--project", service.project, "--name", "ci").removesuffix("\n")
    assert service.client(secret).get("/api/v1/jobs").status_code == 200
    listing = token("list", "--project", service.project, "--format", "json")
    (entry,) = json.loads(listing)["tokens"]
    assert secret.startswith(entry["prefix"])
    with service.database.engine.connect() as connection:
        assert secret not in str(connection.exec_driver_sql("SELECT * FROM tokens").all())
    token("revoke", entry["id"])
    assert service.client(secret).get("/api/v1/jobs").status_code == 401


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def idle(request, tmp_path_factory, postgres):
    """A server with no worker: these tests play that part."""
    url = postgres.new_database() if request.param == "postgres" else ""
    with Stack(tmp_path_factory.mktemp("idle"), embedded=False, database_url=url) as stack:
        yield stack


def test_a_worker_reaches_only_the_batch_that_it_has_claimed(idle):
    job = idle.submit(spec(TONEMAP), SOURCES)
    assert "No worker is running" in idle.status(job)["waiting_for"]
    mine, other = (idle.client(idle.token(kind=TokenKind.WORKER)) for _ in range(2))

    def beat(client, worker, toolchain):
        tools = [{"name": toolchain, "version": "", "digest": ""}]
        body = {"host": "h", "sandbox": "none", "slots": 1, "toolchains": tools, "batches": []}
        return client.put(f"/api/v1/workers/{worker}", json=body)

    def ask(client, method, action, lease, **options):
        address = f"/api/v1/workers/mine/batches/1/{action}"
        return client.request(method, address, headers={LEASE_HEADER: lease}, **options)

    beat(other, "other", "clang")
    assert idle.status(job)["waiting_for"] == "No running worker has dxc."
    beat(mine, "mine", "dxc")
    assert beat(other, "mine", "dxc").status_code == 403
    work = until(lambda: ask(mine, "POST", "claim", "first").json().get("sources"), "the batch")
    assert idle.status(job)["waiting_for"] is None

    assert ask(mine, "POST", "claim", "first").status_code == 200, "a claim may be repeated"
    assert ask(mine, "POST", "claim", "second").status_code == 409, "but not by a second delivery"
    assert ask(mine, "GET", f"files/{work}", "first").status_code == 200
    assert ask(other, "GET", f"files/{work}", "first").status_code == 409
    idle.client().post("/api/v1/comparisons", files={"a": b"", "b": b"secret"})
    empty = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"
    assert idle.client().get(f"/api/v1/artifacts/{empty}").status_code == 200
    assert ask(mine, "GET", f"files/{empty}", "first").status_code == 404
    assert ask(mine, "PUT", f"files/{empty}", "first", content=b"not empty").status_code == 422

    outcome = {"results": [{"name": "tonemap", "verdict": "reproducible"}]}
    assert ask(mine, "POST", "outcome", "first", json=outcome).status_code == 204
    assert ask(mine, "POST", "outcome", "first", json=outcome).status_code == 409
    assert ask(mine, "GET", f"files/{work}", "first").status_code == 409
    assert idle.status(job)["counts"] == {"reproducible": 1}
