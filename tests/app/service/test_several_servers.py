"""API servers that share PostgreSQL, Redis and a bucket; and two that share one home."""

import hashlib
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress
from functools import partial
from urllib.parse import urlsplit

from tests.support.jobs import FLAKY, SOURCES, TONEMAP, many, spec
from tests.support.servers import Redis, Stack, until
from tests.support.slack import Webhook
from tests.support.tools import shaderaudit

BUILDS = 8


def with_keys(stack, minio):
    stack.env |= minio.env
    stack.api.options["env"] |= minio.env
    return stack


@contextmanager
def balancer(*stacks):
    """Gives the URL of a load balancer, which connects to the first server that is up."""

    def pump(source, target):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                target.sendall(data)
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)

    def forward(client, *_):
        for stack in stacks:
            address = ("127.0.0.1", urlsplit(stack.url).port)
            with suppress(ConnectionRefusedError), socket.create_connection(address) as server:
                threading.Thread(target=pump, args=(client, server), daemon=True).start()
                return pump(server, client)
        return None

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), forward) as front:
        front.daemon_threads = True
        threading.Thread(target=front.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{front.server_address[1]}"
        front.shutdown()


def outputs_of(build):
    return [build["runs"][run - 1]["outputs"][0]["digest"] for run in build["comparison"]["runs"]]


def assert_has(stack, digests):
    for digest in digests:
        content = stack.client().get(f"/api/v1/artifacts/{digest}").content
        assert hashlib.sha256(content).hexdigest() == digest


def test_when_one_of_two_servers_is_killed_each_build_and_alert_is_had_once(
    tmp_path, postgres, minio
):
    with Redis(tmp_path) as redis, Webhook() as webhook:
        shared = {"database_url": postgres.new_database(), "broker_url": redis.url}
        shared |= {"storage_url": "s3://audits/shared", "lease_seconds": 15, "embedded": False}
        first, second = (with_keys(Stack(tmp_path / name, **shared), minio) for name in "ab")
        with first, second, balancer(first, second) as url:
            first.token()
            shaderaudit("slack", "set", "--project=game", env=first.env, input=webhook.url)
            second.add_worker(SHADERAUDIT_URL=url)
            flaky = FLAKY | {"command": f"{FLAKY['command']} -DN={{1,2,3,4}}"}
            job = first.submit(spec(*many(BUILDS)["builds"], flaky, extra_runs=0), SOURCES)
            until(lambda: first.status(job)["counts"], "the first results")
            first.api.kill()
            assert second.status(job)["state"] == "running"

            report = second.wait(job)
            assert [build["number"] for build in report["builds"]] == list(range(1, BUILDS + 5))
            assert report["counts"].keys() == {"reproducible", "nondeterministic"}
            assert sum(report["counts"].values()) == BUILDS + 4
            assert report["run_count"] == sum(len(build["runs"]) for build in report["builds"])

            metrics = partial(second.client().get, "/metrics")
            until(lambda: 'messages{state="sent"} 1' in metrics().text, "the alert")
            assert 'messages{state="pending"} 0' in metrics().text
            assert len(webhook.posts) == 1
            assert_has(second, outputs_of(next(b for b in report["builds"] if b["comparison"])))
            # This needs the sources, which only the first server was ever sent.
            assert second.client().post(f"/api/v1/jobs/{job}/rerun").status_code == 202
    assert not list(tmp_path.glob("*/home/blobs/1"))


def test_a_store_moves_to_a_bucket_and_back(tmp_path, minio):
    def move(*words):
        return shaderaudit("storage", "move", *words, env=stack.env)

    def restart(bucket):
        for env in (stack.env, stack.api.options["env"]):
            env["SHADERAUDIT_STORAGE_URL"] = bucket
        stack.start()

    pair = {"a": b"one", "b": bytes(11 << 20)}
    digests = [hashlib.sha256(content).hexdigest() for content in pair.values()]
    with with_keys(Stack(tmp_path, embedded=False), minio) as stack:
        stack.client().post("/api/v1/comparisons", files=pair).raise_for_status()
        assert "stop it first" in move("s3://audits/moved").stderr
        stack.api.stop()
        assert "cannot use s3://absent" in move("s3://absent").stderr
        assert "has 2 files" in move("s3://audits/moved").stdout
        assert not list(stack.home.glob("blobs/1/*/*"))
        restart("s3://audits/moved")
        assert_has(stack, digests)
        assert stack.client().get(f"/api/v1/artifacts/{'0' * 64}").status_code == 404

        minio.kill()
        assert stack.client("").get("/readyz").status_code == 503
        assert stack.post_job(spec(TONEMAP), SOURCES).status_code == 503
        minio.start()

        stack.api.stop()
        assert "has 2 files" in move("disk").stdout
        restart("")
        assert_has(stack, digests)


def test_a_second_serve_leaves_the_worker_of_the_first_alone(tmp_path):
    with Stack(tmp_path / "first") as first:
        assert f"SHADERAUDIT_HOME={first.home} shaderaudit token" in first.api.log.read_text()
        same_home = shaderaudit("serve", "--port", "0", env=first.env)
        assert (same_home.returncode, "--no-worker" in same_home.stderr) == (2, True)

        shared = {"database_url": f"sqlite:///{first.home}/shaderaudit.sqlite"}
        with Stack(tmp_path / "second", **shared):
            until(lambda: "shaderaudit_workers 2" in first.client().get("/metrics").text, "both")
