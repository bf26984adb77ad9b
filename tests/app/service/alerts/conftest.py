import json
import shutil
from datetime import timedelta

import pytest
from sqlalchemy import insert, select

from app.inputs.spec.document import JobOptions
from app.model.report import JobState
from app.service.alerts import branches, delivery, tracking
from app.service.store.database import Database
from app.service.store.tables import BuildRow, JobRow, OpenProblem, OutboxMessage, Project, now
from tests.support.reports import SERVER, report_of
from tests.support.slack import Webhook
from workers.model.request import Build


class Studio:
    """A project whose jobs end with given results, and a clock that only a test moves."""

    def __init__(self, database, webhook):
        self.database = database
        self.time = now() + timedelta(minutes=10)
        self.add_project("engine", webhook.url)

    def add_project(self, name, url):
        with self.database.writing() as session:
            session.add(Project(name=name, slack_webhook=url))

    def end_job(self, results, *, project="engine", branch="main", policy=None, **columns):
        """Gives the message that was queued, if any."""
        report = report_of(results, policy=policy, ci_url="https://ci.example.com/run/7?a=1&b=2")
        report.summary.published = columns.pop("published", False)
        with self.database.writing() as session:
            job = JobRow(
                project=session.scalars(select(Project).filter_by(name=project)).one(),
                branch=branch,
                options=JobOptions(policy=policy or {}),
                summary=report.summary,
                sources="",
                **{"state": JobState.DONE, "commit": "4f2a9c1"} | columns,
            )
            session.add(job)
            session.flush()
            session.execute(insert(BuildRow), [_row(job, build) for build in report.builds()])
            if job.state is JobState.DONE:
                tracking.job_ended(session, job, SERVER)
            else:
                tracking.backdate(session, job)
            payload = session.scalar(select(OutboxMessage.payload).filter_by(job_id=job.id))
        self.job_id = job.id
        return payload and json.loads(payload)

    def deliver(self, after=0):
        self.time += timedelta(seconds=after)
        delivery.deliver_due(self.database)

    def open_problems(self):
        with self.database.reading() as session:
            return session.scalars(select(OpenProblem)).all()

    def outbox(self):
        with self.database.reading() as session:
            return session.scalars(select(OutboxMessage).order_by(OutboxMessage.id)).all()


def _row(job, build):
    return {
        "job_id": job.id,
        "number": build.number,
        "name": build.name,
        "needs": "dxc",
        "verdict": build.verdict,
        "impact": build.comparison and build.comparison.impact,
        "problem": build.problem,
        "waived": build.waiver is not None,
        "definition": Build(name=build.name, steps=build.commands),
    }


@pytest.fixture
def webhook():
    with Webhook() as listening:
        yield listening


@pytest.fixture
def engine():
    """A test is parametrized on this to run on PostgreSQL too."""
    return "sqlite"


@pytest.fixture(scope="session")
def _empty_store(tmp_path_factory):
    path = tmp_path_factory.mktemp("alerts") / "store.sqlite"
    database = Database(f"sqlite:///{path}")
    database.migrate()
    database.engine.dispose()
    return path


@pytest.fixture
def studio(request, engine, _empty_store, tmp_path, webhook, monkeypatch):
    if engine == "postgres":
        database = Database(request.getfixturevalue("postgres").new_database())
        database.migrate()
    else:
        database = Database(f"sqlite:///{shutil.copy(_empty_store, tmp_path)}")
    made = Studio(database, webhook)
    for module in (branches, delivery, tracking):
        monkeypatch.setattr(module, "now", lambda: made.time)
    yield made
    database.engine.dispose()
