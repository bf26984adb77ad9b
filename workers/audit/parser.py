"""Has artifacts parsed by a child with limits and an empty environment, and checks its answers."""

import json
import os
import subprocess
import threading
import time
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import IO, Self, TypeVar

from pydantic import TypeAdapter

import bitcode
from bitcode.comparison import Comparison, Finding, Impact, Kind, conclude
from bitcode.inspection import LintFacts
from workers.executors.spool import SpooledFile
from workers.stop import StoppedError, StopSignal
from workers.toolchains.windows import PYTHON, bare_environment

SECONDS = 60
"""For explaining one pair of files. The child is ended if it takes half as long again."""
MAX_ANSWER_BYTES = 64 << 20

_START = "import sys; sys.path += sys.argv[1:]; from workers.audit.parser_child import main; main()"

_COMPARISON, _FLAG, _FACTS = TypeAdapter(Comparison), TypeAdapter(bool), TypeAdapter(LintFacts)

T = TypeVar("T")


class _NoAnswerError(Exception):
    pass


def explain(a: Path, b: Path) -> Comparison:
    """How B differs from A. Whatever goes wrong makes the impact `unknown`."""
    try:
        with a.open("rb") as file_a, b.open("rb") as file_b, Parser() as parser:
            return parser.compare(SpooledFile.of(file_a), SpooledFile.of(file_b))
    except OSError as error:
        return unexplained("BYTES", f"a file could not be read: {error.strerror}")


def unexplained(record: str, summary: str) -> Comparison:
    return conclude((), [Finding(Kind.UNEXPLAINED, Impact.UNKNOWN, "file", record, 1, summary)])


class Parser:
    """Answers one thread's questions about files, in a child that is started when it is needed."""

    def __init__(self, stop: StopSignal | None = None, seconds: float = SECONDS) -> None:
        self._stop, self._seconds = stop or threading.Event(), seconds
        self._child: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._end()

    def compare(self, a: SpooledFile, b: SpooledFile) -> Comparison:
        if a.digest == b.digest:
            return conclude((), ())
        try:
            found = self._ask(_COMPARISON, "compare", [a, b], seconds=self._seconds)
        except _NoAnswerError as error:
            return unexplained(
                "BYTES", f"the files differ, but the parser could not say how: {error}"
            )
        # The digests have decided that they differ, whatever the child says.
        if found.identical or found.impact is Impact.NONE or not found.findings:
            return unexplained("BYTES", "the files differ, but no difference was found in them")
        return found

    def has_debug_info(self, blob: SpooledFile) -> bool:
        with suppress(_NoAnswerError):
            return self._ask(_FLAG, "has_debug_info", [blob])
        return False

    def lint_facts(self, blob: SpooledFile, path: str) -> LintFacts | None:
        """Gives what the lints need of a module, or None if it could not be read."""
        with suppress(_NoAnswerError):
            return self._ask(_FACTS, "lint_facts", [blob], path=path)
        return None

    def _ask(
        self, kind: TypeAdapter[T], job: str, blobs: list[SpooledFile], **options: object
    ) -> T:
        try:
            child = self._child = self._child or _start()
            assert child.stdin and child.stdout
            child.stdin.write(json.dumps([job, [b.size for b in blobs], options]).encode() + b"\n")
            for blob in blobs:
                child.stdin.writelines(blob.pieces())
            child.stdin.flush()
            line = self._line(child.stdout)
        except (OSError, _NoAnswerError) as error:
            self._end()
            raise _NoAnswerError(error) from error
        except StoppedError:
            self._end()  # Or the next question would get this one's answer.
            raise
        try:
            return kind.validate_json(line)
        except ValueError as error:
            raise _NoAnswerError("it failed, perhaps for lack of memory") from error

    def _line(self, pipe: IO[bytes]) -> bytes:
        """Reads on a thread, since Windows cannot wait for a pipe. It ends with the child."""
        answers = SimpleQueue[bytes]()

        def read() -> None:
            with suppress(OSError, ValueError):  # The pipe was closed first.
                answers.put(pipe.readline(MAX_ANSWER_BYTES))

        threading.Thread(target=read, daemon=True).start()
        deadline = time.monotonic() + 1.5 * self._seconds
        while not self._stop.is_set():
            if time.monotonic() > deadline:
                raise _NoAnswerError(f"it took more than {self._seconds:g} s")
            with suppress(Empty):
                if (line := answers.get(timeout=0.1)).endswith(b"\n"):
                    return line
                is_long = len(line) == MAX_ANSWER_BYTES
                raise _NoAnswerError("it gave too long an answer" if is_long else "it crashed")
        raise StoppedError

    def _end(self) -> None:
        if self._child:
            with suppress(OSError), self._child as child:
                child.kill()
            self._child.wait()
        self._child = None


def _start() -> "subprocess.Popen[bytes]":
    # -S hides the installed packages, so the child is told where the two that it needs are.
    specs = bitcode.__spec__, find_spec("elftools")
    packages = [Path(spec.origin).parents[1] for spec in specs if spec and spec.origin]
    return subprocess.Popen(
        [PYTHON, "-I", "-S", "-B", "-c", _START, *packages],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=bare_environment() if os.name == "nt" else {},
        cwd="/",
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
    )
