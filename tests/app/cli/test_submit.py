import json
import os
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import pytest

from tests.support.projects import BLEND, TEXTURE_ARRAY, TONEMAP, write
from tests.support.servers import Stack, until
from tests.support.tools import SHADERAUDIT, dxc_library, shaderaudit, tool

COMPILE = ("--", "clang", "-c", "-emit-llvm", "blend.c")


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    dxc_library()
    tool("clang")
    with Stack(tmp_path_factory.mktemp("service")) as running:
        yield running


def access(stack, project):
    return {"SHADERAUDIT_URL": stack.url, "SHADERAUDIT_TOKEN": stack.token(project)}


def jobs_of(stack, env):
    return stack.client(env["SHADERAUDIT_TOKEN"]).get("/api/v1/jobs").json()["jobs"]


@contextmanager
def submitting(folder, env, *args):
    """A `submit` in the background, and a function that waits until it has said something."""
    log = folder / "stderr"
    with log.open("w") as stderr:
        command = [SHADERAUDIT, "submit", *args]
        process = subprocess.Popen(
            command, cwd=folder, env=os.environ | env, stdout=subprocess.PIPE, stderr=stderr
        )
    with process:
        try:
            yield process, lambda words: until(lambda: words in log.read_text(), words)
        finally:
            process.kill()


def test_submit_gives_the_verdicts_that_check_gives_with_the_ci_run_and_the_files(stack, tmp_path):
    manifest = """
        runs = 6
        extra_runs = 0
        diagnosis_seconds = 0
        builds = [
            { command = "/opt/sdk/dxc -T ps_6_6 fx/texture_array.hlsl -Zi -Qembed_debug" },
            { command = "dxc -T ps_6_0 fx/tonemap.hlsl -I build -MD -MF t.d" },
            { command = "clang -c -emit-llvm blend.c" },
            { command = "clang -c broken.c" },
        ]
    """
    files = {"shaderaudit.toml": manifest, "blend.c": BLEND, "broken.c": "int x = oops;"}
    files |= {"fx/texture_array.hlsl": TEXTURE_ARRAY, "fx/tonemap.hlsl": "#include <made.h>"}
    write(tmp_path, files | {"build/made.h": TONEMAP, ".gitignore": "build/"})
    ci = {"GITLAB_CI": "true", "CI_COMMIT_REF_NAME": "main", "CI_JOB_URL": "https://ci.test/8"}
    env = access(stack, "verdicts") | ci
    options = ["--report", "r.json", "--save", "found", "--commit", "4f2a9c1"]

    done = shaderaudit("submit", *options, cwd=tmp_path, env=env)

    assert done.returncode == 2, done.stderr
    assert "Uploading 5 files (" in done.stderr
    assert "undeclared identifier 'oops'" in done.stdout
    report = json.loads((tmp_path / "r.json").read_text())
    assert report == stack.wait(report["id"], env["SHADERAUDIT_TOKEN"])
    assert [report[key] for key in ("branch", "commit", "ci_url")] == [
        "main",
        "4f2a9c1",
        "https://ci.test/8",
    ]
    verdicts = [build["verdict"] for build in report["builds"]]
    assert verdicts == ["nondeterministic", "reproducible", "reproducible", "failed"]
    a, b = sorted(tmp_path.glob("found/1-*/*.dxil"))
    assert a.read_bytes() != b.read_bytes()

    local = shaderaudit("check", "--format", "json", "--toolchain", "dxc", cwd=tmp_path)
    keys = ("name", "verdict", "commands")
    for here, there in zip(json.loads(local.stdout)["builds"], report["builds"], strict=True):
        assert [here[key] for key in keys] == [there[key] for key in keys]


def test_submit_waits_for_the_diagnosis(stack, tmp_path):
    tool("faketime")
    write(tmp_path, {"blend.c": "const char *built = __TIME__;"})
    options = ["--vary", "time", "--format", "json"]
    done = shaderaudit("submit", *options, *COMPILE, cwd=tmp_path, env=access(stack, "causes"))
    assert done.returncode == 1, done.stderr
    assert json.loads(done.stdout)["builds"][0]["diagnosis"]["factors"] == ["time"]


@pytest.mark.parametrize(
    ("env", "program", "message"),
    [
        ({}, "./fxc", "clang"),
        ({"SHADERAUDIT_TOKEN": "wrong"}, "dxc", "401"),
        ({"SHADERAUDIT_TOKEN": ""}, "dxc", "set SHADERAUDIT_TOKEN"),
        ({"SHADERAUDIT_URL": ""}, "dxc", "set SHADERAUDIT_URL"),
    ],
)
def test_a_refusal_is_passed_on_and_makes_no_job(stack, tmp_path, env, program, message):
    good = access(stack, "refusals")
    until(lambda: stack.client().get("/api/v1/workers").json()["workers"], "the worker")
    done = shaderaudit("submit", "--", program, "a.hlsl", cwd=tmp_path, env=good | env)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
    assert jobs_of(stack, good) == []


def test_an_answer_lost_on_the_way_makes_no_second_job(stack, tmp_path):
    answers = []

    class LossyProxy(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            url, is_job = stack.url + self.path, self.path.endswith("/jobs")
            answer = httpx.request(self.command, url, content=body, headers=dict(self.headers))
            answers.extend([answer] * is_job)
            if len(answers) > 1 or not is_job:
                self.send_response(answer.status_code)
                self.end_headers()
                self.wfile.write(answer.content)

        def do_GET(self):
            self.do_POST()

    write(tmp_path, {"blend.c": BLEND})
    with HTTPServer(("127.0.0.1", 0), LossyProxy) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        env = access(stack, "lossy") | {"SHADERAUDIT_URL": f"http://127.0.0.1:{proxy.server_port}"}
        done = shaderaudit("submit", "--no-wait", *COMPILE, cwd=tmp_path, env=env)
        proxy.shutdown()

    [job] = jobs_of(stack, env)
    assert (done.returncode, done.stdout) == (0, job["url"] + "\n")
    assert [answer.status_code for answer in answers] == [202, 202]


def test_with_no_worker_it_says_why_times_out_cancels_and_outlasts_a_restart(tmp_path):
    project = write(tmp_path / "project", {"blend.c": BLEND})
    with Stack(tmp_path, embedded=False) as stack:
        env = access(stack, "patient")
        done = shaderaudit("submit", "--wait-timeout", "1", *COMPILE, cwd=project, env=env)
        [job] = jobs_of(stack, env)
        assert done.returncode == 2
        assert f"({job['waiting_for']}). The job goes on at {job['url']}" in done.stderr

        with submitting(project, env, *COMPILE) as (process, said):
            said(f"Waiting: {job['waiting_for']}")
            process.send_signal(signal.SIGINT)
            assert process.wait(30) == 2
        assert jobs_of(stack, env)[0]["state"] == "cancelled"

        with submitting(project, env, *COMPILE) as (process, said):
            said("Waiting: ")
            stack.api.kill()
            said("trying again")
            stack.start()
            stack.add_worker()
            assert process.wait(120) == 0
            assert b"identical in 2 runs" in process.stdout.read()
        assert len(jobs_of(stack, env)) == 3


def test_submit_imports_neither_the_server_nor_what_only_linux_has():
    script = """if True:
        import sys
        for name in ("fcntl", "resource", "pwd", "grp", "termios", "sqlalchemy", "fastapi",
                     "celery", "workers.executors"):
            sys.modules[name] = None
        import app.cli.commands.submit, app.cli.commands.check
    """
    subprocess.run([sys.executable, "-P", "-c", script], check=True)
