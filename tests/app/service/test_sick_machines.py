"""Trouble with a worker's or the server's machine is told as such, and never as a verdict."""

import os
import shutil
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support.jobs import SOURCES, TONEMAP, add_script, many, spec
from tests.support.projects import write
from tests.support.servers import Stack, until
from tests.support.tools import SHADERAUDIT, shaderaudit, tool


def on_small_disk(folder, megabytes):
    """The words that run a command with a disk of its own at `folder`."""
    folder.mkdir(exist_ok=True)
    disk = ["--size", str(megabytes << 20), "--perms", "1777", "--tmpfs", folder]
    return [tool("bwrap"), "--die-with-parent", "--dev-bind", "/", "/", *disk]


def seen_by(server, path):
    """The path by which we reach a file on such a disk."""
    pid = server.process.pid
    (child,) = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return Path(f"/proc/{child}/root{path}")


def fill(path, leaving):
    with suppress(OSError):
        path.write_bytes(bytes(shutil.disk_usage(path.parent).free - leaving))


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    """A service whose one worker has a /tmp of 100 MiB, which tests reach as `stack.tmp`.

    Its sandbox fails while the file `stack.broken` exists.
    """
    folder = tmp_path_factory.mktemp("sick")
    with Stack(folder, embedded=False, lease_seconds=12) as stack:
        add_script(stack.env, folder / "slowcat", 'cat ./*.h > "$2"; sleep 1')
        add_script(stack.env, folder / "large", 'truncate --size=110M "$2"')
        tmp = folder / "tmp"
        stack.broken = folder / "broken"
        refusal = f"[ -e {stack.broken} ] && echo no namespaces >&2 && exit 1"
        wrapper = f'{refusal}\nexec {tool("bwrap")} "$@"'
        (write(folder, {"bin/bwrap": f"#!/bin/sh\n{wrapper}\n"}) / "bin/bwrap").chmod(0o755)
        env = {"TMPDIR": str(tmp), "PATH": f"{folder}/bin:{os.environ['PATH']}"}
        worker = stack.add_worker(1, on_small_disk(tmp, 100), **env)
        stack.tmp = seen_by(worker, tmp)
        yield stack


def runs_a(program, server):
    """Tells whether a process of that name is among the server's descendants."""
    pids = [server.process.pid]
    for pid in pids:
        with suppress(OSError):
            if Path(f"/proc/{pid}/comm").read_text().strip() == program:
                return True
            for task in Path(f"/proc/{pid}/task").glob("*/children"):
                pids += task.read_text().split()
    return False


def verdicts(stack, job):
    return stack.wait(job)["counts"]


def test_sources_that_a_cleaner_removed_between_jobs_are_fetched_again(stack):
    assert verdicts(stack, stack.submit(spec(TONEMAP), SOURCES)) == {"reproducible": 1}
    (cached,) = stack.tmp.glob("*/*/tonemap.hlsl")
    cached.unlink()
    assert verdicts(stack, stack.submit(spec(TONEMAP), SOURCES)) == {"reproducible": 1}


@pytest.mark.parametrize(
    ("pattern", "told"),
    [("*/*/a.h", "removed in its copy of the sources"), ("*", "removed from its scratch folder")],
    ids=["a source", "everything"],
)
def test_what_a_cleaner_removes_between_two_runs_is_no_difference(stack, pattern, told):
    job = stack.submit(spec({"command": "slowcat -o out"}), {"a.h": "a", "b.h": "b"})
    until(lambda: runs_a("sleep", stack.workers[0]), "a run")
    for path in stack.tmp.glob(pattern):
        shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink()
    assert verdicts(stack, job) == {"reproducible": 1}
    assert told in stack.workers[0].log.read_text()


def test_a_worker_with_a_full_disk_stands_aside_says_why_and_comes_back(stack):
    fill(stack.tmp / "ballast", leaving=8 << 10)
    job = stack.submit(many(3), SOURCES)
    until(lambda: "MiB are free" in str(stack.status(job)["waiting_for"]), "the job to say why")
    (worker,) = stack.client().get("/api/v1/workers").json()["workers"]
    assert (worker["live"], "MiB are free" in worker["trouble"]) == (False, True)
    assert stack.status(job)["counts"] == {}

    (stack.tmp / "ballast").unlink()
    assert verdicts(stack, job) == {"reproducible": 3}


def test_so_does_one_whose_sandbox_has_stopped_working(stack):
    stack.broken.touch()
    job = stack.submit(spec(TONEMAP), SOURCES)
    until(lambda: "no namespaces" in str(stack.status(job)["waiting_for"]), "the job to say why")
    stack.broken.unlink()
    assert verdicts(stack, job) == {"reproducible": 1}


def test_outputs_that_do_not_fit_on_one_worker_are_built_by_another(stack):
    healthy = stack.add_worker(1)
    until(lambda: "shaderaudit_workers 2" in stack.client().get("/metrics").text, "both workers")
    job = stack.submit(spec({"command": "large -o {a,b}"}), SOURCES)
    assert verdicts(stack, job) == {"reproducible": 2}
    assert "No space left" in stack.workers[0].log.read_text()
    healthy.stop()


def test_a_server_with_a_full_disk_is_not_ready_and_its_jobs_say_why(tmp_path):
    stack = Stack(tmp_path, embedded=False)
    blobs = stack.home / "blobs"
    stack.api.command = [*on_small_disk(blobs, 12), *stack.api.command]
    with stack:
        job, ballast = stack.submit(spec(TONEMAP), SOURCES), seen_by(stack.api, blobs) / "ballast"
        fill(ballast, leaving=0)
        answer = stack.client("").get("/readyz")
        assert (answer.status_code, answer.json()["error"]["code"]) == (503, "disk_full")
        assert stack.status(job)["waiting_for"] == "The server's disk is full."
        ballast.unlink()
        assert stack.client("").get("/readyz").status_code == 200


@pytest.mark.slow
def test_the_next_check_removes_what_a_killed_one_left_and_spares_a_live_one(tmp_path):
    tmp, project = tmp_path / "tmp", write(tmp_path / "project", SOURCES)
    tmp.mkdir()
    env = {"TMPDIR": str(tmp), "SHADERAUDIT_HOME": str(tmp_path)}
    add_script(env, tmp_path / "nap", "sleep 200")
    endless = [SHADERAUDIT, "check", "--", "nap", "blend.c", "-o", "out"]
    with subprocess.Popen(endless, cwd=project, env=os.environ | env) as first:
        try:
            (copy,) = until(lambda: list(tmp.rglob("blend.c")), "the copy of the sources")
            shaderaudit("check", "--dry-run", *endless[2:], cwd=project, env=env, check=True)
            assert copy.exists()
        finally:
            first.send_signal(signal.SIGKILL)
    shaderaudit("check", "--dry-run", *endless[2:], cwd=project, env=env, check=True)
    assert list(tmp.iterdir()) == []
