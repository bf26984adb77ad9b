"""Jobs that a client ran and published."""

import hashlib
import json

import pytest
from sqlalchemy import func, select

from app.reports.forms.json import render
from app.service.store.tables import EvidenceRow, FlakyBuild, JobRow
from tests.support.reports import DIAGNOSIS, differing, digest, report_of, reproducible
from tests.support.servers import tar_of
from tests.support.tools import shaderaudit, tool

BUILDS = [differing("flaky", inputs="1"), reproducible("calm", inputs="2")]


def publish(project, change=lambda text: text, files=None, **headers):
    report = change("".join(render(report_of(BUILDS, diagnosis=DIAGNOSIS))))
    files = tar_of({digest("bundle"): "bundle"} if files is None else files)
    parts = {"spec": b'{"branch": "main"}', "report": report.encode(), "files": files}
    client = project.site.client(project.token)
    return client.post("/api/v1/jobs/published", files=parts, headers=headers)


def test_a_published_job_is_marked_and_is_neither_signed_nor_evidence(site, project):
    api, key = site.client(project.token), {"Idempotency-Key": "k"}
    job = publish(project, **key).json()["id"]
    assert publish(project, **key).json()["id"] == job

    status = site.status(job, project.token)
    assert (status["published"], status["state"], status["passed"]) == (True, "done", False)
    assert api.get(f"/api/v1/jobs/{job}/builds/1/bundle").content == b"bundle"
    assert "reported by its client" in api.get(f"/api/v1/jobs/{job}/report?format=text").text
    for refused in (
        api.get(f"/api/v1/jobs/{job}/attestation"),
        api.post(f"/api/v1/jobs/{job}/rerun"),
        project.visit.act(f"/jobs/{job}/builds/1/reduce"),
    ):
        assert refused.status_code == 409 and "client ran this job" in refused.text
    page = project.visit.read(f"/jobs/{job}")
    assert "Heap layout" in page.text and "Run again" not in page.text
    assert f"/jobs/{job}/attestation" not in page.links()
    assert "Open problems 1" in project.visit.read("/").text
    with site.database.reading() as session:
        owner = session.get(JobRow, job).project_id
        for table in (EvidenceRow, FlakyBuild):
            assert not session.scalar(select(func.count()).where(table.project_id == owner))


def test_the_service_judges_a_published_job_itself(site, project):
    job = publish(project, lambda text: text.replace('"passed":false', '"passed":true')).json()
    assert site.status(job["id"], project.token)["passed"] is False


@pytest.mark.parametrize(
    ("change", "files", "cause"),
    [
        (lambda text: "", None, "is not JSON"),
        (lambda text: "\n".join(text.splitlines()[:2]), None, "stops after 1 of its 2"),
        (lambda text: text.replace('"calm"', '"flaky"'), None, "repeated"),
        (lambda text: text.replace('"calm"', '"a\\u0000"'), None, "NUL"),
        (lambda text: text.replace('"runs":[1,2]', '"runs":[1,9]'), None, "does not have"),
        (lambda t: t.replace(':"nondeterministic"', ':"reproducible"'), None, "called reprod"),
        (str, {digest("bundle"): "something else"}, "under its own SHA-256"),
        (str, {digest("stray"): "stray"}, "not a file of the report"),
        (str, {"../out": "x"}, "../out"),
    ],
)
def test_a_bad_upload_is_refused_with_its_cause_and_leaves_no_job(project, change, files, cause):
    answer = publish(project, change, files)
    assert answer.status_code == 422 and cause in answer.json()["error"]["message"]
    assert project.site.client(project.token).get("/api/v1/jobs").json()["jobs"] == []


def test_check_publishes_its_report_and_the_outputs_that_differ(site, project, tmp_path):
    tool("clang")
    (tmp_path / "stamp.c").write_text("const char *built = __TIME__;\n")
    options = ["--publish", "--branch=win", "--diagnosis-seconds=0", "--format=json"]
    command = ["check", *options, "--", "clang", "-c", "-emit-llvm", "stamp.c"]
    unset = shaderaudit(*command, cwd=tmp_path, env={"SHADERAUDIT_URL": ""})
    assert (unset.returncode, unset.stdout) == (2, "") and "SHADERAUDIT_URL" in unset.stderr

    env = {"SHADERAUDIT_URL": site.url, "SHADERAUDIT_TOKEN": project.token}
    done = shaderaudit(*command, cwd=tmp_path, env=env)
    assert done.returncode == 1, done.stderr
    api = site.client(project.token)
    stored = api.get(f"/api/v1/jobs/{done.stderr.split('/')[-1].strip()}/report").json()
    assert stored["branch"] == "win"
    assert stored["builds"] == json.loads(done.stdout)["builds"]
    for run in stored["builds"][0]["runs"]:
        wanted = run["outputs"][0]["digest"]
        assert hashlib.sha256(api.get(f"/api/v1/artifacts/{wanted}").content).hexdigest() == wanted
