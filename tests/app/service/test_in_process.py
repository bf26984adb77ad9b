"""The service's functions on SQLite, with no server and with workers that are only rows."""

import json
from io import BytesIO

import pytest
from sqlalchemy import delete, update

from app.reports.forms import Format
from app.service import fleet, jobs, leases, queries, tokens, trees
from app.service.api.transfers import file_response
from app.service.context import NotFoundError, open_service
from app.service.store.tables import Batch, BatchState, BlobRow, TokenKind, Worker
from tests.support.servers import tar_of
from workers.settings import Settings
from workers.sources.listing import Listing
from workers.tasks.protocol import Heartbeat


@pytest.fixture
def service(tmp_path):
    """Has project 1, with token 1."""
    opened = open_service(Settings(home=tmp_path))
    with opened.database.writing() as session:
        tokens.create(session, TokenKind.WRITE, "game")
    yield opened
    opened.database.engine.dispose()


def submit(service):
    spec = json.dumps({"builds": [{"name": "waiting", "command": "dxc -T ps_6_0 a.hlsl"}]})
    return jobs.accept(service, 1, spec.encode(), BytesIO(tar_of({"a.hlsl": ""})))


def beat(service, slots):
    body = Heartbeat(host="h", sandbox="none", slots=slots, toolchains=[], batches=[])
    fleet.heartbeat(service, 1, "w", body)
    with service.database.reading() as session:
        return session.get_one(Worker, "w")


def test_a_claimed_job_is_running_in_the_summary_that_lists_show(service):
    job = submit(service)
    beat(service, 1)
    with service.database.writing() as session:
        session.execute(update(Batch).values(state=BatchState.SENT, worker_id="w"))
    leases.claim(service, leases.LeaseProof(1, "w", 1, "secret"))
    with service.database.reading() as session:
        assert queries.get_job(session, 1, job).summary.state == "running"


def test_the_html_report_names_the_builds_that_never_ran(service):
    jobs.cancel(service, 1, job := submit(service))
    assert "<span>waiting</span>" in "".join(Format.HTML.render(queries.report_of(service, 1, job)))


def test_a_worker_is_starting_only_until_it_first_offers_slots(service):
    starting = [beat(service, slots).is_starting for slots in (0, 0, 2, 0)]
    assert starting == [True, True, False, False]


def test_a_file_that_a_restored_database_does_not_know_is_not_the_projects(service):
    with service.changing(1) as session:
        digest = trees.store(service, session, 1, Listing({}, []))
    assert file_response(service, 1, digest) and trees.required(service, 1, digest)
    with service.database.writing() as session:
        session.execute(delete(BlobRow))
    for read in (file_response, trees.required):
        with pytest.raises(NotFoundError):
            read(service, 1, digest)
