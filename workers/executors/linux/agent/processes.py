"""Starts one step, runs it under the limits, and leaves no process of it alive."""

import importlib
import os
import re
import select
import signal
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from workers.trace import linux
from workers.trace.watcher import Watcher

_LOOK_EVERY = 0.1
_PAGE = os.sysconf("SC_PAGE_SIZE")
_MAX_SHIFT = 1 << 16
_WAITS_FOR_A_LOCK = re.compile(rb"(202|98) 0x\w+ 0x80 0x2 0x0 ")
"""How /proc shows a wait, with no timeout, for a mutex that only this process can release."""


def spawn(
    argv: list[str],
    environment: dict[str, str],
    watcher: Watcher | None,
    settle: Callable[[], None],
    streams: Sequence[int],
) -> int:
    """`settle` is called in the thread that starts the program, for what that will inherit."""

    def start() -> int:
        settle()
        return linux.spawn(argv, environment, streams)

    return watcher.spawn(start) if watcher else start()


def fork_compile(
    argv: list[str],
    environment: dict[str, str],
    watcher: Watcher | None,
    settle: Callable[[], None],
    streams: Sequence[int],
) -> int:
    """Does what `python DRIVER LIBRARY ARGUMENT...` would, but spares each build Python's start."""
    settle()
    compile_once = _compiler(*argv[:2])
    child = watcher.fork() if watcher else os.fork()
    if child:
        return child
    code = 1
    try:
        os.setpgid(0, 0)
        for number, descriptor in enumerate(streams):
            os.dup2(descriptor, number)
        os.closerange(3, os.sysconf("SC_OPEN_MAX"))
        linux.drop_capabilities()
        os.environ.update(environment)
        time.tzset()
        # Forks share their parent's layout, so that like builds would all be caught or all missed.
        # ASLR moves the start of a new process's heap, and this moves the end of ours.
        linux.call("malloc", int.from_bytes(os.urandom(4), "little") % _MAX_SHIFT)
        code = compile_once(argv[2:])
    except BaseException as error:
        os.write(2, f"{error!r}\n".encode())
    finally:
        os._exit(code)


@cache
def _compiler(script: str, path: str) -> Callable[[list[str]], int]:
    folder, _, name = script.rpartition("/")
    sys.path.append(folder)
    driver = importlib.import_module(name.removesuffix(".py"))
    library = driver.load(path)
    return lambda arguments: int(driver.compile_once(library, arguments))


def choose_next_pid(*, odd: bool) -> None:
    """Makes the next process id odd or even, so that two runs cannot get the same by chance.

    Every sandbox counts its processes from 1, and an id can only be skipped by using it up.
    """
    with suppress(OSError), open("/proc/loadavg", "rb", 0) as load:
        if int(load.read(100).split()[-1]) % 2 == odd:
            os.posix_spawn("/", ["/"], {})


def run_step(
    start: Callable[[Sequence[int]], int],
    seconds: float,
    limits: dict[str, int],
    on_stdout: Callable[[bytes], None],
    on_stderr: Callable[[bytes], None],
    watcher: Watcher | None,
    *,
    may_deadlock: bool,
) -> tuple[int, str | None]:
    """Gives the exit status (minus the signal, if one ended it), and the limit that it ran into."""
    (out, out_end), (err, err_end) = os.pipe(), os.pipe()
    readers = {out: on_stdout, err: on_stderr}
    streams = os.open(os.devnull, os.O_RDONLY), out_end, err_end
    try:
        try:
            child = start(streams)
        finally:
            for descriptor in streams:
                os.close(descriptor)
        deadline = time.monotonic() + seconds
        code, limit = _watch(child, _Events(readers, watcher), deadline, limits, may_deadlock)
        _end_all()
        for pipe, reader in readers.items():
            while data := os.read(pipe, 1 << 16):
                reader(data)
        return code, limit
    finally:
        _end_all()
        os.close(out)
        os.close(err)
        if watcher:
            watcher.end_step()


