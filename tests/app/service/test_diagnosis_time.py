"""A job's time for diagnosis, while its one worker has reductions to make as well."""

import json
from datetime import timedelta
from io import BytesIO

import pytest
from sqlalchemy import delete, select

from app.service import background, fleet, jobs, leases, reductions, tokens
from app.service.context import open_service
from app.service.dispatch import Dispatcher
from app.service.store.tables import Batch, BatchKind, BatchState, JobRow, TokenKind, Worker, now
from tests.support.reports import DIAGNOSIS, DXC, differing
from tests.support.servers import tar_of
from workers.model.diagnosis import ReductionOutcome
from workers.settings import Settings
from workers.tasks.protocol import Heartbeat, Outcome


class Bench:
    """A service, and a worker that is played by hand."""

    def __init__(self, home):
        self.service = open_service(Settings(home=home, lease_seconds=3600))
        with self.service.database.writing() as session:
            tokens.create(session, TokenKind.WRITE, "game")
        beat = Heartbeat(
            host="h", sandbox="none", slots=1, toolchains=[DXC.model_dump()], batches=[]
        )
        fleet.heartbeat(self.service, 1, "w", beat)
        self._dispatcher = Dispatcher(self.service, "memory://")

    def take(self):
        self._dispatcher.dispatch()
        with self.service.database.reading() as session:
            batch = session.scalars(select(Batch).filter_by(state=BatchState.SENT)).first()
        proof = leases.LeaseProof(1, "w", batch.id, "secret")
        return batch.kind, proof, leases.claim(self.service, proof)

    def failing_job(self, names, **options):
        builds = [{"name": name, "command": f"dxc -D{name} a.hlsl"} for name in names]
        spec = json.dumps({"builds": builds, "suspect_runs": 0, **options}).encode()
        job = jobs.accept(self.service, 1, spec, BytesIO(tar_of({"a.hlsl": ""})))
        while self.summary(job).state != "done":
            _, proof, work = self.take()
            results = [differing(each.build.name) for each in work.assignments]
            leases.finish(self.service, proof, Outcome(results=results))
        return job

    def summary(self, job):
        with self.service.database.reading() as session:
            return session.get(JobRow, job).summary


@pytest.fixture
def bench(tmp_path, monkeypatch):
    made = Bench(tmp_path)

    def wait(**span):
        for module in (background, leases):
            monkeypatch.setattr(module, "now", lambda: now() + timedelta(**span))
        background.Sweeper(made.service).sweep()

    made.wait = wait
    yield made
    made.service.database.engine.dispose()


def test_a_reduction_costs_another_job_none_of_its_time(bench):
    old = bench.failing_job("ab", diagnosis_seconds=0)
    reductions.request(bench.service, 1, old, 1, obfuscate=False)
    _, reducing, _ = bench.take()
    job = bench.failing_job("cd", diagnosis_seconds=120)

    bench.wait(seconds=reductions.SECONDS)
    assert bench.summary(job).diagnosing
    leases.finish(bench.service, reducing, Outcome(reduction=ReductionOutcome(error="It hid.")))
    kind, proof, work = bench.take()
    assert kind is BatchKind.DIAGNOSE and work.seconds == pytest.approx(60, abs=5)

    reductions.request(bench.service, 1, old, 2, obfuscate=False)
    leases.finish(bench.service, proof, Outcome(diagnosis=DIAGNOSIS))
    assert bench.take()[0] is BatchKind.DIAGNOSE


@pytest.mark.parametrize(("has_worker", "minutes"), [(False, 3), (True, 18)])
def test_a_job_does_not_wait_for_its_diagnosis_for_ever(bench, has_worker, minutes):
    job = bench.failing_job("a", diagnosis_seconds=120)
    if not has_worker:
        with bench.service.database.writing() as session:
            session.execute(delete(Worker))

    bench.wait(minutes=minutes - 2)
    assert bench.summary(job).diagnosing
    bench.wait(minutes=minutes)
    assert not bench.summary(job).diagnosing
