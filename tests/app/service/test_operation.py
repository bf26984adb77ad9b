import json
import re
from datetime import timedelta

from prometheus_client.parser import text_string_to_metric_families
from sqlalchemy import select, update

from app.service import retention, tokens
from app.service.context import Service
from app.service.store.blobs import Blobs
from app.service.store.tables import BlobRow, Project, now
from tests.support.jobs import FLAKY, SOURCES, TONEMAP, spec
from tests.support.servers import Stack
from tests.support.tools import shaderaudit
from workers.settings import Settings


def test_metrics_logs_and_the_list_of_workers_tell_of_a_job(service):
    job = service.submit(spec(TONEMAP), SOURCES)
    service.wait(job)

    text = service.client().get("/metrics").text
    samples = [s for family in text_string_to_metric_families(text) for s in family.samples]
    values = {(s.name, *s.labels.values()): s.value for s in samples}
    assert values["shaderaudit_jobs", "done"] >= 1
    assert values[("shaderaudit_workers",)] == 1
    assert values["shaderaudit_request_seconds_count", "submit_job", "202"] >= 1
    assert service.project not in text

    lines = [json.loads(line) for line in re.findall(r"(?m)^\{.*", service.api.log.read_text())]
    told = {line["message"] for line in lines if line.get("job") == job}
    assert {"accepted a job of 1 builds", "job passed"} <= told

    (worker,) = service.client().get("/api/v1/workers").json()["workers"]
    assert worker["live"]
    assert {"dxc", "clang"} <= {toolchain["name"] for toolchain in worker["toolchains"]}


def expire(stack):
    project = select(Project.id).where(Project.name == stack.project).scalar_subquery()
    with stack.database.writing() as session:
        old = update(BlobRow).where(BlobRow.project_id == project)
        session.execute(old.values(used_at=now() - timedelta(days=31)))
    retention.remove_expired_files(Service(Settings(), stack.database, Blobs(stack.home / "blobs")))


def test_retention_removes_old_files_and_keeps_verdicts(service):
    job = service.submit(spec(FLAKY, runs=8), SOURCES)
    report = service.wait(job)
    (build,) = report["builds"]
    digest = build["runs"][build["comparison"]["runs"][0] - 1]["outputs"][0]["digest"]
    recent = service.token("recent")
    kept = service.submit(spec(TONEMAP), SOURCES, recent)
    service.wait(kept, recent)

    expire(service)

    assert service.client().get(f"/api/v1/artifacts/{digest}").status_code == 404
    assert service.client().post(f"/api/v1/jobs/{job}/rerun").status_code == 410
    assert service.wait(job) == report
    assert service.client(recent).post(f"/api/v1/jobs/{kept}/rerun").status_code == 202


def test_a_waiting_job_keeps_its_sources_and_a_worker_lasts_as_long_as_its_token(tmp_path):
    with Stack(tmp_path, embedded=False, lease_seconds=6) as stack:
        job = stack.submit(spec(TONEMAP), SOURCES)
        expire(stack)

        wrong = shaderaudit("worker", env=stack.env | {"SHADERAUDIT_WORKER_TOKEN": stack.token()})
        assert wrong.returncode == 2
        assert "token create --worker" in wrong.stderr
        taken = shaderaudit("serve", "--port", stack.url.rpartition(":")[2], env=stack.env)
        assert taken.returncode == 2
        assert "cannot listen" in taken.stderr

        token = shaderaudit("token", "create", "--worker", env=stack.env).stdout.strip()
        worker = stack.add_worker(SHADERAUDIT_WORKER_TOKEN=f"{token}\r\n")
        assert stack.wait(job)["passed"]

        with stack.database.writing() as session:
            tokens.revoke(session, tokens.find(session, token).id)
        assert worker.process.wait(60) == 2
        assert "revoked" in worker.log.read_text().splitlines()[-1]
