"""Starts an agent in a sandbox and gives it builds, one at a time. Its answers are not trusted."""

import json
import math
import os
import select
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import IO, Annotated, Any, Literal

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from workers.executors.executor import Ending, Limits, SandboxError, WrittenFile
from workers.executors.linux.agent import wire
from workers.executors.spool import FileSpool
from workers.executors.workspace import StepFiles
from workers.stop import StoppedError, StopSignal

MAX_FILES = 1000
_SECONDS_TO_START = 300
_SECONDS_OF_GRACE = 60
_SECONDS_TO_END = 10


class Ready(BaseModel):
    """What this sandbox can do."""

    event: Literal["ready"]
    fixed_layout: bool
    cpus: int


class FileStart(BaseModel):
    event: Literal["file"]
    step: int = Field(ge=0)
    output: int | None = Field(ge=0)
    path: str = Field(max_length=4096)


class Done(Ending):
    event: Literal["done"]


_EVENT: TypeAdapter[Ready | FileStart | Done] = TypeAdapter(
    Annotated[Ready | FileStart | Done, Field(discriminator="event")]
)


@contextmanager
def open_session(
    command: list[str], environment: dict[str, str], setup: object, limits: Limits, stop: StopSignal
) -> Iterator["Session"]:
    """Starts an agent. Use it in one thread: bubblewrap ends with the thread that started it."""
    with tempfile.TemporaryFile() as errors:
        try:
            agent = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                env=environment,
                cwd="/",
                start_new_session=True,
            )
        except OSError as error:
            raise SandboxError(f"The sandbox did not start: {error}") from error
        try:
            yield Session(agent, errors, limits, setup, stop)
        finally:
            _end(agent)


class Session:
    def __init__(
        self,
        agent: "subprocess.Popen[bytes]",
        errors: IO[bytes],
        limits: Limits,
        setup: object,
        stop: StopSignal,
    ) -> None:
        assert agent.stdin and agent.stdout
        self._requests, self._answers = agent.stdin, agent.stdout.fileno()
        self._errors, self._limits, self._stop = errors, limits, stop
        self._poll = select.poll()
        self._poll.register(self._answers, select.POLLIN)
        self._buffer = bytearray()
        self._deadline = math.inf
        self._send(setup, _SECONDS_TO_START)
        ready = self._event(self._frame()[1])
        if not isinstance(ready, Ready):
            raise self._broken("it did not say that it was ready")
        self.abilities = ready

    def run(
        self,
        message: dict[str, Any],
        spool: FileSpool,
        on_stderr: Callable[[bytes], None] | None = None,
    ) -> tuple[Ending, list[WrittenFile]]:
        """Has the agent make one run. After a SandboxError, the session is of no use."""
        steps: Sequence[StepFiles] = message["step_files"]
        self._send(message, message["seconds"] * len(steps) + _SECONDS_OF_GRACE)
        files: list[WrittenFile] = []
        file: FileStart | None = None
        room = self._limits.output
        lists: dict[bytes, bytearray] = {}
        while True:
            kind, payload = self._frame()
            if kind == wire.STDERR and on_stderr:
                on_stderr(payload)
            elif kind in (wire.READS, wire.ABSENT) and message["watch"]:
                lists.setdefault(kind, bytearray()).extend(payload)
                if len(lists[kind]) > wire.MAX_READ_BYTES:
                    raise self._broken("its answer made no sense")
            elif kind == wire.DATA and file and len(payload) <= room:
                room -= len(payload)
                spool.write(payload)
            else:
                if file:
                    files.append(WrittenFile(file.step, file.output, file.path, spool.finish()))
                event = self._event(payload if kind == wire.EVENT else b"")
                if isinstance(event, Ending) and _declared(steps, event.step, event.missing):
                    if _left_out(steps, event, {(f.step, f.output) for f in files}):
                        raise self._broken("it left out an output without saying so")
                    said = {
                        k: v.decode(errors="replace").split("\0")[:-1] for k, v in lists.items()
                    }
                    event.reads, event.absent = said.get(wire.READS), said.get(wire.ABSENT, [])
                    return event, files
                if not isinstance(event, FileStart) or not _declared(
                    steps, event.step, event.output
                ):
                    raise self._broken("it answered with an output that was not asked for")
                if len(files) == MAX_FILES:
                    raise self._broken(f"the build has more than {MAX_FILES:,} outputs")
                file = event
                spool.begin()

    def _send(self, message: object, seconds: float) -> None:
        if self._stop.is_set():
            raise StoppedError
        self._deadline = time.monotonic() + seconds
        line = json.dumps(message).encode() + b"\n"
        with suppress(BrokenPipeError):  # Reading the answer finds out why.
            self._requests.write(line)
            self._requests.flush()

    def _event(self, payload: bytes) -> Ready | FileStart | Done:
        try:
            return _EVENT.validate_json(payload)
        except ValidationError:
            raise self._broken("its answer made no sense") from None

    def _frame(self) -> tuple[bytes, bytes]:
        kind, length = wire.HEADER.unpack(self._read(wire.HEADER.size))
        if length > wire.MAX_BYTES:
            raise self._broken("its answer made no sense")
        return kind, self._read(length)

    def _read(self, count: int) -> bytes:
        while len(self._buffer) < count:
            if self._stop.is_set():
                raise StoppedError
            if time.monotonic() > self._deadline:
                raise self._broken("it stopped answering")
            if self._poll.poll(100):
                data = os.read(self._answers, 1 << 16)
                if not data:
                    raise self._broken("it was killed")
                self._buffer += data
        data = bytes(self._buffer[:count])
        del self._buffer[:count]
        return data

    def _broken(self, otherwise: str) -> SandboxError:
        size = os.fstat(self._errors.fileno()).st_size
        said = os.pread(self._errors.fileno(), 1000, max(size - 1000, 0)).decode(errors="replace")
        # Docker follows the cause with a line about --help.
        lines = [line for line in said.splitlines() if line.strip() and "--help" not in line]
        return SandboxError(f"The sandbox failed: {lines[-1] if lines else otherwise}")


def _declared(steps: Sequence[StepFiles], step: int, output: int | None) -> bool:
    return step < len(steps) and (output is None or output < len(steps[step].outputs))


def _left_out(
    steps: Sequence[StepFiles], ending: Ending, sent: set[tuple[int, int | None]]
) -> bool:
    if ending.code or ending.limit or ending.trouble or ending.missing is not None:
        return False
    return any(
        (number, index) not in sent and index not in step.optional
        for number, step in enumerate(steps)
        for index in range(len(step.outputs))
    )


def _end(agent: "subprocess.Popen[bytes]") -> None:
    for pipe in (agent.stdin, agent.stdout):
        with suppress(BrokenPipeError):
            assert pipe
            pipe.close()
    try:
        agent.wait(_SECONDS_TO_END)
    except subprocess.TimeoutExpired:
        agent.kill()
        agent.wait()
