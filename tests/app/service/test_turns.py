"""The order in which a dispatcher sends batches to one worker with one slot."""

import json
from io import BytesIO

import pytest
from sqlalchemy import select

from app.service import fleet, jobs, tokens
from app.service.context import open_service
from app.service.dispatch import Dispatcher
from app.service.store.tables import Batch, BatchState, TokenKind
from tests.support.jobs import SOURCES, many
from tests.support.servers import tar_of
from workers.settings import Settings
from workers.tasks.protocol import Heartbeat


class Queue:
    def __init__(self, home):
        self.service = open_service(Settings(home=home, lease_seconds=3600))
        with self.service.database.writing() as session:
            for project in ("game", "engine"):
                tokens.create(session, TokenKind.WRITE, project)
        dxc = {"name": "dxc", "version": "", "digest": ""}
        beat = Heartbeat(host="h", sandbox="none", slots=1, toolchains=[dxc], batches=[])
        fleet.heartbeat(self.service, 1, "worker", beat)
        self._dispatcher = Dispatcher(self.service, "memory://")

    def submit(self, builds, project=1):
        spec = json.dumps(many(builds)).encode()
        return jobs.accept(self.service, project, spec, BytesIO(tar_of(SOURCES)))

    def next_job(self):
        self._dispatcher.dispatch()
        with self.service.database.writing() as session:
            batch = session.scalars(select(Batch).where(Batch.state == BatchState.SENT)).one()
            session.delete(batch)
        return batch.job_id


@pytest.mark.parametrize("project", [1, 2], ids=["same project", "another project"])
def test_a_small_job_is_done_before_a_large_one_gets_another_batch(tmp_path, project):
    queue = Queue(tmp_path)
    large = queue.submit(600)
    assert [queue.next_job() for _ in range(3)] == [large] * 3
    small = queue.submit(24, project)
    assert [queue.next_job() for _ in range(13)] == [small] * 12 + [large]


def test_a_stream_of_small_jobs_does_not_starve_a_large_one(tmp_path):
    queue = Queue(tmp_path)
    large, served = queue.submit(600), []
    for _ in range(4):
        queue.submit(24)
        served += [queue.next_job() for _ in range(12)]
    assert large in served
