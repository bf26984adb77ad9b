"""The child process that parses artifacts: it answers each request on stdin with a line of JSON."""

import dataclasses
import json
import sys
from collections.abc import Callable
from contextlib import suppress
from itertools import islice

import bitcode
from bitcode.formats import read_lint_facts

MAX_MEMORY = 4 << 30

_SHADERS_TRIED = 20
_SECONDS_TO_UNPACK = 2


def _holds_debug_info(data: bytes) -> bool:
    """Also tries the first shaders inside a pack. The answer only decides a piece of advice."""
    if bitcode.has_debug_info(data):
        return True
    with suppress(bitcode.LimitError):
        held = bitcode.unpack(data, seconds=_SECONDS_TO_UNPACK)
        shaders = (each for each in held if each.member and each.is_shader)
        return any(bitcode.has_debug_info(each.data) for each in islice(shaders, _SHADERS_TRIED))
    return False


_JOBS: dict[str, Callable[..., object]] = {
    "compare": bitcode.compare,
    "has_debug_info": _holds_debug_info,
    "lint_facts": read_lint_facts,
}


def _limit_itself() -> None:
    if sys.platform == "win32":
        from workers.executors.windows.kernel import JobObject

        JobObject(MAX_MEMORY, processes=1).join()
        return
    import resource
    import signal

    from workers.trace import linux

    linux.set_flag(linux.PR_SET_PDEATHSIG, signal.SIGKILL)
    for kind, most in (
        (resource.RLIMIT_AS, MAX_MEMORY),
        (resource.RLIMIT_FSIZE, 0),
        (resource.RLIMIT_CORE, 0),
        (resource.RLIMIT_NPROC, 0),
    ):
        with suppress(ValueError):  # It is lower already.
            resource.setrlimit(kind, (most, most))


def main() -> None:
    _limit_itself()
    while line := sys.stdin.buffer.readline():
        job, sizes, options = json.loads(line)
        files = [sys.stdin.buffer.read(size) for size in sizes]
        answer = None
        with suppress(Exception):  # The next file may well be readable.
            answer = _JOBS[job](*files, **options)
        text = json.dumps(answer, default=dataclasses.asdict, ensure_ascii=False)
        sys.stdout.buffer.write(text.encode(errors="replace") + b"\n")
        sys.stdout.buffer.flush()
