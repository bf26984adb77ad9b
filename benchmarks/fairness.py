"""A job of 24 builds on an idle service, and again behind one of 5,000."""

import statistics
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.figure import Figure
from tests.support.jobs import SOURCES, many
from tests.support.servers import Stack, until

SMALL, LARGE = 24, 5_000
REPEATS = 3


def small_job_seconds(stack: Stack, token: str) -> float:
    def once() -> float:
        start = time.perf_counter()
        assert stack.wait(stack.submit(many(SMALL), SOURCES, token), token, seconds=600)["passed"]
        return time.perf_counter() - start

    return statistics.median(once() for _ in range(REPEATS))


def figures(scratch: Path) -> Iterator[Figure]:
    with Stack(scratch) as stack:
        tokens = {"its own project": stack.token(), "another project": stack.token("engine")}
        stack.wait(stack.submit(many(1), SOURCES))
        alone = small_job_seconds(stack, tokens["its own project"])
        large = stack.submit(many(LARGE), SOURCES)
        until(lambda: stack.status(large)["counts"], "the large job's first results", 600)
        for whose, token in tokens.items():
            behind = small_job_seconds(stack, token)
            assert stack.status(large)["state"] == "running"
            work = f"{SMALL} builds behind {LARGE:,} of {whose}"
            yield Figure(work, "the same, alone", behind, alone, "s", 3)
