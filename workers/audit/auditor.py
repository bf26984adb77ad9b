"""Audits a list of builds: cuts it into groups, and runs each group in rounds of sandboxes."""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

from workers.audit.context import JobContext, StoppedError
from workers.audit.parser import Parser
from workers.audit.runner import Attempt, Runner, RunRequest
from workers.audit.verdict import BuildAudit, BuildAuditor
from workers.executors.spool import FileSpool
from workers.model.request import Assignment, AuditOptions
from workers.model.results import BuildResult

BUILDS_PER_SANDBOX = 100
_FEWEST_TO_EVEN_OUT = 16


def audit(
    assignments: Sequence[Assignment],
    context: JobContext,
    options: AuditOptions,
    on_result: Callable[[BuildResult], None] | None = None,
) -> list[BuildResult]:
    """One result for each assignment, in order. Raises StoppedError once `context.stop` is set.

    `on_result` gets each result as it comes, from other threads but one call at a time.
    """
    context = replace(context, stop=_OwnStop(context.stop))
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
                judge = BuildAuditor(context, options, parser)
                while group := _take(groups):
                    hearings = {index: judge.hear(assignments[index]) for index in group}
                    with FileSpool() as spool:
                        _hold(hearings, Runner(context, spool, options.timeout), deliver)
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


class _OwnStop(threading.Event):
    """Follows the caller's event, but can be set without stopping other audits that share it."""

    def __init__(self, callers: threading.Event) -> None:
        super().__init__()
        self._callers = callers

    def is_set(self) -> bool:
        return super().is_set() or self._callers.is_set()


def _groups(count: int, parallel: int) -> Iterator[range]:
    """Towards the end they shrink, so that no thread is left with a long one while others idle."""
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


def _hold(
    hearings: dict[int, BuildAudit], runner: Runner, deliver: Callable[[int, BuildResult], None]
) -> None:
    """A round gives each build at most one run, so no two runs of a build share a sandbox."""
    orders: dict[int, RunRequest] = {}

    def advance(index: int, attempt: Attempt | None) -> None:
        try:
            orders[index] = hearings[index].send(attempt) if attempt else next(hearings[index])
        except StopIteration as end:
            deliver(index, end.value)

    for index in hearings:
        advance(index, None)
    while orders:
        indexes, batch = list(orders), list(orders.values())
        orders.clear()
        with closing(runner.run_all(batch)) as attempts:
            for place, attempt in attempts:
                advance(indexes[place], attempt)
