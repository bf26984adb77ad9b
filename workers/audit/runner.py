"""Runs builds once each, many to a sandbox, and says how each run ended and what it wrote.

with FileSpool() as spool:
    runner = Runner(context, spool, seconds=60)
    attempt = runner.run(read_recipe(build, context), Conditions(seed=7, pinned_clock=True))
    data = attempt.files["object"].read()
"""

import errno
import re
import signal
import socket
from collections import deque
from collections.abc import Callable, Generator, Hashable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase

from workers.audit.context import JobContext
from workers.commands.step import Step
from workers.commands.words import is_ignored, under_root
from workers.executors.executor import (
    Ending,
    Limits,
    Recipe,
    RunRequest,
    Sandbox,
    SandboxError,
    WrittenFile,
    next_tick,
    wait_until,
)
from workers.executors.spool import FileSpool, SpooledFile
from workers.model.conditions import Conditions, Variation
from workers.model.notes import Note, NoteKind
from workers.model.reads import source_paths
from workers.model.results import Output, Run, RunStatus, digest_of_outputs
from workers.model.roles import Role

RUNS_PER_SANDBOX = 200
"""A compiler that is a library keeps its addresses for as long as its sandbox lasts."""
_MOST_OPEN = 2
"""A thread's runs alternate between two conditions, so more would seldom be used again."""

_PLAIN = Conditions()
_SENT_FROM_OUTSIDE = {1: "SIGHUP", 2: "SIGINT", 9: "SIGKILL", 15: "SIGTERM"}
"""The signals that a person, a service manager or the kernel sends, and no fault raises."""
_WINDOWS_CTRL_C = 0xC000_013A
_HELPER_KILLED = re.compile(
    r"^\S+: (?:fatal )?error: (?:unable to execute command: )?(?:Killed|Terminated)\b"
    r"|^\S+: (?:fatal )?error: ld terminated with signal (?:9|15)\b",
    re.MULTILINE,
)
"""How the drivers of gcc and clang say that a program they started was sent such a signal."""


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
    left_out: dict[str, Note] = field(default_factory=dict)
    """The files that it wrote and that are not compared, each with the reason."""
    next_second: float = 0
    """From this time on, no clock reads a second in which it ran. It is 0 if nobody need wait."""
    reads: list[str] | None = None
    unwatched: str = ""
    """What a watched run read, or else why that is not known."""
    absent: Sequence[str] = ()
    """What a watched run looked up in vain, as in `Ending`."""
    conditions: Conditions = _PLAIN
    not_varied: Mapping[Variation, str] = field(default_factory=dict)
    """The variations that were asked for and are not among `conditions`, each with the reason."""

    @property
    def sources_used(self) -> list[str] | None:
        """Gives the names in the root that a watched run read or looked up."""
        if self.reads is None:
            return None
        return source_paths(self.reads)


@dataclass(slots=True)
class OpenSandbox:
    """A sandbox that is kept for further runs."""

    key: Hashable
    sandbox: Sandbox
    closer: ExitStack
    runs: int = 0
    users: set["Runner"] = field(default_factory=set)
    """The runners whose builds have run in it."""

    def close(self) -> None:
        with suppress(SandboxError, OSError):  # Its runs were made, and they still count.
            self.closer.close()


class SpareSandboxes:
    """Keeps a thread's sandboxes open for more builds, since a new one costs two compiles."""

    def __init__(self) -> None:
        self._spare: list[OpenSandbox] = []

    def take(self, key: Hashable, user: "Runner", runs: int) -> OpenSandbox | None:
        """Gives one with room for these runs, in which none of this runner's builds has run."""
        for held in self._spare:
            if held.key == key and user not in held.users and held.runs + runs <= RUNS_PER_SANDBOX:
                self._spare.remove(held)
                return held
        self.close(keep=_MOST_OPEN - 1)
        return None

    def keep(self, held: OpenSandbox) -> None:
        self._spare.append(held)

    def close(self, keep: int = 0) -> None:
        while len(self._spare) > keep:
            self._spare.pop(0).close()


