"""What only a container engine does. The isolation tests hold Podman to all the rest."""

import hashlib
import json
import os
import signal
import subprocess
import threading
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support.containers import containers, import_image, own_podman, podman
from tests.support.recipes import plain_recipe
from tests.support.servers import until
from tests.support.tools import SHADERAUDIT, lacking, shaderaudit, tool
from workers.executors.executor import Limits, RunRequest, SandboxError
from workers.executors.linux.layout import SandboxLayout
from workers.executors.oci import Podman
from workers.model.conditions import Conditions
from workers.toolchains.registry import from_path, load_toolchains

pytestmark = pytest.mark.slow

IMAGE = "localhost/compiler"
COMPILER = """#!/bin/bash
[ "$1" = hang ] && while :; do read -rt 1 </dev/ptmx; done
echo "$(</edition)" /src/* /tmp/* > "$3"
"""


@pytest.fixture(scope="module", autouse=True)
def _store():
    with own_podman():
        try:
            Podman().check()
        except SandboxError as error:
            lacking(f"a working Podman ({error})")
        yield


@pytest.fixture
def env(tmp_path):
    return {"SHADERAUDIT_SANDBOX": "podman", "SHADERAUDIT_HOME": str(tmp_path / "home")}


@pytest.fixture
def project(tmp_path, env):
    """A project, and the toolchain `cc`, which exists only in an image."""
    (tmp_path / "cc").write_text(COMPILER)
    (tmp_path / "cc").chmod(0o755)
    (tmp_path / "edition").write_text("from the image")
    files = {path: path for path in from_path("bash", tool("bash")).files()}
    files |= {"/bin/bash": tool("bash"), "/opt/cc": tmp_path / "cc"}
    files |= dict.fromkeys(["/edition", "/src/stale", "/tmp/stale"], tmp_path / "edition")
    import_image(IMAGE, files)
    added = shaderaudit("toolchain", "add", "cc", "/opt/cc", "--image", IMAGE, env=env)
    assert added.returncode == 0, added.stderr
    (folder := tmp_path / "project").mkdir()
    (folder / "a.c").touch()
    return folder


def check(project, env, *args):
    done = shaderaudit("check", "--format=json", *args, cwd=project, env=env)
    assert done.stdout, done.stderr
    [build] = json.loads(done.stdout)["builds"]
    return build


def test_a_toolchain_runs_in_the_image_that_it_names(project, env):
    build = check(project, env, "--", "cc", "a.c", "-o", "out")

    assert build["verdict"] == "reproducible", build
    assert {run["sandbox"] for run in build["runs"]} == {"podman"}
    wrote = b"from the image /src/a.c /tmp/*\n"
    assert build["runs"][0]["outputs"][0]["digest"] == hashlib.sha256(wrote).hexdigest()
    assert containers() == []


def test_an_image_is_run_by_the_id_that_was_digested_and_not_by_its_tag(project, env, monkeypatch):
    monkeypatch.setenv("SHADERAUDIT_HOME", str(env["SHADERAUDIT_HOME"]))
    toolchain = load_toolchains()["cc"]
    surveyed = podman("image", "inspect", "--format={{.Id}}", toolchain.image).strip()

    request = RunRequest(plain_recipe(toolchain, []), Conditions())
    with Podman().open(request, project, Limits(), threading.Event()):
        words = podman("inspect", "--format={{.Config.CreateCommand}}", *containers()).split()
    assert (surveyed in words, toolchain.image in words) == (True, False)


def test_no_container_is_left_after_a_timeout(project, env):
    build = check(project, env, "--timeout=1", "--", "cc", "hang", "-o", "out")

    assert build["verdict"] == "error"
    assert "more than 1 s" in build["message"]
    assert containers() == []


@pytest.mark.parametrize("with_client", [False, True], ids=["alone", "with the engine's client"])
def test_no_container_is_left_after_the_worker_is_killed(project, env, with_client):
    command = [SHADERAUDIT, "check", "--", "cc", "hang", "-o", "out"]
    with subprocess.Popen(command, cwd=project, env=os.environ | env) as worker:
        try:
            until(lambda: "hang" in processes_in_containers(), "the build")
            tasks = Path(f"/proc/{worker.pid}/task").glob("*/children")
            clients = [int(pid) for task in tasks for pid in task.read_text().split()]
            assert clients
        finally:
            worker.kill()
        for client in clients if with_client else []:
            with suppress(ProcessLookupError):
                os.kill(client, signal.SIGKILL)

    until(lambda: containers() == [], "the containers to go", 60)


def processes_in_containers():
    tops = (["podman", "top", each, "args"] for each in containers())
    return "".join(subprocess.run(top, capture_output=True, text=True).stdout for top in tops)


def test_a_path_may_hold_what_the_engine_reads_as_syntax(tmp_path):
    (sources := tmp_path / 'a,b: "é",rw').mkdir()

    with Podman().start_agent(SandboxLayout(sources)):
        mounts = json.loads(podman("inspect", "--format={{json .Mounts}}", *containers()))
    assert {"Source": str(sources), "RW": False} in [
        {key: mount[key] for key in ("Source", "RW")} for mount in mounts
    ]


def test_an_image_that_is_gone_is_named_and_not_pulled(tmp_path):
    with (
        pytest.raises(SandboxError, match=r"localhost/gone.*not known"),
        Podman().start_agent(SandboxLayout(tmp_path, image="localhost/gone")),
    ):
        pass
