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
from workers.executors.linux.conditions import Conditions, Surroundings, surroundings_for
from workers.executors.linux.launch import first_words, is_forked, toolchain_mounts
from workers.executors.linux.layout import Limits, SandboxError, SandboxLayout
from workers.executors.linux.session import Ending, File, Process, Task, folder_prefix, open_session
from workers.executors.spool import FileSpool, SpooledFile
from workers.model.results import Output, Role, Run, RunStatus

# What a compiler says when the kernel, rather than the agent's watch, enforces a limit.
_SYMPTOMS = {
    "output": re.compile("No space left on device|File too large|File size limit exceeded"),
    "memory": re.compile("LLVM ERROR: out of memory|std::bad_alloc|Cannot allocate memory"),
    "processes": re.compile("Resource temporarily unavailable|Cannot fork"),
}
_SIGNALS = {-signal.SIGXFSZ: "output", -signal.SIGKILL: "killed"}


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
    """For one thread. The files of its attempts can be read for as long as `spool` is open."""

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

    def run_all(self, orders: Sequence[RunRequest]) -> Generator[tuple[int, Attempt], None, None]:
        """Each order's index and attempt. No sandbox outlasts the call, and orders share them."""
        groups: dict[object, deque[tuple[int, RunRequest]]] = {}
        for index, order in enumerate(orders):
            names = frozenset(toolchain.name for toolchain in order.recipe.toolchains)
            groups.setdefault((names, order.conditions), deque()).append((index, order))
        for waiting in groups.values():
            while waiting:
                try:
                    yield from self._fill_sandbox(waiting)
                except (SandboxError, OSError) as error:
                    # Only the build that was running is blamed: the rest get another sandbox.
                    index, order = waiting.popleft()
                    yield index, self._attempt(order, Ending(trouble=str(error)), [])

    def _fill_sandbox(
        self, waiting: deque[tuple[int, RunRequest]]
    ) -> Iterator[tuple[int, Attempt]]:
        context, first = self._context, waiting[0][1]
        surroundings = surroundings_for(first.conditions, context.executor)
        layout = SandboxLayout(
            context.sources,
            mounts=(*surroundings.mounts, *toolchain_mounts(first.recipe.toolchains)),
            root=surroundings.root,
            user=surroundings.user,
            hostname=surroundings.hostname,
            image=first.recipe.toolchains[0].image,
            limits=context.limits,
        )
        forks = any(is_forked(toolchain, first.conditions) for toolchain in first.recipe.toolchains)
        environment = surroundings.environment if forks else None
        with open_session(context.executor, layout, context.stop, environment) as session:
            while waiting:
                index, order = waiting[0]
                ending, files = session.run(
                    self._task(order, surroundings), self._spool, order.on_stderr
                )
                waiting.popleft()
                yield index, self._attempt(order, ending, files)

    def _task(self, order: RunRequest, surroundings: Surroundings) -> Task:
        recipe, sandbox = order.recipe, self._context.executor
        prefix = folder_prefix(sandbox, recipe.key)
        root = prefix + surroundings.root
        environment = {**surroundings.environment, "TMPDIR": f"{prefix}/tmp"}

        def moved(path: str) -> str:
            inside = f"{path}/".startswith(f"{SOURCE_ROOT}/")
            return root + path.removeprefix(SOURCE_ROOT) if inside else path

        steps = []
        for number, (toolchain, step) in enumerate(
            zip(recipe.toolchains, recipe.steps, strict=True), 1
        ):
            words = step.words
            if root != SOURCE_ROOT:
                words = tuple(map_paths(words, toolchain.family, moved))
            inputs = (under_root(path, recipe.directory) for path in step.inputs)
            process = Process(
                [*first_words(toolchain, order.conditions, sandbox), *words[1:]],
                # The driver's interpreter would otherwise stir the heap with a random number.
                {**environment, "PYTHONHASHSEED": "0"} if toolchain.is_library else environment,
                [
                    f"{under_root(o.path, recipe.directory)}{'/' * o.is_folder}"
                    for o in step.outputs
                ],
                list(filter(None, inputs)),
                stream=order.on_stderr is not None and number == order.streamed_step,
                fork=is_forked(toolchain, order.conditions),
            )
            steps.append(process)
        fixed_layout = order.conditions.seed is not None
        return Task(
            steps, self._seconds, recipe.directory, prefix, fixed_layout, surroundings.one_cpu
        )

    def _attempt(
        self, order: RunRequest, ending: Ending, files: list[tuple[File, SpooledFile]]
    ) -> Attempt:
        recipe = order.recipe
        status, reason = _judge(recipe, ending, self._context.limits, self._seconds)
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
            conditions=order.conditions.describe(),
        )
        blobs = {output.label: blob for output, (_, blob) in zip(outputs, files, strict=False)}
        return Attempt(run, blobs, reason, ending.step + 1)


def _outputs(recipe: Recipe, files: list[tuple[File, SpooledFile]]) -> list[Output]:
    outputs: dict[str, Output] = {}
    for file, blob in files:
        role, step = Role(recipe.steps[file.step].outputs[file.output].role), file.step + 1
        label = f"{step}:{role}" if len(recipe.steps) > 1 else role.value
        if label in outputs:  # A folder that was given more than one PDB.
            label = f"{step}.{len(outputs) + 1}:{role}"
        outputs[label] = Output(
            role=role, path=file.path, digest=blob.digest, size=blob.size, step=step, label=label
        )
    return list(outputs.values())


def _judge(recipe: Recipe, ending: Ending, limits: Limits, seconds: float) -> tuple[RunStatus, str]:
    step = recipe.steps[ending.step]
    who = step.words[0] + (f" (step {ending.step + 1})" if len(recipe.steps) > 1 else "")
    if ending.trouble:
        return RunStatus.STOPPED, f"{who} could not be run. {ending.trouble[:1000].rstrip('.')}."
    limit = ending.limit or _SIGNALS.get(ending.code)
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
