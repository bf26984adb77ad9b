"""Where Redis, Celery, PostgreSQL and proxies do not behave as one would assume."""

import signal
import sqlite3
from urllib.parse import urlsplit

import psycopg
import pytest

from app.service.store.database import Database
from tests.support.jobs import SOURCES, TONEMAP, spec
from tests.support.middleware import PgBouncer
from tests.support.servers import Redis, Stack, until
from tests.support.tools import shaderaudit, tool
from workers.errors import TroubleError


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, postgres):
    """It is behind PgBouncer, names Redis's database as `?db=3`, and has a worker under nohup."""
    folder = tmp_path_factory.mktemp("cluster")
    with PgBouncer(postgres) as pooler, Redis(folder) as redis:
        urls = {"database_url": pooler.new_database(), "broker_url": f"{redis.url}?db=3"}
        with Stack(folder, embedded=False, lease_seconds=6, **urls) as stack:
            stack.redis = redis
            stack.add_worker(1, [tool("nohup")])
            yield stack


def passes_a_job(stack):
    return stack.wait(stack.submit(spec(TONEMAP), SOURCES))["passed"]


def test_behind_pgbouncer_a_repeated_query_keeps_working(cluster):
    assert {cluster.client().get("/api/v1/jobs").status_code for _ in range(30)} == {200}
    assert passes_a_job(cluster)
    assert list(cluster.redis.client.info("keyspace")) == ["db3"]


def test_a_worker_outlasts_a_failover_of_redis(cluster, tmp_path):
    worker, client = cluster.workers[0], cluster.redis.client
    with Redis(tmp_path) as primary:
        client.config_set("masterauth", urlsplit(primary.url).password)
        client.replicaof("127.0.0.1", urlsplit(primary.url).port)
        until(lambda: "replica" in worker.log.read_text(), "the worker to notice")
        assert cluster.client("").get("/readyz").status_code == 503
        job = cluster.submit(spec(TONEMAP), SOURCES)
        until(lambda: "broker" in str(cluster.status(job)["waiting_for"]), "the job to say why")
        client.replicaof("NO", "ONE")
    assert worker.process.poll() is None
    assert cluster.wait(job)["passed"]


def test_under_nohup_a_worker_ignores_sighup(cluster):
    cluster.workers[0].process.send_signal(signal.SIGHUP)
    assert passes_a_job(cluster)
    assert cluster.workers[0].process.poll() is None


@pytest.mark.parametrize("broker", ["sqlite", "redis"])
def test_sighup_stops_any_other_worker_and_then_its_queue_goes(broker, tmp_path):
    def queues():
        if broker == "redis":
            return redis.client.keys()
        with sqlite3.connect(stack.home / "queue.sqlite") as connection:
            return connection.execute("SELECT name FROM kombu_queue").fetchall()

    # The server tidies up as often as retention needs it to.
    settings = {"lease_seconds": 3, "retention_days": 1 / 86_400}
    with Redis(tmp_path) as redis:
        settings |= {"broker_url": redis.url} if broker == "redis" else {}
        with Stack(tmp_path, embedded=False, **settings) as stack:
            worker = stack.add_worker(1)
            until(queues, "its queue")
            assert worker.stop(signal.SIGHUP) == 0
            (listed,) = stack.client().get("/api/v1/workers").json()["workers"]
            assert not listed["live"]
            until(lambda: not queues(), "its queue to go", seconds=60)


def test_head_is_answered_and_a_trailing_slash_is_no_redirect(cluster):
    for path in ("/healthz", "/readyz"):
        assert cluster.client("").head(path).status_code == 200
    assert cluster.client().get("/api/v1/jobs/").status_code == 200
    assert cluster.client("").get("/api/v1/jobs/").status_code == 401
    assert cluster.client("").get("/sign-in/").status_code == 200


def test_an_unexpected_500_is_counted(cluster):
    job = cluster.submit(spec(TONEMAP), SOURCES)
    cluster.wait(job)
    with cluster.database.engine.begin() as connection:
        connection.exec_driver_sql(f"UPDATE builds SET report = 'damaged' WHERE job_id = '{job}'")
    assert cluster.client().get(f"/api/v1/jobs/{job}/builds/1").status_code == 500
    assert '_count{route="get_build",status="500"} 1' in cluster.client().get("/metrics").text


@pytest.mark.parametrize(
    ("made_with", "user", "cause"),
    [
        ("", "guest", "GRANT ALL ON SCHEMA public"),
        ("ENCODING 'LATIN1' LOCALE 'C'", "test", "encoding is LATIN1"),
        ("ENCODING 'SQL_ASCII' LOCALE 'C'", "test", "encoding is SQL_ASCII"),
    ],
    ids=["no right to create", "Latin-1", "no encoding"],
)
def test_a_database_that_cannot_work_is_refused_with_the_cause(postgres, made_with, user, cause):
    url = postgres.new_database()
    name = f"{url.rpartition('/')[2]}_unfit"
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name} TEMPLATE template0 {made_with}")
    with psycopg.connect(f"{url}_unfit", autocommit=True) as connection:
        if user == "guest":
            connection.execute("CREATE USER guest; REVOKE CREATE ON SCHEMA public FROM PUBLIC")
    env = {"SHADERAUDIT_DATABASE_URL": f"{url}_unfit".replace("//test@", f"//{user}@")}
    done = shaderaudit("serve", "--port", "0", "--no-worker", env=env)
    assert (done.returncode, cause in done.stderr) == (2, True), done.stderr


def test_sqlite_without_returning_is_refused(tmp_path, monkeypatch):
    # A Python that was built for a newer SQLite cannot load the old library itself.
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    with pytest.raises(TroubleError, match=r"needs 3\.35"):
        Database(f"sqlite:///{tmp_path}/old")


@pytest.mark.slow
def test_a_public_url_with_a_path_is_refused():
    env = {"SHADERAUDIT_PUBLIC_URL": "https://example.com/audit"}
    done = shaderaudit("serve", "--port", "0", env=env)
    assert (done.returncode, "cannot have a path" in done.stderr) == (2, True)
