"""Each accepted job finishes, with every build recorded once, whatever dies in the middle."""

import signal
from pathlib import Path

import pytest
from sqlalchemy import select, update

from app.service.leases import MAX_ATTEMPTS
from app.service.store.tables import Batch, BatchState, TokenKind
from tests.support.jobs import SOURCES, TONEMAP, add_script, by_name, many, spec
from tests.support.servers import Postgres, Redis, Stack, free_port, until
from workers.tasks.protocol import LEASE_HEADER
from workers.tasks.queue import TASK, make_celery, queue_name

BUILDS = 12
"""Each is then a batch of its own. Twice as many go two to a batch."""
LEASE = 4


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    with Postgres() as postgres, Redis(folder) as redis:
        urls = {"database_url": postgres.new_database(), "broker_url": redis.url}
        with Stack(folder, embedded=False, lease_seconds=LEASE, **urls) as stack:
            stack.postgres, stack.redis = postgres, redis
            stack.add_worker(slots=1)
            yield stack


def batches(stack, state):
    with stack.database.reading() as session:
        return session.scalars(select(Batch).where(Batch.state == state)).all()


def half_done(stack, count=BUILDS):
    job = stack.submit(many(count), SOURCES)
    until(lambda: stack.status(job)["counts"], "the first results")
    until(lambda: batches(stack, BatchState.CLAIMED), "a batch in progress")
    assert stack.status(job)["state"] == "running"
    return job


def assert_whole(stack, job, count=BUILDS):
    report = stack.wait(job)
    assert [build["number"] for build in report["builds"]] == list(range(1, count + 1))
    assert report["counts"] == {"reproducible": count}
    assert report["run_count"] == sum(len(b["runs"]) for b in report["builds"]) == 2 * count
    return report


def test_after_sigkill_of_a_worker(cluster):
    job = half_done(cluster, 2 * BUILDS)
    cluster.workers[-1].kill()
    until(lambda: cluster.status(job)["waiting_for"], "the job to say why it waits")
    cluster.add_worker(slots=1)
    assert_whole(cluster, job, 2 * BUILDS)


def test_a_worker_that_is_asked_to_stop_finishes_what_it_can_and_hands_back_the_rest(tmp_path):
    # With a long lease, nothing but the worker itself can free a batch.
    with Stack(tmp_path, embedded=False, lease_seconds=600) as stack:
        add_script(stack.env, tmp_path / "nap", 'sleep "$1"; echo > "$3"')
        worker = stack.add_worker(slots=2)
        naps = {"endless": 200, "short": 0.7, "not begun": 0}
        builds = ({"name": name, "command": f"nap {nap} -o out"} for name, nap in naps.items())
        job = stack.submit(spec(*builds), SOURCES)
        until(lambda: len(batches(stack, BatchState.CLAIMED)) == 2, "two batches in progress")

        assert worker.stop() == 0
        assert list(by_name(stack.client().get(f"/api/v1/jobs/{job}/report").json())) == ["short"]
        assert [batch.attempts for batch in batches(stack, BatchState.WAITING)] == [0, 0]


def test_after_sigkill_of_the_api(cluster):
    job = half_done(cluster)
    cluster.api.kill()
    cluster.start()
    assert_whole(cluster, job)


def test_after_redis_is_flushed_with_a_message_in_it(cluster):
    job = half_done(cluster)
    worker, redis = cluster.workers[-1].process, cluster.redis.client
    # A frozen worker takes no message, so a batch that is sent to it again stays in Redis.
    worker.send_signal(signal.SIGSTOP)
    try:
        redis.client_kill_filter(_type="normal", skipme=True)
        with cluster.database.writing() as session:
            session.execute(update(Batch).values(state=BatchState.WAITING, lease=None))
        until(lambda: redis.keys(queue_name("*")), "a message", seconds=30)
        redis.flushall()
    finally:
        worker.send_signal(signal.SIGCONT)
    assert_whole(cluster, job)


def test_after_redis_restarts(cluster):
    job = half_done(cluster)
    cluster.redis.kill()
    assert cluster.client("").get("/readyz").status_code == 503
    until(lambda: "broker" in str(cluster.status(job)["waiting_for"]), "the job to say why")
    cluster.redis.start()
    assert_whole(cluster, job)
    assert cluster.client("").get("/readyz").status_code == 200


def test_after_postgresql_restarts(cluster):
    job = half_done(cluster)
    cluster.postgres.stop(signal.SIGQUIT)
    refused = cluster.client().get(f"/api/v1/jobs/{job}")
    assert (refused.status_code, refused.headers["Retry-After"]) == (503, "2")
    assert cluster.client("").get("/readyz").status_code == 503
    cluster.postgres.start()
    assert_whole(cluster, job)


def test_after_every_task_is_delivered_twice(cluster):
    job = half_done(cluster)
    celery = make_celery(cluster.redis.url)

    def repeat_deliveries():
        for batch in batches(cluster, BatchState.CLAIMED) + batches(cluster, BatchState.SENT):
            celery.send_task(TASK, args=[batch.id], queue=queue_name(batch.worker_id))
        return cluster.status(job)["state"] == "done"

    until(repeat_deliveries, "the job")
    assert_whole(cluster, job)


def children(process):
    tasks = Path(f"/proc/{process.pid}/task").glob("*/children")
    return [Path("/proc", pid) for task in tasks for pid in task.read_text().split()]


def has_ended(process):
    return not process.exists() or ") Z " in (process / "stat").read_text()


def test_after_sigkill_of_the_whole_embedded_serve_and_the_result_outlives_a_restart(tmp_path):
    stack = Stack(tmp_path / "café 100%41?;", lease_seconds=LEASE)
    stack.api.options["env"] |= {"http_proxy": f"http://127.0.0.1:{free_port()}", "no_proxy": ""}
    with stack:
        job = half_done(stack)
        (worker,) = children(stack.api.process)
        stack.api.kill()
        until(lambda: has_ended(worker), "the embedded worker to end with its parent")
        stack.start()
        report = assert_whole(stack, job)

        (worker,) = children(stack.api.process)
        assert stack.api.stop() == 0
        assert has_ended(worker)
        stack.start()
        assert stack.wait(job) == report


def test_a_batch_that_fails_every_worker_ends_as_an_error_with_the_reason(tmp_path):
    with Stack(tmp_path, embedded=False) as stack:
        worker = stack.client(stack.token(kind=TokenKind.WORKER))
        tools = [{"name": "dxc", "version": "", "digest": ""}]
        beat = {"host": "h", "sandbox": "none", "slots": 1, "toolchains": tools, "batches": []}
        worker.put("/api/v1/workers/w", json=beat)
        job = stack.submit(spec(TONEMAP), SOURCES)

        def post(action, **body):
            address = f"/api/v1/workers/w/batches/1/{action}"
            return worker.post(address, headers={LEASE_HEADER: "x"}, json=body).is_success

        for error in [None, *["No space left on device"] * MAX_ATTEMPTS]:
            until(lambda: post("claim"), "the batch", seconds=20)
            assert post("handback", error=error)
        report = stack.wait(job)
        assert (report["passed"], report["counts"]) == (False, {"error": 1})
        assert "No space left on device" in report["builds"][0]["message"]
