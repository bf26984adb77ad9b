"""Runs builds once each, many to a sandbox, and says how each run ended.

with FileSpool() as spool:
    runner = Runner(context, spool, seconds=60)
    attempt = runner.run(read_recipe(build, context), Conditions(seed=7, pinned_clock=True))
    data = attempt.files["object"].read()
"""

import re
import signal
import socket
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from workers.audit.context import JobContext
from workers.audit.recipe import Recipe, digest_of
from workers.commands.paths import SOURCE_ROOT, map_paths, under_root
from workers.executors.executor import (
    Command,
    Ending,
    Limits,
    SandboxError,
    SandboxSpec,
    Task,
    WrittenFile,
)
from workers.executors.spool import FileSpool, SpooledFile
from workers.model.conditions import Conditions
from workers.model.results import Output, Run, RunStatus

# What a compiler says when the kernel, rather than the agent's watch, enforces a limit.
_SYMPTOMS = {
    "output": re.compile("No space left on device|File too large|File size limit exceeded"),
    "memory": re.compile("LLVM ERROR: out of memory|std::bad_alloc|Cannot allocate memory"),
    "processes": re.compile("Resource temporarily unavailable|Cannot fork"),
}


class RunRequest(NamedTuple):
    """A run to be made."""

    recipe: Recipe
    conditions: Conditions
    streamed_step: int = 0
    """The number of the step whose stderr goes to `on_stderr` instead of the log."""
    on_stderr: Callable[[bytes], None] | None = None


@dataclass(frozen=True, slots=True)
class Attempt:
    """A run, with its files."""

    run: Run
    files: dict[str, SpooledFile] = field(default_factory=dict)
    """By each output's label."""
    reason: str = ""
    """Why its status is not `ok`."""
    step: int = 1
    """The last step that ran."""


class Runner:
    """Makes one thread's runs, whose files can be read for as long as `spool` is open."""

    def __init__(self, context: JobContext, spool: FileSpool, seconds: float) -> None:
        self._context, self._spool, self._seconds = context, spool, seconds
        self._host = socket.gethostname()

    def run(
        self,
        recipe: Recipe,
        conditions: Conditions,
        *,
        on_stderr: Callable[[bytes], None] | None = None,
        step: int = 1,
    ) -> Attempt:
        """One run in a sandbox of its own, with the stderr of `step` streamed if asked."""
        [(_, attempt)] = self.run_all([RunRequest(recipe, conditions, step, on_stderr)])
        return attempt

    def run_all(self, requests: Sequence[RunRequest]) -> Generator[tuple[int, Attempt], None, None]:
        """Yields each request's index and attempt. Requests share sandboxes where they can."""
        groups: dict[object, deque[tuple[int, RunRequest]]] = {}
        for index, request in enumerate(requests):
            names = frozenset(toolchain.name for toolchain in request.recipe.toolchains)
            groups.setdefault((names, request.conditions), deque()).append((index, request))
        for waiting in groups.values():
            while waiting:
                try:
                    yield from self._fill_sandbox(waiting)
                except (SandboxError, OSError) as error:
                    # Only the build that was running is blamed: the rest get another sandbox.
                    index, request = waiting.popleft()
                    yield index, self._attempt(request, Ending(trouble=str(error)), [])

    def _fill_sandbox(
        self, waiting: deque[tuple[int, RunRequest]]
    ) -> Iterator[tuple[int, Attempt]]:
        context, first = self._context, waiting[0][1]
        toolchains = first.recipe.toolchains
        spec = SandboxSpec(context.sources, toolchains, first.conditions, context.limits)
        with context.executor.open(spec, context.stop) as sandbox:
            while waiting:
                index, request = waiting[0]
                ending, files = sandbox.run(self._task(request), self._spool, request.on_stderr)
                waiting.popleft()
                yield index, self._attempt(request, ending, files)

    def _task(self, request: RunRequest) -> Task:
        recipe = request.recipe
        root = self._context.executor.root(request.conditions, recipe.key)

        def moved(path: str) -> str:
            inside = f"{path}/".startswith(f"{SOURCE_ROOT}/")
            return root + path.removeprefix(SOURCE_ROOT) if inside else path

        commands = []
        for number, (toolchain, step) in enumerate(
            zip(recipe.toolchains, recipe.steps, strict=True), 1
        ):
            words = step.words if root == SOURCE_ROOT else map_paths(step.words, step.family, moved)
            inputs = filter(None, (under_root(path, recipe.directory) for path in step.inputs))
            outputs = [
                f"{under_root(o.path, recipe.directory)}{'/' * o.is_folder}" for o in step.outputs
            ]
            stream = request.on_stderr is not None and number == request.streamed_step
            commands.append(Command(toolchain, [*words[1:]], outputs, [*inputs], stream))
        return Task(commands, self._seconds, recipe.directory, recipe.key)

    def _attempt(self, request: RunRequest, ending: Ending, files: list[WrittenFile]) -> Attempt:
        recipe = request.recipe
        status, reason = _status(recipe, ending, self._context.limits, self._seconds)
        outputs = _outputs(recipe, files) if status is RunStatus.OK else []
        run = Run(
            status=status,
            digest=digest_of([(o.label, o.path, o.digest) for o in outputs]) if outputs else None,
            outputs=outputs,
            side=recipe.side,
            log=ending.log.replace("\0", "")[: 2 * self._context.limits.log],
            seconds=round(ending.seconds, 4),
            sandbox=self._context.executor.name,
            host=self._host,
            toolchain_digest=recipe.toolchain_digest,
            conditions=request.conditions.describe(),
        )
        blobs = {output.label: file.content for output, file in zip(outputs, files, strict=False)}
        return Attempt(run, blobs, reason, ending.step + 1)


