"""docker-compose.yml, run for real: `make test-compose`."""

import hashlib
import json
import os
import subprocess

import pytest

from tests.deployment.compose_rig import SECRETS, Compose, dxc_release, make_base_images
from tests.support.containers import output_of, own_podman
from tests.support.servers import until
from tests.support.tools import EXAMPLES, ROOT, SHADERAUDIT

pytestmark = [pytest.mark.compose, pytest.mark.timeout(1800)]

SERVICES = ("api", "worker", "postgres", "redis")
URL = "http://127.0.0.1:8000"


@pytest.fixture(scope="module")
def compose():
    assert os.geteuid() == 0, "a network namespace and debootstrap need root"
    with own_podman("overlay") as folder, dxc_release(folder) as dxc:
        make_base_images(folder)
        with Compose(folder, **dxc) as compose:
            compose.build()
            compose.up()
            yield compose


@pytest.fixture(scope="module")
def token(compose):
    return compose("exec", "api", "shaderaudit", "token", "create", "--project", "game").strip()


@pytest.fixture(scope="module")
def report(compose, token):
    """Of examples/."""
    return submit(compose, token)


def submit(compose, token, *args):
    """Through the published port."""
    done = subprocess.run(
        [*compose.inside, SHADERAUDIT, "submit", "--format=json", "--wait-timeout=400", *args],
        env=os.environ | {"SHADERAUDIT_URL": URL, "SHADERAUDIT_TOKEN": token},
        cwd=EXAMPLES,
        capture_output=True,
        text=True,
    )
    assert done.returncode in (0, 1), done.stdout + done.stderr
    return json.loads(done.stdout)


def python_in(compose, service, code):
    return compose("exec", service, "python3", "-c", code).strip()


def get(compose, token, path):
    headers = {"Authorization": f"Bearer {token}"}
    code = f"import httpx; print(httpx.get({URL + path!r}, headers={headers}).content.hex())"
    return bytes.fromhex(python_in(compose, "api", code))


def test_a_job_goes_in_and_a_finding_comes_out(report):
    builds = {build["name"]: build for build in report["builds"]}

    assert {name: build["verdict"] for name, build in builds.items()} == {
        "tonemap.hlsl": "reproducible",
        "texture_array.hlsl": "nondeterministic",
        "blend.c": "reproducible",
    }
    comparison = builds["texture_array.hlsl"]["comparison"]
    parts = {part["name"]: part["status"] for part in comparison["parts"]}
    assert (parts["ILDB"], parts["DXIL"]) == ("different", "identical")
    assert comparison["impact"] == "debug"
    assert {run["sandbox"] for build in builds.values() for run in build["runs"]} == {"bubblewrap"}


def test_two_workers_share_a_job(compose, token):
    compose.up("--scale", "worker=2")
    until(lambda: compose("logs", "worker").count("worker ready") == 2, "the second worker")
    numbers = "{" + ",".join(map(str, range(6))) + "}"
    command = ["clang", "-c", "-emit-llvm", f"-DA={numbers}", f"-DB={numbers}", "blend.c"]

    builds = submit(compose, token, "--", *command)["builds"]

    assert [build["verdict"] for build in builds] == ["reproducible"] * 36
    hosts = {worker["Config"]["Hostname"] for worker in compose.inspect("worker")}
    assert len(hosts) == 2
    assert {run["host"] for build in builds for run in build["runs"]} == hosts


def test_jobs_and_artifacts_outlive_the_containers(compose, token, report):
    [varied] = [build for build in report["builds"] if build["verdict"] == "nondeterministic"]
    digest = varied["runs"][0]["outputs"][0]["digest"]

    compose("down")
    compose.up()

    kept = json.loads(get(compose, token, f"/api/v1/jobs/{report['id']}/report"))
    assert [build["runs"] for build in kept["builds"]] == [b["runs"] for b in report["builds"]]
    assert hashlib.sha256(get(compose, token, f"/api/v1/artifacts/{digest}")).hexdigest() == digest


def test_a_worker_has_no_way_to_the_database(compose):
    [postgres] = compose.inspect("postgres")
    [network] = postgres["NetworkSettings"]["Networks"].values()
    knock = f"""import socket
with socket.socket() as s: s.settimeout(3); print(s.connect_ex(({network["IPAddress"]!r}, 5432)))"""

    assert python_in(compose, "api", knock) == "0"
    assert python_in(compose, "worker", knock) != "0"
    assert compose.settings["POSTGRES_PASSWORD"] in json.dumps(compose.inspect("api"))
    assert compose.settings["POSTGRES_PASSWORD"] not in json.dumps(compose.inspect("worker"))


def test_only_the_api_is_published(compose):
    def published(service):
        return any(compose.inspect(service)[0]["HostConfig"]["PortBindings"].values())

    assert list(filter(published, SERVICES)) == ["api"]


@pytest.mark.parametrize("service", SERVICES)
def test_each_service_is_healthy_and_not_root(compose, service):
    [container] = compose.inspect(service)

    assert container["State"]["Health"]["Status"] == "healthy"
    assert output_of("stat", "--format=%u", f"/proc/{container['State']['Pid']}").strip() != "0"


def test_redis_wants_its_password_and_evicts_nothing(compose):
    assert "noeviction" in compose(
        "exec", "redis", "redis-cli", "config", "get", "maxmemory-policy"
    )
    assert "NOAUTH" in compose("exec", "redis", "env", "-u", "REDISCLI_AUTH", "redis-cli", "ping")


@pytest.mark.parametrize("secret", SECRETS)
def test_it_does_not_start_without_each_secret(compose, secret):
    others = {name: "given" for name in SECRETS if name != secret}

    done = subprocess.run(
        [*compose.command(ROOT / ".env.example"), "config"],
        env=os.environ | others,
        capture_output=True,
        text=True,
    )

    assert done.returncode != 0
    assert secret in done.stderr
