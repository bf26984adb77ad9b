"""A job of 100,000 builds against one of 10,000: accepting it, storing its results, and each page.

Compiling that many would take hours and prove nothing about the service, so two real results are
copied: one build in a hundred is the nondeterministic one. The service's own code records them.
"""

import statistics
import time
from collections.abc import Iterator
from pathlib import Path

import httpx
from sqlalchemy import select

from app.model.report import BuildReport
from app.service import batches
from app.service.context import Service
from app.service.store.blobs import Blobs
from app.service.store.tables import Batch
from benchmarks.figure import Figure
from tests.support.jobs import FLAKY, SOURCES, TONEMAP, spec
from tests.support.servers import Postgres, Stack
from workers.settings import Settings
from workers.tasks.protocol import Outcome

SMALL, LARGE = 10_000, 100_000
REPEATS = 25
PAGES = {
    "project page": "{home}",
    "job page": "{home}/jobs/{job}",
    "job page, filtered": "{home}/jobs/{job}?verdict=nondeterministic",
    "job page, searched for one build": "{home}/jobs/{job}?search=shader-{last}",
    "build page": "{home}/jobs/{job}/builds/{last}",
    "problem page": "{home}/problems/{problem}",
    "job listing": "/api/v1/jobs",
    "job status": "/api/v1/jobs/{job}",
    "build listing, last page": "/api/v1/jobs/{job}/builds?after={near_end}",
    "build listing, filtered": "/api/v1/jobs/{job}/builds?impact=debug",
    "build listing, searched for one build": "/api/v1/jobs/{job}/builds?search=shader-{last}",
}


def record_copies(stack: Stack, clean: BuildReport, flaky: BuildReport) -> None:
    service = Service(Settings(), stack.database, Blobs(stack.home / "blobs"))
    while True:
        with stack.database.writing() as session:
            batch = session.scalar(select(Batch).order_by(Batch.id).limit(1))
            if batch is None:
                return
            results = [
                (clean if row.number % 100 else flaky).model_copy(
                    update={"name": row.name, "inputs": None}
                )
                for _, row in batches.tasks_of(session, batch)
            ]
            batches.record(service, session, batch, Outcome(results=results))


def analyze(stack: Stack) -> None:
    """Does what autovacuum would within a minute, but not in the middle of the timing."""
    with stack.database.engine.connect() as connection:
        connection.execution_options(isolation_level="AUTOCOMMIT")
        connection.exec_driver_sql("VACUUM ANALYZE")


class Loaded:
    """A server that holds one finished job of that size."""

    def __init__(self, stack: Stack, size: int, results: list[BuildReport]) -> None:
        command = "dxc -T ps_6_0 -E main -DWHITE={} tonemap.hlsl"
        builds = [{"name": f"shader-{n}", "command": command.format(n)} for n in range(1, size + 1)]
        document = spec(*builds, suspect_runs=0)
        self.client = stack.client()
        # A service in use has statistics of earlier jobs, which know nothing of a new one.
        stack.submit(spec(*builds[:300], suspect_runs=0), SOURCES)
        record_copies(stack, *results)
        analyze(stack)
        start = time.perf_counter()
        job = stack.submit(document, SOURCES)
        self.accepted_in = time.perf_counter() - start
        record_copies(stack, *results)
        self.recorded_in = time.perf_counter() - start - self.accepted_in
        analyze(stack)
        self.client.post("/sign-in", data={"token": stack.token()})
        self.names = {"job": job, "last": size, "near_end": size - 100}
        self.names |= {"home": f"/projects/{stack.project}", "problem": results[1].problem}

    def milliseconds(self, page: str) -> float:
        response: httpx.Response = self.client.get(page.format(**self.names))
        return response.raise_for_status().elapsed.total_seconds() * 1000


def figures(scratch: Path) -> Iterator[Figure]:
    with Stack(scratch / "real") as stack:
        report = stack.wait(stack.submit(spec(TONEMAP, FLAKY, runs=4, suspect_runs=0), SOURCES))
    results = [BuildReport.model_validate(build) for build in report["builds"]]
    peer = f"{SMALL:,} builds"
    with (
        Postgres(fsync=True) as postgres,
        Stack(scratch / "small", embedded=False, database_url=postgres.new_database()) as first,
        Stack(scratch / "large", embedded=False, database_url=postgres.new_database()) as second,
    ):
        small, large = Loaded(first, SMALL, results), Loaded(second, LARGE, results)
        yield Figure(
            f"Accepting {LARGE:,} builds", peer, large.accepted_in, small.accepted_in, "s", 12
        )
        yield Figure("Storing their results", peer, large.recorded_in, small.recorded_in, "s", 12)
        for name, page in PAGES.items():
            pairs = [(large.milliseconds(page), small.milliseconds(page)) for _ in range(REPEATS)]
            ours, theirs = map(statistics.median, zip(*pairs, strict=True))
            yield Figure(f"Its {name}", peer, ours, theirs, "ms", 2)
