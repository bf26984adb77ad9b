"""Runs one command in a job object, and leaves no process of it alive."""

import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from queue import Empty, Queue
from typing import IO, Literal

from workers.executors.executor import SandboxError
from workers.stop import StoppedError, StopSignal

assert sys.platform == "win32"

from workers.executors.windows.kernel import JobObject  # noqa: E402

_CREATE_SUSPENDED = 0x4
_LOOK_EVERY = 0.05
_SECONDS_TO_END = 30

Sink = Callable[[bytes], None]
Limit = Literal["time", "memory", "processes"]


def run_command(
    job: JobObject,
    argv: Sequence[str],
    environment: Mapping[str, str],
    directory: Path,
    seconds: float,
    sinks: tuple[Sink, Sink],
    stop: StopSignal,
) -> tuple[int, Limit | None]:
    """Gives the exit status and the limit that stopped it. `sinks` get its stdout and stderr."""
    process = subprocess.Popen(
        argv,
        env=environment,
        cwd=directory,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        # In a group of its own it gets no Ctrl-C, which would look like a failed compile.
        creationflags=_CREATE_SUSPENDED | subprocess.CREATE_NEW_PROCESS_GROUP,
    )
    assert process.stdout and process.stderr
    output = _PipeReader({process.stdout: sinks[0], process.stderr: sinks[1]})
    deadline = time.monotonic() + seconds
    limit: Limit | None = None
    try:
        job.adopt(process.pid)
        while not limit and process.poll() is None:
            if stop.is_set():
                raise StoppedError
            if output.open_pipes:
                output.deliver()
            else:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_LOOK_EVERY)
            limit = "time" if time.monotonic() > deadline else job.limit_reached()
        _end(job, output, discard=False)
        return process.wait(), limit or job.limit_reached()
    finally:
        if process.poll() is None:
            process.kill()
        _end(job, output, discard=True)


def _end(job: JobObject, output: "_PipeReader", *, discard: bool) -> None:
    job.terminate()
    deadline = time.monotonic() + _SECONDS_TO_END
    while output.open_pipes or not job.is_empty():
        if time.monotonic() > deadline:
            raise SandboxError("a process that it started could not be ended")
        if output.open_pipes:
            output.deliver(discard=discard)
        else:
            time.sleep(0.002)


class _PipeReader:
    """Reads each pipe on a thread, since Windows cannot wait for several of them at once."""

    def __init__(self, sinks: Mapping[IO[bytes], Sink]) -> None:
        self.open_pipes = len(sinks)
        self._pieces: Queue[tuple[Sink, bytes]] = Queue(64)
        for pair in sinks.items():
            threading.Thread(target=self._read, args=pair, daemon=True).start()

    def deliver(self, *, discard: bool = False) -> None:
        """Hands one piece to its sink, on the calling thread, if one comes soon."""
        try:
            sink, data = self._pieces.get(timeout=_LOOK_EVERY)
        except Empty:
            return
        if not data:
            self.open_pipes -= 1
        elif not discard:
            sink(data)

    def _read(self, pipe: IO[bytes], sink: Sink) -> None:
        with suppress(OSError), pipe:
            while data := os.read(pipe.fileno(), 1 << 16):
                self._pieces.put((sink, data))
        self._pieces.put((sink, b""))