class _Events:
    """What the agent waits for during a step: its output, its watched calls, and the worker."""

    def __init__(
        self, readers: dict[int, Callable[[bytes], None]], watcher: Watcher | None
    ) -> None:
        self._readers, self._watcher = dict(readers), watcher
        self._calls = [watcher.listener.fileno()] if watcher and watcher.listener else []
        self._poll = select.poll()
        for descriptor in (0, *readers, *self._calls):
            self._poll.register(descriptor, select.POLLIN)
        self._pause = 0.0001

    def serve(self, until: float) -> None:
        """Waits a short while, and deals with whatever comes."""
        if not self._readers:
            # Pipes close just before their process can be waited for, or it closed them itself.
            select.select([0, *self._calls], [], [], self._pause)
            self._pause = min(1.5 * self._pause, _LOOK_EVERY)
        poll, watcher = self._poll.poll, self._watcher
        milliseconds = _LOOK_EVERY * 1000 if self._readers else 0
        only_a_call = [(descriptor, select.POLLIN) for descriptor in self._calls]
        # A compile makes hundreds of calls, and waits for the answer to each.
        while (ready := poll(milliseconds)) and ready == only_a_call and time.monotonic() < until:
            assert watcher
            watcher.serve()
        for descriptor, events in ready:
            self._take(descriptor, events)

    def _take(self, descriptor: int, events: int) -> None:
        if descriptor == 0:  # Nothing is sent during a build: the worker has gone, or given up.
            sys.exit(0)
        if descriptor in self._readers and (data := os.read(descriptor, 1 << 16)):
            self._readers[descriptor](data)
        elif self._watcher and descriptor in self._calls and events & select.POLLIN:
            self._watcher.serve()
        elif events & select.POLLHUP:  # The pipe is closed, or no watched process is left.
            self._poll.unregister(descriptor)
            self._readers.pop(descriptor, None)
            self._calls = [each for each in self._calls if each != descriptor]


def _watch(
    child: int, events: _Events, deadline: float, limits: dict[str, int], may_deadlock: bool
) -> tuple[int, str | None]:
    next_look = time.monotonic() + _LOOK_EVERY
    while True:
        events.serve(next_look)
        ended, status, usage = os.wait4(child, os.WNOHANG)
        if ended:
            code = os.waitstatus_to_exitcode(status)
            return code, _limit_reached(code, usage.ru_maxrss << 10, limits) if code else None
        if (now := time.monotonic()) >= next_look:
            next_look = now + _LOOK_EVERY
            if limit := "time" if now >= deadline else _exceeded(limits):
                return -signal.SIGKILL, limit
            if may_deadlock and _has_deadlock():
                return -signal.SIGKILL, "deadlock"


def _has_deadlock() -> bool:
    """Looks for a process whose only thread waits for a lock that it holds itself."""
    for process, (threads, _) in _descendants().items():
        with suppress(OSError):
            call = Path(f"/proc/{process}/syscall").read_bytes() if threads == 1 else b""
            if _WAITS_FOR_A_LOCK.match(call) and _descendants().get(process, (0,))[0] == 1:
                return True
    return False


def _limit_reached(code: int, peak: int, limits: dict[str, int]) -> str | None:
    """Names the limit that a failed step was seen to reach. What its log says is no evidence."""
    global _oom_kills
    if code == -signal.SIGXFSZ:
        return "output"
    if code == -signal.SIGKILL and (count := _count_oom_kills()) != _oom_kills:
        _oom_kills = count
        return "killed"
    return "memory" if peak > limits["memory"] else _exceeded(limits)


def _count_oom_kills() -> bytes:
    """Reads how many processes the kernel has ended for lack of memory."""
    with suppress(OSError):
        return Path("/proc/vmstat").read_bytes().partition(b"oom_kill ")[2].partition(b"\n")[0]
    return b""


_oom_kills = _count_oom_kills()


def _exceeded(limits: dict[str, int]) -> str | None:
    found = _descendants().values()
    if sum(threads for threads, _ in found) > limits["processes"]:
        return "processes"
    return "memory" if sum(resident for _, resident in found) > limits["memory"] else None


def _descendants() -> dict[int, tuple[int, int]]:
    """The number of threads and the resident bytes of each process beneath this one."""
    children: dict[int, list[int]] = {}
    usage = {}
    for entry in Path("/proc").iterdir():
        if entry.name.isdigit():
            with suppress(OSError, IndexError):
                fields = (entry / "stat").read_bytes().rpartition(b")")[2].split()
                usage[int(entry.name)] = int(fields[17]), int(fields[21]) * _PAGE
                children.setdefault(int(fields[1]), []).append(int(entry.name))
    found = children.pop(os.getpid(), [])
    for process in found:
        found += children.pop(process, [])
    return {process: usage[process] for process in found}


def _end_all() -> None:
    """Orphans become our children, so once we have none, nothing of the build is left."""
    with suppress(ChildProcessError):
        while True:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                # The first process of a sandbox can end all the others at once.
                for process in [-1] if os.getpid() == 1 else _descendants():
                    with suppress(ProcessLookupError):
                        os.kill(process, signal.SIGKILL)
                os.waitpid(-1, 0)
