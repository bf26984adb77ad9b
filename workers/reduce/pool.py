"""Compiles candidates on several threads, each of which keeps its sandboxes for many runs."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import dataclass, replace
from queue import SimpleQueue
from typing import Any, Self, TypeVar

from bitcode.comparison import Comparison
from workers.audit.parser import Parser
from workers.audit.recipe import read_recipe
from workers.audit.runner import Runner, RunRequest
from workers.diagnosis.experiment import Experiment, Trial
from workers.executors.executor import Sandbox
from workers.executors.spool import FileSpool
from workers.model.conditions import Conditions
from workers.reduce.candidate import CandidateBuild

RUNS_PER_SANDBOX = 64
"""A compiler that is a library keeps its addresses for as long as its sandbox lasts."""

T = TypeVar("T")


@dataclass
class _OpenSandbox:
    sandbox: Sandbox
    closer: ExitStack
    runs: int = 0


class CandidateRunner:
    """Makes one thread's runs. A candidate travels with its run, so no other run sees it."""

    def __init__(self, pool: "CandidatePool", parser: Parser) -> None:
        self._pool, self._experiment = pool, replace(pool.experiment, parser=parser)
        self._open: dict[tuple[Conditions, str], _OpenSandbox] = {}
        self.runs = 0

    def run(self, candidate: CandidateBuild, conditions: Conditions, spool: FileSpool) -> Trial:
        """Raises CommandError if its command is not one that can be run."""
        context = replace(self._experiment.context, tree=candidate.digest)
        context = context.with_options(
            context.options.model_copy(update={"root_at": candidate.root})
        )
        recipe = read_recipe(candidate.build(), context)
        runner, key = Runner(context, spool, self._pool.seconds), (conditions, candidate.root)
        with ExitStack() as closer:
            if held := self._open.pop(key, None):
                closer.enter_context(held.closer)
            else:
                # The first recipe has every toolchain and system folder that a later one needs.
                widest = replace(self._experiment.recipe, root=recipe.root)
                opening = runner.open(RunRequest(widest, conditions))
                held = _OpenSandbox(closer.enter_context(opening), closer)
            self.runs += 1
            request = RunRequest(recipe, conditions, files=candidate.files)
            attempt = runner.run_in(held.sandbox, request)
            if held.runs + 1 < self._pool.runs_per_sandbox:
                self._open[key] = _OpenSandbox(held.sandbox, closer.pop_all(), held.runs + 1)
        return Trial(conditions, attempt)

    def compare(self, a: Trial, b: Trial) -> Comparison:
        return self._experiment.compare(a, b)

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].closer.close()


class CandidatePool:
    """Runs candidates of the experiment's build, whose own sources must be an empty folder."""

    def __init__(self, experiment: Experiment) -> None:
        self.experiment = experiment
        self.seconds: float = experiment.timeout
        self.runs_per_sandbox = RUNS_PER_SANDBOX
        self.size = experiment.context.parallel
        self._jobs: SimpleQueue[tuple[Future[Any], Callable[[CandidateRunner], Any]] | None]
        self._jobs = SimpleQueue()
        self._runners: list[CandidateRunner] = []
        self._threads = [threading.Thread(target=self._serve) for _ in range(self.size)]

    def __enter__(self) -> Self:
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.experiment.alarm.set()
        for _thread in self._threads:
            self._jobs.put(None)
        for thread in self._threads:
            thread.join()

    @property
    def runs(self) -> int:
        return sum(runner.runs for runner in self._runners)

    def submit(self, work: Callable[[CandidateRunner], T]) -> Future[T]:
        future: Future[T] = Future()
        self._jobs.put((future, work))
        return future

    def _serve(self) -> None:
        with Parser(self.experiment.alarm) as parser, ExitStack() as stack:
            self._runners.append(runner := CandidateRunner(self, parser))
            stack.callback(runner.close)
            while job := self._jobs.get():
                future, work = job
                if future.set_running_or_notify_cancel():
                    try:
                        future.set_result(work(runner))
                    except Exception as error:
                        future.set_exception(error)
