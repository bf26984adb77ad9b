"""What the service takes a client's word for, and what `check --publish` tells its user."""

import json
from argparse import Namespace

import pytest

from app.cli.publishing import published
from app.inputs.spec.document import JobOptions
from app.reports.forms.json import render
from app.service.store.tables import TokenKind
from tests.support.reports import differing, report_of, reproducible
from tests.support.servers import tar_of
from tests.support.tools import shaderaudit, tool
from workers.errors import TroubleError
from workers.model.notes import Note, NoteKind
from workers.model.results import RunStatus, Verdict
from workers.model.shipped import ShippedFile, ShippedResult


@pytest.fixture
def stack(sqlite_service):
    return sqlite_service


def publish(stack, build, **summary):
    report = report_of([reproducible("a")])
    changed = next(report.builds()).model_copy(update=build)
    report = type(report)(report.summary.model_copy(update=summary), lambda: iter([changed]))
    parts = {"spec": b"{}", "report": "".join(render(report)).encode(), "files": tar_of({})}
    return stack.client().post("/api/v1/jobs/published", files=parts)


def test_a_clean_verdict_that_its_own_runs_contradict_is_refused(stack):
    steady, varying = reproducible("a").runs, differing("a").runs
    one_digest = [run.model_copy(update={"digest": varying[0].digest}) for run in varying]
    side_b = [run.model_copy(update={"side": "b"}) for run in varying]
    stale = ShippedResult(match="identical", files=[ShippedFile(path="a", digest="1", rebuilt="2")])
    crashed = steady[0].model_copy(update={"status": RunStatus.FAILED})
    for verdict in ("reproducible", "same"):
        for build in [
            {"runs": varying},
            {"runs": one_digest},
            {"runs": [varying[0], varying[0], side_b[1], side_b[1]]},
            {"runs": []},
            {"runs": [*steady, crashed]},
            {"shipped": stale},
        ]:
            answer = publish(stack, build | {"verdict": Verdict(verdict)})
            assert (answer.status_code, f"called {verdict}, but" in answer.text) == (422, True)
    assert publish(stack, {"verdict": Verdict.SAME}).status_code == 422
    agreeing = [varying[0], varying[0], side_b[0], side_b[0]]
    assert publish(stack, {"verdict": Verdict.SAME, "runs": agreeing}).status_code == 201


@pytest.mark.parametrize("digest", ["ab\0cd", "a" * 501], ids=["a NUL", "too long"])
def test_a_digest_that_a_database_could_not_hold_is_refused(stack, digest):
    runs = [run.model_copy(update={"digest": digest}) for run in reproducible("a").runs]
    for build in ({"inputs": digest}, {"runs": runs}):
        answer = publish(stack, build)
        assert (answer.status_code, "a digest is too long" in answer.text) == (422, True)


@pytest.mark.parametrize(
    "summary",
    [{"skipped_count": 1}, {"not_applied": [Note(kind=NoteKind.SAME_PROCESS_NOT_APPLIED)]}],
    ids=["a command", "a variation"],
)
def test_what_a_report_left_undone_fails_it_on_the_service_too(stack, summary):
    assert stack.status(publish(stack, {}, **summary).json()["id"])["passed"] is False


@pytest.fixture
def check(stack, tmp_path):
    tool("clang")
    (tmp_path / "a.c").write_text("const char *built = __TIME__;\n")

    def check(token, *options):
        env = {"SHADERAUDIT_URL": stack.url, "SHADERAUDIT_TOKEN": token}
        words = ["--publish", "--format=json", *options, "--", "clang -c -emit-llvm a.c"]
        return shaderaudit("check", *words, cwd=tmp_path, env=env)

    return check


def test_a_token_that_cannot_publish_is_found_before_the_audit(stack, check):
    for token, cause in ((stack.token(kind=TokenKind.READ), "read-only"), ("sa_0", "revoked")):
        done = check(token)
        assert (done.returncode, done.stdout, cause in done.stderr) == (2, "", True)


def test_the_report_names_the_job_and_the_user_is_told_that_sources_went(stack, check):
    done = check(stack.token())
    report = json.loads(done.stdout)
    stored = stack.status(report["id"])
    assert (report["url"], report["project"]) == (stored["url"], stack.project)
    assert "holds the sources" in done.stderr


def test_the_report_is_written_although_the_upload_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("SHADERAUDIT_URL", "")
    report, wrote = report_of([reproducible("a")]), []
    with (
        pytest.raises(TroubleError, match="SHADERAUDIT_URL"),
        published(Namespace(publish=True), JobOptions(), tmp_path, report, None, tmp_path),
    ):
        wrote.append(report)
    assert wrote == [report]
