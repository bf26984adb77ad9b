"""The operator's commands, and the service under many builds, problems and branches.

All figures are processor time, on SQLite.
"""

import hashlib
import json
import os
import random
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from unittest import mock
from uuid import uuid4

import httpx

from app.model.report import Report
from app.reports.forms import Format
from app.reports.forms.json import render
from app.service import tokens
from app.service.context import open_service
from app.service.store.tables import JobRow, TokenKind
from benchmarks.figure import Figure
from benchmarks.usage import usage_of
from tests.support.projects import write
from tests.support.reports import differing, report_of, reproducible
from tests.support.servers import Stack, tar_of
from tests.support.tools import SHADERAUDIT
from workers.settings import Settings

FILES, FILE_BYTES = 5000, 60_000


def seconds_of(*command: str | Path, folder: Path | None = None) -> float:
    return min(usage_of(*command, folder=folder).seconds for _ in range(3))


def operator_figures(scratch: Path) -> Iterator[Figure]:
    home, source = scratch / "home", random.Random(1)
    service = open_service(Settings(home=home))
    with service.database.writing() as session:
        tokens.create(session, TokenKind.WRITE, "game")
        for _ in range(FILES):
            with service.blobs.stage([source.randbytes(FILE_BYTES)]) as staged:
                service.blobs.keep(session, 1, staged)
    service.database.engine.dispose()
    with mock.patch.dict(os.environ, SHADERAUDIT_HOME=str(home)):
        libraries = seconds_of(sys.executable, "-c", "import sqlalchemy.orm, pydantic")
        for command in ("token list", "key export"):
            ours = seconds_of(SHADERAUDIT, *command.split())
            yield Figure(f"`{command}`", "Importing its libraries", ours, libraries, "s", 2)
        sums = "find home/blobs -type f -exec sha256sum {} +"
        for command, before, peer in [
            ("backup", "true", "tar cf peer.tar home"),
            ("restore", "rm -r home", "tar xf peer.tar"),
        ]:
            ours, theirs = (
                seconds_of("sh", "-c", f"{before} && {line}", SHADERAUDIT, folder=scratch)
                for line in (f'"$0" {command} backup.tar', f"{peer} && {sums}")
            )
            work = f"`{command}` of {FILES:,} files, {FILES * FILE_BYTES // 10**6} MB"
            yield Figure(work, "`tar` and `sha256sum`", ours, theirs, "s", 2)


def job_of(size: int) -> tuple[Report, dict[str, bytes]]:
    """One build in a hundred differs. It also gives the outputs of the others."""
    files = {f"out/{n}.dxil": b"%d" % n * 1000 for n in range(size) if n % 100}
    builds = [differing(f"flaky-{n}") for n in range(size - len(files))]
    for path, content in files.items():
        builds.append(build := reproducible(path).model_copy(deep=True))
        for run in build.runs:
            changes = {"path": path, "digest": hashlib.sha256(content).hexdigest()}
            run.outputs = [output.model_copy(update=changes) for output in run.outputs[:1]]
    return report_of(builds), files


class TimedServer:
    """A new project on the service. It keeps the server's processor time for named requests."""

    def __init__(self, stack: Stack) -> None:
        name = uuid4().hex
        token = stack.token(name)
        self.client, self.home = stack.client(token), f"/projects/{name}"
        self.client.post("/sign-in", data={"token": token})
        self.seconds: dict[str, float] = {}
        # This is the clock that Linux's clock_getcpuclockid gives for a process.
        self._clock = ~stack.api.process.pid << 3 | 2

    def timed(self, name: str, request: Callable[[], httpx.Response]) -> httpx.Response:
        """Of several requests under one name, the quickest counts."""
        before = time.clock_gettime(self._clock)
        response = request().raise_for_status()
        spent = time.clock_gettime(self._clock) - before
        self.seconds[name] = min(spent, self.seconds.get(name, spent))
        return response

    def get(self, name: str, path: str) -> None:
        for _ in range(3):
            self.timed(name, partial(self.client.get, path))

    def publish(self, report: Report, name: str = "", branch: str = "main") -> str:
        document, spec = "".join(render(report)).encode(), json.dumps({"branch": branch}).encode()
        parts = {"spec": spec, "report": document, "files": tar_of({})}
        request = partial(self.client.post, "/api/v1/jobs/published", files=parts)
        return str((self.timed(name, request) if name else request()).json()["id"])


def many_builds(stack: Stack, size: int) -> dict[str, float]:
    """Times each bulk route, and `verify`."""
    server, (report, files) = TimedServer(stack), job_of(size)
    _, job = (server.publish(report, "Publishing") for _ in range(2))
    client, route = server.client, f"/api/v1/jobs/{job}"
    for form in Format:
        server.get(f"The {form} report of", f"{route}/report?format={form}")
    server.get("The Changes page of", f"{server.home}/jobs/{job}/changes")
    with stack.database.writing() as session:  # The service signs no published job.
        row = session.get_one(JobRow, job)
        row.summary = row.summary.model_copy(update={"published": False})
    signed = server.timed("Signing", partial(client.get, f"{route}/attestation")).content
    listing = {f"src/{n}.h": hashlib.sha256(b"%d" % n).hexdigest() for n in range(10 * size)}
    announce = partial(client.post, "/api/v1/trees", json={"files": listing})
    server.timed("Announcing the sources of", announce)
    keys = client.get("/api/v1/keys.pem").content
    release = write(stack.folder / str(size), files | {"a.jsonl": signed, "keys.pem": keys})
    verify = [SHADERAUDIT, "verify", "--attestation", "a.jsonl", "--key", "keys.pem", "out"]
    return server.seconds | {"`verify` of": seconds_of(*verify, folder=release)}


def many_problems(stack: Stack, size: int) -> dict[str, float]:
    """Every build fails, each with a problem of its own."""
    server = TimedServer(stack)
    report = report_of([differing(f"s{n}", problem=f"n1-debug-{n:010x}") for n in range(size)])
    _, job = (server.publish(report, "Publishing") for _ in range(2))
    server.get("The job page of", f"{server.home}/jobs/{job}")
    server.get("The Changes page of", f"{server.home}/jobs/{job}/changes")
    server.get("The HTML report of", f"/api/v1/jobs/{job}/report?format=html")
    return server.seconds


def many_branches(stack: Stack, size: int) -> dict[str, float]:
    """Each branch has a job, with a problem that is open there alone."""
    server = TimedServer(stack)
    for n in range(size):
        server.publish(report_of([differing(f"s{n}")]), branch=f"topic-{n}")
    for _ in range(3):
        server.publish(report_of([differing("sky")]), "Ending a job of the default branch beside")
    server.get("The project page with", server.home)
    return server.seconds


def figures(scratch: Path) -> Iterator[Figure]:
    yield from operator_figures(scratch)
    with Stack(scratch / "api", embedded=False) as stack:
        for measure, noun, size, target in [
            (many_builds, "builds", 10_000, 12),
            (many_problems, "problems", 1000, 12),
            (many_branches, "branches", 200, 2),
        ]:
            # The first request of a kind loads its code.
            _, small, large = (measure(stack, size // share) for share in (100, 10, 1))
            for name, seconds in large.items():
                work, peer = f"{name} {size:,} {noun}", f"{size // 10:,} {noun}"
                yield Figure(work, peer, seconds, small[name], "s", target)
