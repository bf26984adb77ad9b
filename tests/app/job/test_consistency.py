"""Jobs whose workers differ. The service is real; the workers' results are handed in by hand."""

import io
from datetime import timedelta
from types import SimpleNamespace

import pytest
from sqlalchemy import select, update

from app.client import local
from app.client.outputs import ReportSpool
from app.client.progress import Progress
from app.history.evidence_store import FLAKY_FOR
from app.inputs.spec.document import JobOptions
from app.service import fleet, jobs, leases, queries, tokens
from app.service.context import open_service
from app.service.dispatch import Dispatcher
from app.service.store.tables import Batch, BatchState, FlakyBuild, TokenKind, now
from tests.support.reports import DXC, differing, digest, reproducible
from tests.support.scripted import scripted_context
from tests.support.servers import tar_of
from workers.model.reads import Reads
from workers.model.request import Build
from workers.settings import Settings
from workers.tasks.protocol import Heartbeat, Outcome

PATCHED = DXC.model_copy(update={"digest": digest("patched")})


def with_other_bytes(name, **fields):
    return reproducible("other", **fields).model_copy(update={"name": name})


class Farm:
    def __init__(self, service):
        self.service, self.dispatcher = service, Dispatcher(service, "memory://")

    def worker(self, name, toolchain=DXC, slots=1):
        has = [toolchain.model_dump()]
        beat = Heartbeat(host=name, sandbox="none", slots=slots, toolchains=has, batches=[])
        fleet.heartbeat(self.service, 1, name, beat)

    def submit(self, names, **options):
        builds = [{"name": name, "command": f"dxc -T ps_6_0 {name}.hlsl"} for name in names]
        spec = JobOptions(diagnosis_seconds=0, **options).model_dump_json(exclude_defaults=True)
        spec = f'{spec[:-1]}, "builds": {builds}}}'.replace("'", '"')
        self.job = jobs.accept(self.service, 1, spec.encode(), io.BytesIO(tar_of({"a": ""})))

    def claim(self, worker):
        """Gives the worker's lease and its one assignment, or None if it was sent nothing."""
        self.dispatcher.dispatch()
        with self.service.database.reading() as session:
            sent = select(Batch.id).filter_by(worker_id=worker, state=BatchState.SENT)
            if batch := session.scalar(sent):
                proof = leases.LeaseProof(1, worker, batch, "secret")
                return proof, leases.claim(self.service, proof).assignments[0]
        return None

    def work(self, worker, make=reproducible, **fields):
        proof, assignment = self.claim(worker)
        result = make(assignment.build.name, reads=Reads(sources=[], found=""), **fields)
        leases.finish(self.service, proof, Outcome(results=[result]))
        return assignment

    def report(self):
        report = queries.report_of(self.service, 1, self.job)
        return report.summary, list(report.builds())


@pytest.fixture
def farm(tmp_path):
    service = open_service(Settings(home=tmp_path))
    with service.database.writing() as session:
        tokens.create(session, TokenKind.WRITE, "game")
    made = Farm(service)
    made.worker("first")
    yield made
    service.database.engine.dispose()


@pytest.mark.parametrize(
    "elsewhere",
    [{"inputs": "another sandbox"}, {"inputs": "another digest", "toolchains": [PATCHED]}],
)
def test_a_contradiction_stands_when_the_confirming_worker_differs(farm, elsewhere):
    farm.submit("a")
    farm.work("first", inputs="same")
    earlier_job = farm.job
    farm.submit("a")
    farm.work("first", with_other_bytes, inputs="same")

    assert farm.work("first", **elsewhere).witness.job == earlier_job

    summary, (build,) = farm.report()
    assert (summary.state, summary.passed, summary.confirming) == ("done", False, 0)
    assert (build.verdict, build.comparison.impact) == ("nondeterministic", "unknown")
    assert (build.witness.job, build.inputs, build.toolchains) == (earlier_job, "same", [DXC])


def test_a_job_keeps_to_the_workers_that_have_its_first_digest(farm):
    farm.worker("second", PATCHED)
    farm.submit("abc")
    farm.dispatcher.dispatch()
    farm.work("first")
    farm.work("second", toolchains=[PATCHED])

    for _ in range(2):
        assert farm.claim("second") is None
        farm.work("first")

    summary, _ = farm.report()
    assert (summary.passed, summary.toolchains) == (True, [DXC])


def test_a_compiler_that_is_replaced_in_mid_job_is_trouble(farm, tmp_path, monkeypatch):
    farm.submit("ab")
    farm.work("first")
    farm.worker("first", PATCHED)
    farm.work("first", toolchains=[PATCHED])

    results = [reproducible("a"), reproducible("b", toolchains=[PATCHED])]
    monkeypatch.setattr(local, "audit", lambda *_: results)
    builds = [Build(name=result.name, steps=result.commands) for result in results]
    job = SimpleNamespace(options=JobOptions(), builds=builds)
    here = local.LocalJob(
        job, scripted_context(tmp_path, {}), ReportSpool(io.BytesIO()), Progress()
    ).run()

    for summary, (a, b) in (farm.report(), (here.summary, here.builds())):
        assert (a.verdict, b.verdict, summary.toolchains) == ("reproducible", "error", [DXC])
        assert f"began with dxc at digest {DXC.digest[:12]}" in b.message


def test_a_once_flaky_build_gets_more_runs_within_extra_runs_until_its_mark_expires(farm):
    def runs_asked(**options):
        farm.submit("a", **options)
        return max(2, farm.work("first").up_to)

    farm.submit("a")
    farm.work("first", differing, inputs="flaky")
    assert [runs_asked(), runs_asked(extra_runs=3), runs_asked(extra_runs=0)] == [8, 5, 2]

    with farm.service.database.writing() as session:
        session.execute(update(FlakyBuild).values(seen_at=now() - FLAKY_FOR - timedelta(hours=1)))
    assert runs_asked() == 2
