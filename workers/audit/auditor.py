"""Audits a list of builds: cuts it into groups, and runs each group in rounds of sandboxes."""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

from workers.audit.context import JobContext
from workers.audit.parser import Parser
from workers.audit.runner import Attempt, Runner, RunRequest
from workers.audit.verdict import BuildAudit, BuildAuditor
from workers.executors.spool import FileSpool
from workers.model.request import Assignment, AuditOptions
from workers.model.results import BuildResult
from workers.stop import Stop, StoppedError

BUILDS_PER_SANDBOX = 100
_FEWEST_TO_EVEN_OUT = 16


def audit(
    assignments: Sequence[Assignment],
    context: JobContext,
    options: AuditOptions,
    on_result: Callable[[BuildResult], None] | None = None,
) -> list[BuildResult]:
    """Gives a result for each assignment, in order, or raises StoppedError if it is stopped.

    `on_result` gets each result as it comes, from other threads but one call at a time.
    """
    context = replace(context, stop=Stop(context.stop))
    groups = deque(_groups(len(assignments), context.parallel))
    results: dict[int, BuildResult] = {}
    lock = threading.Lock()

    def deliver(index: int, result: BuildResult) -> None:
        with lock:
            results[index] = result
            if on_result:
                on_result(result)

    def work() -> None:
        try:
            with Parser(context.stop) as parser:
                auditor = BuildAuditor(context, options, parser)
                while group := _take(groups):
                    audits = {index: auditor.audit(assignments[index]) for index in group}
                    with FileSpool() as spool:
                        _run_rounds(audits, Runner(context, spool, options.timeout), deliver)
        except StoppedError:
            pass
        except BaseException:
            context.stop.set()
            raise

    with ThreadPoolExecutor(context.parallel, thread_name_prefix="audit") as pool:
        try:
            for thread in [pool.submit(work) for _ in range(min(context.parallel, len(groups)))]:
                thread.result()
        finally:
            context.stop.set()
    if len(results) < len(assignments):
        raise StoppedError
    return [results[index] for index in range(len(assignments))]


def _groups(count: int, parallel: int) -> Iterator[range]:
    """Cuts the builds into groups, which shrink towards the end so that no thread idles long."""
    fewest = min(_FEWEST_TO_EVEN_OUT, -(-count // parallel))
    start = 0
    while start < count:
        share = (count - start) // parallel
        end = min(start + min(max(share, fewest), BUILDS_PER_SANDBOX), count)
        yield range(start, end)
        start = end


def _take(groups: deque[range]) -> range | None:
    try:
        return groups.popleft()
    except IndexError:
        return None


def _run_rounds(
    audits: dict[int, BuildAudit], runner: Runner, deliver: Callable[[int, BuildResult], None]
) -> None:
    """A round gives each build at most one run, so no two runs of a build share a sandbox."""
    requests: dict[int, RunRequest] = {}

    def advance(index: int, attempt: Attempt | None) -> None:
        try:
            requests[index] = audits[index].send(attempt) if attempt else next(audits[index])
        except StopIteration as end:
            deliver(index, end.value)

    for index in audits:
        advance(index, None)
    while requests:
        indexes, batch = list(requests), list(requests.values())
        requests.clear()
        with closing(runner.run_all(batch)) as attempts:
            for place, attempt in attempts:
                advance(indexes[place], attempt)
