"""Audits a list of builds: cuts it into groups, and runs each group in rounds of sandboxes."""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

from workers.audit.explain import Reader
from workers.audit.request import Assignment, AuditOptions
from workers.audit.results import BuildResult
from workers.audit.runner import Attempt, Order, Runner
from workers.audit.verdict import Hearing, Judge
from workers.audit.workbench import StoppedError, Workbench
from workers.sandbox.spool import Spool

BUILDS_PER_SANDBOX = 100
_FEWEST_TO_EVEN_OUT = 16


def audit(
    assignments: Sequence[Assignment],
    bench: Workbench,
    options: AuditOptions,
    on_result: Callable[[BuildResult], None] | None = None,
) -> list[BuildResult]:
    """One result for each assignment, in order. Raises StoppedError once `bench.stop` is set.

    `on_result` gets each result as it comes, from other threads but one call at a time.
    """
    bench = replace(bench, stop=_OwnStop(bench.stop))
    groups = deque(_groups(len(assignments), bench.parallel))
    results: dict[int, BuildResult] = {}
    lock = threading.Lock()

    def deliver(index: int, result: BuildResult) -> None:
        with lock:
            results[index] = result
            if on_result:
                on_result(result)

    def work() -> None:
        try:
            with Reader(bench.stop) as reader:
                judge = Judge(bench, options, reader)
                while group := _take(groups):
                    hearings = {index: judge.hear(assignments[index]) for index in group}
                    with Spool() as spool:
                        _hold(hearings, Runner(bench, spool, options.timeout), deliver)
        except StoppedError:
            pass
        except BaseException:
            bench.stop.set()
            raise

    with ThreadPoolExecutor(bench.parallel, thread_name_prefix="audit") as pool:
        try:
            for thread in [pool.submit(work) for _ in range(min(bench.parallel, len(groups)))]:
                thread.result()
        finally:
            bench.stop.set()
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
    hearings: dict[int, Hearing], runner: Runner, deliver: Callable[[int, BuildResult], None]
) -> None:
    """A round gives each build at most one run, so no two runs of a build share a sandbox."""
    orders: dict[int, Order] = {}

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