class Runner:
    """Makes one thread's runs, whose files can be read for as long as `spool` is open."""

    def __init__(
        self,
        context: JobContext,
        spool: FileSpool,
        seconds: float,
        spare: SpareSandboxes | None = None,
    ) -> None:
        """The runners that share `spare` must have no build in common."""
        self._context, self._spool, self._seconds, self._spare = context, spool, seconds, spare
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
            groups.setdefault(request.sandbox_key, deque()).append((index, request))
        for waiting in groups.values():
            while waiting:
                try:
                    yield from self._fill_sandbox(waiting)
                except (SandboxError, OSError) as error:
                    if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
                        raise  # No build is to blame, and another machine may have the room.
                    # Only the build that was running is blamed: the rest get another sandbox.
                    index, request = waiting.popleft()
                    yield index, self._attempt(request, Ending(trouble=str(error)), [])

    def open(self, first: RunRequest) -> OpenSandbox:
        """Starts a sandbox for this request, and for others with its `sandbox_key`."""
        context, closer = self._context, ExitStack()
        opening = context.executor.open(first, context.sources, context.limits, context.stop)
        return OpenSandbox(first.sandbox_key, closer.enter_context(opening), closer)

    def run_in(self, held: OpenSandbox, request: RunRequest) -> Attempt:
        """Raises SandboxError if the sandbox breaks."""
        wait_until(request.not_before)
        held.runs += 1
        return self._attempt(request, *held.sandbox.run(request, self._seconds, self._spool))

    def _fill_sandbox(
        self, waiting: deque[tuple[int, RunRequest]]
    ) -> Iterator[tuple[int, Attempt]]:
        first = waiting[0][1]
        held = self._spare.take(first.sandbox_key, self, len(waiting)) if self._spare else None
        held = held or self.open(first)
        held.users.add(self)
        try:
            while waiting:
                attempt = self.run_in(held, waiting[0][1])
                yield waiting.popleft()[0], attempt
        except BaseException:
            held.close()
            raise
        if self._spare:
            self._spare.keep(held)
        else:
            held.close()

    def _attempt(self, request: RunRequest, ending: Ending, files: list[WrittenFile]) -> Attempt:
        recipe = request.recipe
        status, reason = _status(recipe, ending, self._context.limits, self._seconds)
        applied = request.conditions.variations.difference(ending.not_varied)
        conditions = replace(request.conditions, variations=applied)
        run = Run(
            status=status,
            side=recipe.side,
            log=ending.log.replace("\0", "")[: 2 * self._context.limits.log],
            seconds=round(ending.seconds, 4),
            sandbox=self._context.executor.name,
            host=self._host,
            toolchain_digest=recipe.toolchain_digest,
            conditions=conditions.describe(),
        )
        attempt = Attempt(
            run,
            reason=reason,
            step=ending.step + 1,
            next_second=self._next_second(recipe),
            reads=ending.reads,
            unwatched=ending.unwatched,
            absent=ending.absent,
            conditions=conditions,
            not_varied=ending.not_varied,
        )
        if status is not RunStatus.OK:
            return attempt
        for name in ending.left_behind:
            attempt.left_out[f"/tmp/{name}"] = Note(kind=NoteKind.TEMPORARY_FILES_NOT_COMPARED)
        _sort_outputs(attempt, recipe, files, self._context.ignore_outputs)
        if not run.outputs:
            run.status = RunStatus.FAILED
            return replace(attempt, reason="It left no output to compare.")
        run.digest = digest_of_outputs(run.outputs)
        return attempt

    def _next_second(self, recipe: Recipe) -> float:
        # A script may start a program that the moved clock does not reach, or zip a file that the
        # kernel has just dated. A zip has only even seconds.
        if any(toolchain.may_run_anything() for toolchain in recipe.toolchains):
            return next_tick(2)
        is_in_image = bool(recipe.toolchains[0].image)
        return next_tick(1) if is_in_image or self._context.executor.obstacle(Variation.TIME) else 0


