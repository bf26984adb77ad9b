"""Watches a build on Linux, by stopping each of its processes as it starts a program."""

import os
import select
import signal
import socket
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NoReturn

from app.recording.watcher import BuildProcess, Execution, Observer
from workers.errors import TroubleError
from workers.trace import linux, seccomp

# A terminal sends these to the build as well as to us. Others are meant for it, so we pass them on.
_FROM_TERMINAL = (signal.SIGINT, signal.SIGQUIT)
_PASSED_ON = (signal.SIGTERM, signal.SIGHUP)


def run_watched(command: Sequence[str], observer: Observer) -> int:
    # Where only an ancestor may read a process's memory, the build's orphans must stay ours.
    linux.set_flag(linux.PR_SET_CHILD_SUBREAPER, 1)
    pid, listener = _start(command)
    try:
        with _signals_left_to(pid) as wakeup:
            status = _listen(pid, listener, wakeup, observer)
    finally:
        _release(listener)
    return 128 - status if status < 0 else status


def _start(command: Sequence[str]) -> tuple[int, seccomp.Listener]:
    """`subprocess` cannot do this: it waits for an exec that is itself waiting for us."""
    ours, theirs = socket.socketpair()
    with ours, theirs:
        pid = os.fork()
        if pid == 0:
            _become(command, theirs)
        theirs.close()
        message, descriptors, _, _ = socket.recv_fds(ours, 1024, 1)
    if not descriptors:
        os.waitpid(pid, 0)
        raise TroubleError(
            f"this system does not let a build be watched ({message.decode()}). That needs Linux "
            "5.8 on x86-64 or ARM64, with no other watcher such as an outer `shaderaudit record`. "
            "Give `check` the build's log or its compile_commands.json instead"
        )
    return pid, seccomp.Listener(descriptors[0])


def _become(command: Sequence[str], channel: socket.socket) -> NoReturn:
    status = 126
    try:
        try:
            socket.send_fds(channel, [b"."], [seccomp.watch(("execve", "execveat"))])
        except OSError as error:
            channel.sendall(str(error.strerror).encode())
        else:
            # Python ignores these two, and the build would inherit that.
            for number in (signal.SIGPIPE, signal.SIGXFSZ):
                signal.signal(number, signal.SIG_DFL)
            os.execvp(command[0], list(command))
    except OSError as error:
        print(f"shaderaudit: {command[0]}: {error.strerror}", file=sys.stderr, flush=True)
        status += isinstance(error, FileNotFoundError)
    finally:
        os._exit(status)


@contextmanager
def _signals_left_to(pid: int) -> Iterator[socket.socket]:
    """Lets the build decide what a signal does. The socket is readable once one has come."""

    def handle(number: int, frame: object) -> None:
        if number in _PASSED_ON:
            with suppress(ProcessLookupError):
                os.kill(pid, number)

    numbers = (*_FROM_TERMINAL, *_PASSED_ON, signal.SIGCHLD)
    reader, writer = socket.socketpair()
    with reader, writer:
        writer.setblocking(False)
        earlier = {number: signal.signal(number, handle) for number in numbers}
        signal.set_wakeup_fd(writer.fileno(), warn_on_full_buffer=False)
        try:
            yield reader
        finally:
            signal.set_wakeup_fd(-1)
            for number, handler in earlier.items():
                signal.signal(number, handler)


def _listen(pid: int, listener: seccomp.Listener, wakeup: socket.socket, observer: Observer) -> int:
    poll = select.poll()
    poll.register(listener, select.POLLIN)
    poll.register(wakeup, select.POLLIN)
    while (status := _reap().get(pid)) is None:
        for descriptor, events in poll.poll():
            if descriptor == wakeup.fileno():
                wakeup.recv(4096)
            elif events & select.POLLIN and (call := listener.receive()):
                try:
                    _observe(call, observer)
                finally:
                    listener.resume(call)
    return status


def _reap() -> dict[int, int]:
    """The exit code of each child that has ended: the build, or an orphan of it."""
    ended = {}
    with suppress(ChildProcessError):
        while (child := os.waitpid(-1, os.WNOHANG))[0]:
            ended[child[0]] = os.waitstatus_to_exitcode(child[1])
    return ended


def _observe(call: seccomp.SystemCall, observer: Observer) -> None:
    relative_to, path, words, environment = (
        call.arguments if call.name == "execveat" else (seccomp.AT_FDCWD, *call.arguments)
    )[:4]
    try:
        with seccomp.Caller(call.pid) as caller:
            program = Path(caller.folder(relative_to), os.fsdecode(caller.string(path)))
            # A search of PATH tries each folder in turn.
            if not (os.access(program, os.X_OK) and program.is_file()):
                return

            def variables() -> dict[str, str]:
                pairs = (os.fsdecode(text).partition("=") for text in caller.strings(environment))
                return {name: value for name, _, value in pairs}

            argv = [*map(os.fsdecode, caller.strings(words))] or [str(program)]
            observer.started(
                Execution(
                    str(program), argv, caller.folder(), variables, lambda: _lineage(call.pid)
                )
            )
    except (OSError, ValueError):
        # The build must go on whatever we cannot read. A process that has gone started nothing.
        with suppress(OSError):
            observer.missed(Path(f"/proc/{call.pid}/comm").read_text(errors="replace").strip())


def _lineage(pid: int) -> list[BuildProcess]:
    """Each key is an id and a start time, since a long build uses an id many times."""
    lineage = []
    with suppress(OSError):
        while pid not in (0, 1, os.getpid()):
            start, _, rest = os.fsdecode(Path(f"/proc/{pid}/stat").read_bytes()).rpartition(")")
            fields = rest.split()
            lineage.append(BuildProcess((pid, fields[19]), start.partition("(")[2]))
            pid = int(fields[1])
    return lineage


def _release(listener: seccomp.Listener) -> None:
    """Leaves a process behind for as long as a server that the build started lives, as sccache's.

    With no listener, such a server could never start a program again.
    """
    poll = select.poll()
    poll.register(listener, select.POLLIN)
    in_use = not any(events & select.POLLHUP for _, events in poll.poll(0))
    if in_use and os.fork() == 0:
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
