"""Runs the user's own build on Linux, watched, with its own input, output and signals."""

import os
import select
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NoReturn

from app.inputs.catalog import Catalog
from app.recording.manifest import Recording
from app.recording.watched import WatchedBuild
from workers.errors import TroubleError
from workers.trace import linux, seccomp
from workers.trace.build_watcher import BuildWatcher

# A terminal sends these to the build as well as to us. Others are meant for it, so we pass them on.
_FROM_TERMINAL = (signal.SIGINT, signal.SIGQUIT)
_PASSED_ON = (signal.SIGTERM, signal.SIGHUP)


def record_build(command: Sequence[str], catalog: Catalog) -> Recording:
    # Where only an ancestor may read a process's memory, the build's orphans must stay ours.
    linux.set_flag(linux.PR_SET_CHILD_SUBREAPER, 1)
    build = WatchedBuild(catalog)
    watcher = BuildWatcher(build.started)
    if (pid := watcher.fork()) == 0:
        _become(command, watcher)
    if not watcher.listener:
        os.waitpid(pid, 0)
        raise TroubleError(
            f"the build cannot be watched, since {watcher.obstacle}. That needs Linux 5.8 on "
            "x86-64 or ARM64, with no other watcher such as an outer `shaderaudit record`. "
            "Give `check` the build's log or its compile_commands.json instead"
        )
    try:
        with _signals_left_to(pid) as signals:
            status = watcher.follow(pid)
    finally:
        _release(watcher.listener)
    if signals or status - 128 in (*_FROM_TERMINAL, *_PASSED_ON, signal.SIGKILL):
        return Recording(status or 128 + signals[0], is_cut_short=True)
    return build.recording(watcher, status)


def _become(command: Sequence[str], watcher: BuildWatcher) -> NoReturn:
    status = 126
    try:
        if watcher.is_watched:
            for number in linux.IGNORED_BY_PYTHON:
                signal.signal(number, signal.SIG_DFL)
            os.execvp(command[0], list(command))
    except OSError as error:
        print(f"shaderaudit: {command[0]}: {error.strerror}", file=sys.stderr, flush=True)
        status += isinstance(error, FileNotFoundError)
    finally:
        os._exit(status)


@contextmanager
def _signals_left_to(pid: int) -> Iterator[list[int]]:
    """Lets the build decide what a signal does, and lists those that come."""
    received: list[int] = []

    def handle(number: int, frame: object) -> None:
        received.append(number)
        if number in _PASSED_ON:
            with suppress(ProcessLookupError):
                os.kill(pid, number)

    earlier = {number: signal.signal(number, handle) for number in (*_FROM_TERMINAL, *_PASSED_ON)}
    try:
        yield received
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def _release(listener: seccomp.Listener) -> None:
    """Leaves a process behind for as long as a server that the build started lives, as sccache's.

    With no listener, such a server could never open a file again.
    """
    poll = select.poll()
    poll.register(listener, select.POLLIN)
    if not listener.has_ended() and os.fork() == 0:
        try:
            os.setsid()
            os.chdir("/")
            # Whoever reads our output waits until every copy of it is closed.
            os.closerange(0, listener.fileno())
            os.closerange(listener.fileno() + 1, os.sysconf("SC_OPEN_MAX"))
            while poll.poll()[0][1] & select.POLLIN:
                if call := listener.receive():
                    listener.resume(call)
        finally:
            os._exit(0)
    listener.close()
