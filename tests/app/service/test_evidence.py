"""The service's evidence, and uploads of only what it lacks, on both databases."""

import hashlib
import json
from datetime import timedelta
from uuid import uuid4

import pytest
from sqlalchemy import delete, func, select

from app.service import evidence
from app.service.context import Service
from app.service.store.blobs import Blobs
from app.service.store.tables import (
    BlobRow,
    EvidenceRow,
    JobRow,
    ReadListRow,
    SourceFileRow,
    TokenKind,
    now,
)
from tests.support.jobs import SOURCES, TONEMAP, spec
from tests.support.servers import tar_of
from workers.settings import Settings

BUILDS = [TONEMAP, {"name": "other", "command": "dxc -T ps_6_1 tonemap.hlsl"}]
SHADER = {"tonemap.hlsl": SOURCES["tonemap.hlsl"]}


def digests(files):
    return {path: hashlib.sha256(content).hexdigest() for path, content in files.items()}


def audited(service, files=SHADER, token=None, **options):
    return service.wait(service.submit(spec(*BUILDS, **options), files, token), token)


def announce(service, token=None, **tree):
    return service.client(token).post("/api/v1/trees", json=tree)


def post_job(service, tree, files, token=None):
    parts = {"spec": ("spec", json.dumps(spec(*BUILDS))), "sources": ("sources", tar_of(files))}
    return service.client(token).post("/api/v1/jobs", data={"tree": tree}, files=parts)


def test_every_job_leaves_evidence_for_its_own_project_alone(service):
    first = audited(service)
    second = audited(service, SHADER | {"unread": b""})
    assert (second["reused"], second["builds"][0]["inputs"]) == (0, first["builds"][0]["inputs"])
    third = audited(service, reuse=True, runs=4)
    assert (third["run_count"], third["reused_runs"]) == (0, 8)
    runs = third["builds"][1]["runs"]
    assert {run["job"] for run in runs} == {first["id"], second["id"]}
    assert audited(service, token=service.token(uuid4().hex), reuse=True)["reused"] == 0

    opened = Service(Settings(), service.database, Blobs(service.home / "blobs"))
    assert evidence.strike_out(opened, "no such host").identities == 0
    assert evidence.strike_out(opened, runs[0]["worker"]).identities >= 2
    with service.database.reading() as session:
        assert session.scalar(select(func.count()).select_from(EvidenceRow)) == 0
    assert audited(service, reuse=True)["reused"] == 0


def test_evidence_that_no_job_uses_expires_with_its_list_of_reads(service):
    job = audited(service)["id"]
    with service.database.writing() as session:
        ours = {"project_id": session.get_one(JobRow, job).project_id}
        old, kept = session.scalars(select(EvidenceRow).filter_by(**ours))
        old.used_at = now() - timedelta(days=31)
    evidence.remove_unused(Service(Settings(), service.database, Blobs(service.home / "blobs")))
    with service.database.reading() as session:
        assert [*session.scalars(select(EvidenceRow.id).filter_by(**ours))] == [kept.id]
        assert [*session.scalars(select(ReadListRow.id).filter_by(**ours))] == [kept.read_list]


def test_a_second_tree_needs_only_its_new_contents(service):
    files = SHADER | {"a.h": b"a", "twin.h": b"a", "old.h": b"old"}
    assert service.client().get("/api/v1/trees/latest").json() == {"id": None, "files": {}}
    tree = announce(service, files=digests(files), folders=["empty"]).json()
    assert tree["missing"] == sorted({*digests(files).values()})
    refused = post_job(service, tree["id"], SHADER)
    assert (refused.status_code, refused.json()["error"]["code"]) == (409, "missing_files")
    assert service.wait(post_job(service, tree["id"], files).json()["id"])["passed"]

    latest = service.client().get("/api/v1/trees/latest").json()
    assert latest["files"] == digests(files)
    changes = {"a.h": b"new", "moved/old.h": b"old"}
    tree = announce(service, base=latest["id"], files=digests(changes), removed=["old.h"]).json()
    assert tree["missing"] == [digests(changes)["a.h"]]
    report = service.wait(post_job(service, tree["id"], {"any name": b"new"}).json()["id"])
    whole = audited(service, SHADER | changes | {"twin.h": b"a"})
    assert (report["passed"], report["sources_digest"]) == (True, whole["sources_digest"])

    rerun = f"/api/v1/jobs/{report['id']}/rerun"
    assert service.wait(service.client().post(rerun).json()["id"])["passed"]
    with service.database.writing() as session:
        project = session.get_one(JobRow, report["id"]).project_id
        packs = select(SourceFileRow.pack).filter_by(project_id=project, size=1)
        session.execute(
            delete(BlobRow).where(BlobRow.digest.in_(packs)).filter_by(project_id=project)
        )
    assert len(announce(service, files=digests(files)).json()["missing"]) == 3


def test_a_digest_gives_no_access_to_another_projects_file(service):
    tree = announce(service, files=digests(SHADER)).json()
    service.wait(post_job(service, tree["id"], SHADER).json()["id"])
    other = service.token(uuid4().hex)
    assert post_job(service, tree["id"], {}, other).status_code == 404
    assert announce(service, other, base=tree["id"]).status_code == 404
    assert announce(service, other, files=digests(SHADER)).json() == tree
    assert post_job(service, tree["id"], {"tonemap.hlsl": b"a guess"}, other).status_code == 409
    reader = service.token(kind=TokenKind.READ)
    assert announce(service, reader, files=digests(SHADER)).status_code == 403


@pytest.mark.parametrize("names", [["../up"], ["/top"], ["a//b"], [""], ["a", "a/b"], ["x" * 300]])
def test_a_tree_of_paths_that_no_archive_could_hold_is_refused(service, names):
    refused = announce(service, files=dict.fromkeys(names, "0" * 64))
    assert (refused.status_code, refused.json()["error"]["code"]) == (422, "bad_archive")
