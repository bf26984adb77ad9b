import json
import shutil
from datetime import timedelta

import pytest
from sqlalchemy import select

from app.service import alerts, problems
from app.service.store.database import Database
from app.service.store.tables import BuildProblemRow, JobRow, OutboxMessage, Project, now
from tests.support.dashboard import end_job, store_results
from tests.support.reports import report_of
from tests.support.slack import Webhook


class Studio:
    """A project whose jobs end with given results, and a clock that only a test moves."""

    def __init__(self, database, webhook):
        self.database, self.jobs = database, 0
        self.time = now() + timedelta(minutes=10)
        self.add_project("engine", webhook.url)

    def add_project(self, name, url):
        with self.database.writing() as session:
            session.add(Project(name=name, slack_webhook=url))

    def end_job(self, results, **fields):
        self.job_id = self.submit(results, **fields)
        return self.end(self.job_id)

    def submit(self, results, *, project="engine", policy=None, partial=False, **fields):
        """Gives the id of a job that has yet to end. `fields` are set on its summary."""
        self.jobs += 1
        usual = {
            "branch": "main",
            "commit": f"4f2a9c{self.jobs}",
            "created_at": self.time + timedelta(microseconds=self.jobs),
            "ci_url": "https://ci.example.com/run/7?a=1&b=2",
        }
        report = report_of(results, policy=policy, **usual | fields)
        return store_results(self.database, project, report, policy, partial)

    def end(self, job_id):
        """Gives the message that was queued, if any."""
        end_job(self.database, job_id)
        with self.database.reading() as session:
            payload = session.scalar(select(OutboxMessage.payload).filter_by(job_id=job_id))
        return payload and json.loads(payload)

    def deliver(self, after=0):
        self.time += timedelta(seconds=after)
        alerts.deliver_due(self.database)

    def open_problems(self):
        """Gives the branch, build, first commit and clean jobs of each, sorted."""
        row = BuildProblemRow
        query = select(row.branch, row.build, JobRow.commit, row.clean_jobs).where(row.is_open)
        with self.database.reading() as session:
            found = session.execute(query.join(JobRow, JobRow.id == row.first_job_id))
            return sorted(map(tuple, found))

    def outbox(self):
        with self.database.reading() as session:
            return session.scalars(select(OutboxMessage).order_by(OutboxMessage.id)).all()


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
    for module in (alerts, problems):
        monkeypatch.setattr(module, "now", lambda: made.time)
    yield made
    database.engine.dispose()
