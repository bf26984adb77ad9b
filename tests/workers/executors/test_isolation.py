"""What every backend must hold to. The builds aim only at files and listeners made here."""

import hashlib
import os
import socket
import subprocess
import sys
import threading
import time
import uuid
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support.audits import (
    audit_all,
    audit_one,
    command,
    make_context,
    script,
    with_backends,
    with_every_backend,
)
from tests.support.tools import ROOT
from workers.audit.context import read_recipe
from workers.audit.runner import Runner
from workers.executors.executor import Limits, RunRequest
from workers.executors.spool import FileSpool
from workers.model.conditions import Conditions
from workers.model.request import Build
from workers.model.results import RunStatus, Verdict
from workers.stop import StoppedError

pytestmark = pytest.mark.slow

SMALL = Limits(memory=64 << 20, processes=20, output=1 << 20, log=1000)


def run_together(context, *builds, seconds=60):
    """One run of each, in one sandbox: the attempts, and what each wrote."""
    orders = [RunRequest(read_recipe(build, context), Conditions()) for build in builds]
    with FileSpool() as spool:
        attempts = [attempt for _, attempt in Runner(context, spool, seconds).run_all(orders)]
        return attempts, [a.files["object"].read().decode() if a.files else None for a in attempts]


def sleeper():
    """A name that no other process has, and a command that sleeps under it."""
    name = f"sleeper-{uuid.uuid4()}"
    return name, f"(exec -a {name[:4]}''{name[4:]} sleep 200)"


def is_running(name):
    for entry in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if (entry / "cmdline").read_bytes().startswith(name.encode()):
                return True
    return False


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@with_backends()
def test_a_shader_cannot_include_a_file_of_the_host(tmp_path, backend):
    secret = tmp_path / "secret.hlsl"
    secret.write_text("float4 main() : SV_Target { return 1; }")
    context = make_context(tmp_path, {"a.hlsl": f'#include "{secret}"\n'}, backend)
    result = audit_one(context, command("dxc -T ps_6_0 a.hlsl"))
    assert result.verdict is Verdict.FAILED
    assert "file not found" in result.message


@with_backends()
def test_a_build_sees_nothing_of_the_worker(tmp_path, backend, monkeypatch):
    monkeypatch.setenv("SHADERAUDIT_WORKER_TOKEN", "made-up-secret")
    context = make_context(tmp_path, backend=backend)
    _, (environment, files, status) = run_together(
        context,
        script("env; cat /proc/*/environ; true"),
        script(f"ls -d {tmp_path} {Path(__file__)} {ROOT / 'README.md'} /etc/fstab; true"),
        script("id -u; uname -n; grep -E 'CapEff|CapPrm|NoNewPrivs' /proc/self/status"),
    )
    assert "PATH=" in environment
    assert "made-up-secret" not in environment
    assert files == ""
    nothing = "0" * 16
    assert status.split() == (
        f"65534 sandbox CapPrm: {nothing} CapEff: {nothing} NoNewPrivs: 1".split()
    )


@with_backends()
def test_a_build_cannot_write_outside_its_folders(tmp_path, backend):
    tmp_path.chmod(0o777)
    context = make_context(tmp_path, {"a.txt": "pristine"}, backend)
    targets = [f"{tmp_path}/escaped", "/escaped", "/dev/escaped", "/opt/shaderaudit/sources/a.txt"]
    attempts, _ = run_together(context, *(script(f"echo x > {target}") for target in targets))
    assert [attempt.run.status for attempt in attempts] == [RunStatus.FAILED] * len(targets)
    assert not (tmp_path / "escaped").exists()
    assert (context.sources / "a.txt").read_text() == "pristine"


@with_backends()
def test_a_build_cannot_reach_a_listener_on_the_hosts_loopback(tmp_path, backend):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        connect = f"echo hello > /dev/tcp/127.0.0.1/{listener.getsockname()[1]}"
        result = audit_one(make_context(tmp_path, backend=backend), script(connect))
        assert result.verdict is Verdict.FAILED
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
        subprocess.run(["bash", "-c", connect], check=True)


@with_backends()
def test_a_build_can_neither_end_the_agent_nor_speak_for_it(tmp_path, backend):
    context = make_context(tmp_path, backend=backend)
    meddle = "kill -INT $PPID; kill -STOP $PPID; kill -KILL $PPID; echo x > /proc/$PPID/fd/1"
    _, outputs = run_together(context, script(f"{meddle} || echo refused"), script("echo next"))
    assert outputs == ["refused\n", "next\n"]


@with_every_backend
def test_each_build_starts_from_pristine_sources(tmp_path, backend):
    files = {"a.txt": "a", "b.txt": "b", "deep/er/c.txt": "c", "deep/d.txt": "d", "e/f.txt": "f"}
    context = make_context(tmp_path, files, backend)
    look = script(
        "find . $TMPDIR/left -name out -o -name . -o -printf '%p %m %T@\\n' | sort; "
        "cat *.txt deep/*.txt deep/er/*"
    )
    vandals = [
        "echo x >> a.txt; rm -f b.txt; touch new deep/new; echo x > $TMPDIR/left; true",
        "mv deep moved; ln -s moved deep; rm -rf e; echo x > e; true",
        "mkdir -p x/y $TMPDIR/left/y; chmod 0 a.txt deep/er x/y x $TMPDIR/left; true",
        "touch deep/er/c.txt; echo x > deep/er/c.txt; chmod 700 .; true",
    ]
    builds = [look, *(build for vandal in vandals for build in (script(vandal), look))]
    attempts, outputs = run_together(context, *builds)
    assert all(attempt.run.status is RunStatus.OK for attempt in attempts)
    assert "./deep/er/c.txt 644 946684800.0" in outputs[0]
    assert outputs[0].endswith("abdc")
    assert set(outputs[::2]) == {outputs[0]}