def _outputs(recipe: Recipe, files: list[WrittenFile]) -> list[Output]:
    outputs: dict[str, Output] = {}
    for file in files:
        blob = file.content
        role, step = recipe.steps[file.step].outputs[file.output].role, file.step + 1
        label = f"{step}:{role}" if len(recipe.steps) > 1 else role.value
        if label in outputs:  # A folder that was given more than one PDB.
            label = f"{step}.{len(outputs) + 1}:{role}"
        outputs[label] = Output(
            role=role, path=file.path, digest=blob.digest, size=blob.size, step=step, label=label
        )
    return list(outputs.values())


def _status(
    recipe: Recipe, ending: Ending, limits: Limits, seconds: float
) -> tuple[RunStatus, str]:
    step = recipe.steps[ending.step]
    who = step.words[0] + (f" (step {ending.step + 1})" if len(recipe.steps) > 1 else "")
    if ending.trouble:
        return RunStatus.STOPPED, f"{who} could not be run. {ending.trouble[:1000].rstrip('.')}."
    limit: str | None = ending.limit
    if ending.code and not limit:
        limit = next((name for name, sign in _SYMPTOMS.items() if sign.search(ending.log)), None)
    if limit:
        excess = {
            "time": f"ran for more than {seconds:g} s (raise `timeout` if it needs that long)",
            "memory": f"needed more than {limits.memory >> 20:,} MiB of memory",
            "processes": f"started more than {limits.processes} processes and threads",
            "output": f"wrote more than {limits.output >> 20:,} MiB",
            "killed": "was killed, perhaps because the machine ran out of memory",
        }
        return RunStatus.STOPPED, f"{who} {excess[limit]}."
    if ending.code < 0:
        with suppress(ValueError):
            return RunStatus.FAILED, f"{who} crashed with {signal.Signals(-ending.code).name}."
    if ending.code:
        return RunStatus.FAILED, f"{who} exited with status {ending.code}."
    if ending.missing is not None:
        path = step.outputs[ending.missing].path
        return RunStatus.FAILED, f"{who} succeeded, but did not write {path} as a regular file."
    return RunStatus.OK, ""