def _sort_outputs(
    attempt: Attempt, recipe: Recipe, files: Sequence[WrittenFile], ignored: Sequence[str]
) -> None:
    """Adds each file that a run wrote to its outputs, or else to those that are left out."""
    for file in files:
        step = recipe.steps[file.step]
        role = Role.OTHER if file.output is None else step.outputs[file.output].role
        measurements = (under_root(path, recipe.directory) or path for path in step.measurements)
        if pattern := next((p for p in ignored if is_ignored(file.path, p)), None):
            attempt.left_out[file.path] = Note(kind=NoteKind.OUTPUTS_IGNORED, subject=pattern)
        elif role is Role.OTHER and any(fnmatchcase(file.path, p) for p in measurements):
            attempt.left_out[file.path] = Note(kind=NoteKind.MEASUREMENTS_NOT_COMPARED)
        elif role is Role.OTHER and _is_aside(file, step):
            attempt.left_out[file.path] = Note(kind=NoteKind.DEPFILES_NOT_COMPARED)
        else:
            number, content = file.step + 1, file.content
            name = _other_name(file.path) if role is Role.OTHER else role.value
            label = f"{number}:{name}" if len(recipe.steps) > 1 else name
            if label in attempt.files:  # A folder that was given more than one PDB.
                label = f"{number}.{len(attempt.files) + 1}:{name}"
            attempt.files[label] = content
            attempt.run.outputs.append(
                Output(
                    role=role,
                    path=file.path,
                    digest=content.digest,
                    size=content.size,
                    step=number,
                    label=label,
                )
            )


def _is_aside(file: WrittenFile, step: Step) -> bool:
    """Tells whether it is a depfile, a log, or what Python keeps of a module that it imports."""
    is_cache = file.output is None and "/__pycache__/" in f"/{file.path}"
    if is_cache and not any(re.search("compileall|py_compile", word) for word in step.words):
        return True
    return any(is_ignored(file.path, pattern) for pattern in step.asides)


def _other_name(path: str) -> str:
    """Keeps a file whose name is a role's from being taken for that role."""
    return f"./{path}" if path in [*Role] else path


def _status(
    recipe: Recipe, ending: Ending, limits: Limits, seconds: float
) -> tuple[RunStatus, str]:
    step = recipe.steps[ending.step]
    who = step.words[0] + (f" (step {ending.step + 1})" if len(recipe.steps) > 1 else "")
    if ending.trouble:
        return RunStatus.STOPPED, f"{who} could not be run. {ending.trouble[:1000].rstrip('.')}."
    if limit := ending.limit:
        excess = {
            "time": f"ran for more than {seconds:g} s (raise `timeout` if it needs that long)",
            "memory": f"needed more than {limits.memory >> 20:,} MiB of memory",
            "processes": f"started more than {limits.processes} processes and threads",
            "output": f"wrote more than {limits.output >> 20:,} MiB",
            "killed": "was killed because the machine ran out of memory",
            "deadlock": "waited for a lock that it held itself",
        }
        return RunStatus.STOPPED, f"{who} {excess[limit]}."
    if cause := _outside_cause(ending):
        return RunStatus.STOPPED, f"{who} was ended from outside, by {cause}."
    if ending.code < 0:
        with suppress(ValueError):
            return RunStatus.FAILED, f"{who} crashed with {signal.Signals(-ending.code).name}."
    if ending.code >> 28 == 0xC:  # The status with which Windows ends a process.
        return RunStatus.FAILED, f"{who} crashed with 0x{ending.code:X}."
    if ending.code:
        return RunStatus.FAILED, f"{who} exited with status {ending.code}."
    if ending.missing is not None:
        path = step.outputs[ending.missing].path
        return RunStatus.FAILED, f"{who} succeeded, but did not write {path} as a regular file."
    return RunStatus.OK, ""


def _outside_cause(ending: Ending) -> str | None:
    """Names what ended a run, if it did not end by itself."""
    if ending.code == _WINDOWS_CTRL_C:
        return "Ctrl-C"
    # A shell whose command got a signal exits with 128 more than its number.
    if name := _SENT_FROM_OUTSIDE.get(-ending.code if ending.code < 0 else ending.code - 128):
        return name
    killed = ending.code and _HELPER_KILLED.search(ending.log)
    return "a signal to a program that it had started" if killed else None
