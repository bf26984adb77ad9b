"""The operator's commands and the API's bulk routes, by processor time, on SQLite."""

import hashlib
import os
import random
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from unittest import mock

import httpx
from sqlalchemy import select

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

SMALL, LARGE = 1000, 10_000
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
        libraries = seconds_of(sys.executable, "-c", "import sqlalchemy.orm, pydantic_settings")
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


def api_seconds(stack: Stack, size: int) -> dict[str, float]:
    """Gives the server's processor time for each bulk route, and that of `verify`."""
    client, seconds = stack.client(stack.token(f"of {size}")), {}

    def timed(name: str, request: Callable[[], httpx.Response]) -> httpx.Response:
        before = used()
        response = request().raise_for_status()
        seconds[name] = used() - before
        return response

    def used() -> float:
        fields = Path(f"/proc/{stack.api.process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    report, files = job_of(size)
    parts = {"spec": b"{}", "report": "".join(render(report)).encode(), "files": tar_of({})}
    job = timed("Publishing", partial(client.post, "/api/v1/jobs/published", files=parts)).json()
    route = f"/api/v1/jobs/{job['id']}"
    for form in Format:
        timed(f"The {form} report of", partial(client.get, f"{route}/report?format={form}"))
    with stack.database.writing() as session:  # The service signs no published job.
        row = session.scalars(select(JobRow).filter_by(id=job["id"])).one()
        row.summary = row.summary.model_copy(update={"published": False})
    signed = timed("Signing", partial(client.get, f"{route}/attestation")).content
    listing = {f"src/{n}.h": hashlib.sha256(b"%d" % n).hexdigest() for n in range(10 * size)}
    timed(
        "Announcing the sources of", partial(client.post, "/api/v1/trees", json={"files": listing})
    )

    keys = client.get("/api/v1/keys.pem").content
    release = write(stack.folder / str(size), files | {"a.jsonl": signed, "keys.pem": keys})
    verify = [SHADERAUDIT, "verify", "--attestation", "a.jsonl", "--key", "keys.pem", "out"]
    return seconds | {"`verify` of": seconds_of(*verify, folder=release)}


def figures(scratch: Path) -> Iterator[Figure]:
    yield from operator_figures(scratch)
    with Stack(scratch / "api", embedded=False) as stack:
        api_seconds(stack, 100)  # The first request of a kind loads its code.
        small, large = api_seconds(stack, SMALL), api_seconds(stack, LARGE)
    for name, seconds in large.items():
        yield Figure(f"{name} {LARGE:,} builds", f"{SMALL:,} builds", seconds, small[name], "s", 12)
