"""Audits a list of builds: cuts it into groups, and runs each group in rounds of sandboxes."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from dataclasses import replace

from workers.audit.context import JobContext
from workers.audit.parser import Parser
from workers.audit.runner import RUNS_PER_SANDBOX, Attempt, Runner, SpareSandboxes
from workers.audit.verdict import BuildAudit, BuildAuditor
from workers.executors.executor import RunRequest
from workers.executors.spool import FileSpool
from workers.model.evidence import Assignment
from workers.model.reads import WHOLE_TREE
from workers.model.request import AuditOptions
from workers.model.results import BuildResult
from workers.stop import Stop, StoppedError

_FEWEST_TO_EVEN_OUT = 16

_Deliver = Callable[[int, BuildResult], None]


def audit(
    assignments: Sequence[Assignment],
    context: JobContext,
    options: AuditOptions,
    on_result: Callable[[BuildResult], None] | None = None,
) -> list[BuildResult]:
    """Gives a result for each assignment, in order, or raises StoppedError if it is stopped.

    It raises DamagedSourcesError if a file that a run read is not what the index says.
    `on_result` gets each result as it comes, from other threads but one call at a time.
    """
    stop, files = Stop(context.stop), context.tree_index
    context = replace(context.with_options(options), stop=stop, index=files)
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
            with Parser(context.stop) as parser, closing(SpareSandboxes()) as spare:
                auditor = BuildAuditor(context, parser)
                _work_through(
                    lambda: {i: auditor.audit(assignments[i]) for i in _take(groups)},
                    lambda spool: Runner(context, spool, options.timeout, spare),
                    deliver,
                )
        except StoppedError:
            pass
        except BaseException:
            stop.set()
            raise

    with ThreadPoolExecutor(context.parallel, thread_name_prefix="audit") as pool:
        try:
            for thread in [pool.submit(work) for _ in range(min(context.parallel, len(groups)))]:
                while not wait([thread], 0.2).done:
                    pass  # On Windows, Ctrl-C cannot interrupt a wait.
                thread.result()
        finally:
            stop.set()
    if len(results) < len(assignments):
        raise StoppedError
    reads = (result.reads.sources if result.reads else [WHOLE_TREE] for result in results.values())
    files.verify(context.sources, {read for each in reads for read in each})
    for name in {name for assignment in assignments for name in assignment.build.toolchains}:
        if name in context.toolchains:
            context.toolchains[name].check_unchanged()
    return [results[index] for index in range(len(assignments))]


def _groups(count: int, parallel: int) -> Iterator[range]:
    """Cuts the builds into groups, which shrink towards the end so that no thread idles long."""
    fewest = min(_FEWEST_TO_EVEN_OUT, -(-count // parallel))
    start = 0
    while start < count:
        share = (count - start) // parallel
        end = min(start + min(max(share, fewest), RUNS_PER_SANDBOX), count)
        yield range(start, end)
        start = end


def _take(groups: deque[range]) -> range:
    try:
        return groups.popleft()
    except IndexError:
        return range(0)


class _BuildGroup:
    """Builds that are audited side by side, in rounds.

    A round gives each build at most one run, so no two runs of a build share a sandbox.
    """

    def __init__(self, audits: dict[int, BuildAudit], runner: Runner, deliver: _Deliver) -> None:
        self._audits, self._runner, self._deliver = audits, runner, deliver
        self.requests: dict[int, RunRequest] = {}
        for index in audits:
            self._advance(index, None)

    def must_wait(self) -> bool:
        """Tells whether its next round cannot begin yet.

        Later runs of the round do not count: their second will have come by their turn. To begin
        another group for their sake would keep that group from a thread that has nothing to do.
        """
        first = next(iter(self.requests.values()), None)
        return first is not None and first.not_before > time.time()

    def run_round(self) -> None:
        indexes, requests = list(self.requests), list(self.requests.values())
        self.requests.clear()
        with closing(self._runner.run_all(requests)) as attempts:
            for place, attempt in attempts:
                self._advance(indexes[place], attempt)

    def _advance(self, index: int, attempt: Attempt | None) -> None:
        audit = self._audits[index]
        try:
            self.requests[index] = audit.send(attempt) if attempt else next(audit)
        except StopIteration as end:
            self._deliver(index, end.value)


def _work_through(
    take: Callable[[], dict[int, BuildAudit]],
    runner: Callable[[FileSpool], Runner],
    deliver: _Deliver,
) -> None:
    """Audits groups until none is left. While one waits for the clock, another is begun."""
    begun: dict[_BuildGroup, FileSpool] = {}
    try:
        while True:
            group = next((each for each in begun if not each.must_wait()), None)
            if group is None and (audits := take()):
                spool = FileSpool()
                begun[group := _BuildGroup(audits, runner(spool), deliver)] = spool
            if (group := group or next(iter(begun), None)) is None:
                return
            group.run_round()
            if not group.requests:
                begun.pop(group).close()
    finally:
        for spool in begun.values():
            spool.close()