@with_every_backend
def test_outputs_go_beside_the_sources_and_old_ones_do_not_count(tmp_path, backend):
    context = make_context(tmp_path, {"sub/old.bin": "old", "sub/in.txt": "in"}, backend)
    lazy = Build(name="lazy", steps=(("sh", "true", "-o", "sub/old.bin"),))
    attempts, outputs = run_together(
        context,
        script("cat sub/in.txt", "sub/old.bin"),
        script("cat in.txt", "../new/folder/out", directory="sub"),
        lazy,
        script("cat sub/old.bin"),
    )
    assert outputs == ["in", "in", None, "old"]
    assert attempts[2].run.status is RunStatus.FAILED
    assert sorted(path.name for path in context.sources.rglob("*")) == ["in.txt", "old.bin", "sub"]


@with_every_backend
def test_a_background_process_does_not_outlive_its_build(tmp_path, backend):
    name, sleep = sleeper()
    context = make_context(tmp_path, backend=backend)
    find = f"cat /proc/[0-9]*/cmdline | grep -ac '[s]{name[1:]}'"
    start = script(f"set -m; {sleep} & until {find} > /dev/null; do sleep 0.05; done")
    _, outputs = run_together(context, start, script(f"{find}; true"))
    assert outputs == ["", "0\n"]


@with_every_backend
def test_a_build_that_hits_a_limit_is_stopped_and_affects_only_itself(tmp_path, backend):
    name, sleep = sleeper()
    context = make_context(tmp_path, backend=backend, limits=SMALL)
    greedy = {
        "more than 64 MiB of memory": f"{{ head -c 100M /dev/zero; {sleep}; }} | tail -n 1",
        "more than 20 processes": f"for n in $(seq 30); do {sleep} & done; wait",
        "wrote more than 1 MiB": "head -c 3M /dev/zero",
    }
    attempts, outputs = run_together(context, *map(script, greedy.values()), script("echo fine"))
    (hung,), _ = run_together(context, script(sleep), seconds=0.2)
    for attempt, reason in zip([hung, *attempts], ["more than 0.2 s", *greedy], strict=False):
        assert attempt.run.status is RunStatus.STOPPED
        assert reason in attempt.reason
    assert outputs[-1] == "fine\n"
    assert not is_running(name)


@with_backends()
def test_scratch_space_is_limited(tmp_path, backend):
    context = make_context(tmp_path, backend=backend, limits=SMALL)
    fill = "for n in 1 2 3 4; do head -c 900K /dev/zero > {}/$n || exit; done"
    attempts, _ = run_together(context, script(fill.format("/tmp")), script(fill.format(".")))
    assert ["wrote more than" in attempt.reason for attempt in attempts] == [True, True]


def test_a_long_log_keeps_its_start_and_its_end(tmp_path):
    context = make_context(tmp_path, limits=SMALL)
    (attempt,), _ = run_together(context, script("seq 100000 >&2"))
    assert attempt.run.log.startswith("1\n2\n")
    assert attempt.run.log.endswith("\n100000\n")
    assert "bytes left out" in attempt.run.log
    assert len(attempt.run.log) < 1100


@with_every_backend
def test_every_plain_run_sees_the_same_surroundings_but_another_address_layout(tmp_path, backend):
    context = make_context(tmp_path, {"a.txt": "a"}, backend, parallel=2)
    look = "pwd -P; env; id -u; uname -n; umask; stat -c %Y a.txt"
    same, layout, allocator = audit_all(
        context,
        [script(look), script("grep stack /proc/self/maps"), script("echo $GLIBC_TUNABLES")],
        runs=3,
    )
    assert same.runs[0].digest == same.runs[2].digest
    assert len(layout.variants) == 3
    plain = hashlib.sha256(b"\n").hexdigest()
    assert [run.outputs[0].digest == plain for run in allocator.runs] == [True, False, True]


@with_backends()
def test_two_runs_of_a_build_never_share_a_sandbox(tmp_path, backend):
    context = make_context(tmp_path, backend=backend)
    started = "cut -d' ' -f22 /proc/1/stat; readlink /proc/self/ns/pid"
    first, second = audit_all(context, [script(started), script(started + " ")], runs=3)
    assert len(first.variants) == 3
    assert first.variants == second.variants


@with_every_backend
def test_stopping_ends_the_builds(tmp_path, backend):
    name, sleep = sleeper()
    context = make_context(tmp_path, backend=backend)
    threading.Thread(
        target=lambda: (eventually(lambda: is_running(name)), context.stop.set())
    ).start()
    with pytest.raises(StoppedError):
        audit_all(context, [script(sleep)] * 3)
    assert not is_running(name)


@with_every_backend
def test_nothing_is_left_when_the_worker_is_killed(tmp_path, backend):
    name, sleep = sleeper()
    (temporary := tmp_path / "tmp").mkdir()
    worker = f"""
import pathlib, {backend.__module__} as module
from tests.support.audits import *
context = make_context(pathlib.Path({str(tmp_path)!r}), backend=module.{backend.__name__})
audit_one(context, script({f"touch left $TMPDIR/left; {sleep}"!r}))
"""
    environment = {**os.environ, "TMPDIR": str(temporary), "PYTHONPATH": str(ROOT)}
    with subprocess.Popen([sys.executable, "-P", "-c", worker], env=environment) as process:
        try:
            eventually(lambda: is_running(name) or process.poll() is not None)
            assert process.poll() is None
        finally:
            process.kill()
    eventually(lambda: not is_running(name) and not any(temporary.iterdir()))
