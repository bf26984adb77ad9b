"""Starts and watches a command in the sandbox of `rebuild`, under the conditions of one run."""

import ctypes
import hashlib
import mmap
import os
import pwd
import select
import signal
import socket
import subprocess
import sysconfig
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import pairwise
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import NoReturn

from workers.executors.executor import SECONDS_AHEAD
from workers.executors.linux.conditions import (
    OTHER_HOST,
    OTHER_USER,
    heap_shift,
    joined_lists,
    libfaketime,
    varied_variables,
    with_heap_shift,
)
from workers.executors.workspace import is_program
from workers.model.conditions import Conditions, Variation
from workers.rebuild.sandbox import bind
from workers.trace import linux, process_memory
from workers.trace.actions import ActionStep
from workers.trace.build_watcher import BuildWatcher, SeenCommand
from workers.trace.seccomp import SystemCall
from workers.trace.watcher import USES, Watcher, path_of

TEMPORARY = "/tmp/shaderaudit-tmp"
"""The build's TMPDIR. What it leaves there is no output."""

_OTHER_ID = 4321
"""How much greater the other user's id is."""
# The two names are equally long, so that one can be written over the other: see `_spare_jemalloc`.
_CLOCK, _NO_CLOCK = "/dev/clock-on.so", "/dev/clock-no.so"
_NO_CACHE = {"CCACHE_DISABLE": "1", "SCCACHE_RECACHE": "1", "BUILDCACHE_DISABLE": "1"}
_PR_CAP_AMBIENT, _RAISE = 47, 2
_RIGHTS_TO_FILES = (0, 1, 3)
"""CAP_CHOWN, CAP_DAC_OVERRIDE and CAP_FOWNER."""


@dataclass(frozen=True, slots=True)
class RebuildConditions(Conditions):
    """How a run departs from what the user would get. The defaults depart in nothing."""

    seconds_ahead: int = SECONDS_AHEAD
    """How far the variation `time` moves a clock that is not pinned."""
    fixed_heap: bool = False
    """Turns ASLR off."""
    random_seed: int | None = None
    """Decides what `getrandom` and /dev/urandom give."""
    shift: str = field(default_factory=heap_shift, compare=False)
    """Drawn once, since a repeat's variables are worked out from those of the whole run."""

    @property
    def other_user(self) -> bool:
        return Variation.USER in self.variations

    def environment(self, own: Mapping[str, str]) -> dict[str, str]:
        """Gives a whole build's variables, from the user's own."""
        ours = varied_variables(self, _CLOCK if libfaketime() else None, self.seconds_ahead)
        ours = with_heap_shift(ours, self, self.shift)
        if "FAKETIME" in ours:
            ours["FAKE_UTIME"] = "0"  # Or `touch` would date a file in the future.
        if self.other_user:
            ours["HOSTNAME"] = OTHER_HOST
        if Variation.ENVIRONMENT in self.variations:
            ours["PATH"] = f"{own.get('PATH', os.defpath)}:/nonexistent"
        return {**own, **_NO_CACHE, "TMPDIR": TEMPORARY, **ours, **joined_lists(own, ours)}

    def apply(self) -> None:
        """Changes the sandbox. Its first process calls this once, before it starts a command."""
        signal.set_wakeup_fd(-1)
        Path(TEMPORARY).mkdir(0o700, exist_ok=True)
        if library := libfaketime():
            Path(_CLOCK).symlink_to(library)
            multiarch = sysconfig.get_config_var("MULTIARCH") or ""
            harmless = (Path(f, "libm.so.6") for f in (f"/usr/lib/{multiarch}", "/usr/lib64"))
            Path(_NO_CLOCK).symlink_to(next(filter(Path.exists, harmless), "/usr/lib/libm.so.6"))
        if self.other_user:
            socket.sethostname(OTHER_HOST)
            number = os.getuid() + _OTHER_ID
            entry = f"{OTHER_USER}:x:{number}:{os.getgid()}::{_home()}:/bin/sh\n"
            _lay_over("/etc/passwd", lambda old: entry.encode() + old)
            _lay_over("/etc/hostname", lambda old: f"{OTHER_HOST}\n".encode())
            _lay_over("/etc/hosts", lambda old: f"127.0.0.1 {OTHER_HOST}\n".encode() + old)
        for _ in range(41 if Variation.PID in self.variations else 0):  # Each thread uses up an id.
            (thread := threading.Thread()).start()
            thread.join()
        if self.random_seed is not None:
            numbers = hashlib.shake_128(b"%d" % self.random_seed).digest(1 << 18)
            for device in ("/dev/random", "/dev/urandom"):
                _lay_over(device, lambda _: numbers)
        if self.fixed_heap:
            with suppress(OSError):
                linux.call("personality", linux.ADDR_NO_RANDOMIZE)
        if Variation.CPUS in self.variations:
            os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])

    def launch(self, watcher: Watcher, work: Callable[[], object]) -> int:
        """Calls `work` in a watched child with a user namespace of its own, and gives its id."""
        ours, theirs = socket.socketpair()
        with ours, theirs:
            if (child := watcher.fork()) == 0:
                self._become(work, theirs)
            theirs.close()
            if not watcher.listener:
                raise RuntimeError(f"the build cannot be watched, since {watcher.obstacle}")
            if failure := ours.recv(200).strip():
                raise RuntimeError(f"no user namespace could be made ({failure.decode()})")
            user = os.getuid()
            seen_as = user + _OTHER_ID * self.other_user
            Path(f"/proc/{child}/uid_map").write_text(_id_map("uid_map", user, seen_as))
            Path(f"/proc/{child}/gid_map").write_text(_id_map("gid_map", 0, 0))
            ours.send(b".")
        return child

    def _become(self, work: Callable[[], object], line: socket.socket) -> NoReturn:
        try:
            was_root = os.getuid() == 0
            try:
                linux.call("unshare", linux.CLONE_NEWUSER | linux.CLONE_NEWNS)
            except OSError as error:
                line.send(str(error.strerror).encode())
                os._exit(126)
            line.send(b" ")
            line.recv(1)
            if was_root and self.other_user:
                _keep_rights_to_files()
            for number in (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT, signal.SIGTERM):
                signal.signal(number, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_SETMASK, ())
            work()
        finally:
            os._exit(127)


def execute(step: ActionStep) -> None:
    """Replaces this process with the step's program. It returns if that cannot be started."""
    try:
        os.chdir(step.directory)
        os.execve(*_invocation(step))
    except OSError as error:
        os.write(2, os.fsencode(f"{step.words[0]}: {error.strerror}\n"))


def _invocation(step: ActionStep) -> tuple[str, list[str], dict[str, str]]:
    words = step.with_redirects(step.program) if step.redirects else step.words
    program = words[0] if step.redirects else step.program
    return program, words, step.environment | {"PWD": step.directory}


class StepStarter(Watcher):
    """Runs many steps in turn under one set of conditions, and keeps no account of their files.

    One child enters the user namespace and then starts every step. That saves a fork of Python and
    two namespaces for each, which is much beside a small compile.
    """

    calls = ("open", "openat")

    def __init__(self, conditions: RebuildConditions) -> None:
        reverse = Variation.ORDER in conditions.variations
        super().__init__(reverse_listings=reverse, random_seed=conditions.random_seed)
        self._line, theirs = Pipe()
        with theirs:
            self._child = conditions.launch(self, partial(_start_steps, theirs))

    def run(self, steps: Sequence[ActionStep]) -> int:
        """Gives the status of the first that fails, or else 0. -1 means that one did not run."""
        assert self.listener
        poll = select.poll()
        for each in (self._line, self.listener):
            poll.register(each, select.POLLIN)
        with suppress(EOFError, ConnectionError):
            self._line.send(steps)
            while self._line.fileno() not in dict(poll.poll()):
                self.serve()
            status: int = self._line.recv()
            return status
        return -1

    def close(self) -> None:
        self._line.close()
        os.waitpid(self._child, 0)

    def see(self, call: SystemCall) -> None:
        if call.name and path_of(call, USES[call.name][0]) == _CLOCK.encode():
            _spare_jemalloc(call)


def _start_steps(line: Connection) -> None:
    # A step could reach our folders through the descriptors that this process has inherited.
    os.closerange(3, line.fileno())
    os.closerange(line.fileno() + 1, os.sysconf("SC_OPEN_MAX"))
    while True:
        status = 0
        for step in line.recv():
            program, words, env = _invocation(step)
            status = status or subprocess.call(
                words, executable=program, env=env, cwd=step.directory
            )
            with suppress(ProcessLookupError):  # Such as a compiler cache's server.
                os.kill(-1, signal.SIGKILL)
        line.send(status)


class RebuildWatcher(BuildWatcher):
    """Also decides which programs get libfaketime, and notes those that go without."""

    def __init__(
        self, conditions: RebuildConditions, on_start: Callable[[SeenCommand], None], store: Path
    ) -> None:
        reverse = Variation.ORDER in conditions.variations
        super().__init__(
            on_start, store, reverse_listings=reverse, random_seed=conditions.random_seed
        )
        self._with_clock: set[SeenCommand] = set()

    def opening(self, call: SystemCall, path: bytes) -> None:
        if path == _CLOCK.encode() and not _spare_jemalloc(call):
            self._with_clock.add(self._processes[call.pid].command)

    def without_clock(self) -> list[str]:
        """Names the programs that never loaded libfaketime.

        They are linked statically, have jemalloc, or were started without our variables.
        """
        programs = {command.program for command in self.commands if command not in self._with_clock}
        names = (os.fsencode(Path(each).name) for each in programs if _kernel_can_start(each))
        return sorted({name.decode(errors="backslashreplace") for name in names})


def _spare_jemalloc(call: SystemCall) -> bool:
    """Keeps libfaketime out of a program that has jemalloc, such as rustc, which it would hang.

    The loader is about to open the library, and is given the name of a harmless one instead.
    """
    if spared := _has_jemalloc(Path(f"/proc/{call.pid}/exe").readlink()):
        address = call.arguments[USES[call.name][0].path or 0]
        process_memory.write(call.pid, address, _NO_CLOCK.encode())
    return spared


def _kernel_can_start(program: str) -> bool:
    """A script without `#!` is refused, and its caller then has a shell run it."""
    with suppress(OSError), Path(program).open("rb") as file:
        return is_program(file.read(4))
    return True


@cache
def _has_jemalloc(program: Path) -> bool:
    with program.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
        return data.find(b"jemalloc") >= 0


def _home() -> str:
    with suppress(KeyError):
        return pwd.getpwuid(os.getuid()).pw_dir
    return os.environ.get("HOME", "/")


def _lay_over(path: str, change: Callable[[bytes], bytes]) -> None:
    """Shows other contents for a file, which no layer then holds as if the build had written it."""
    if (target := Path(path)).exists():
        copy = Path("/dev", f".{target.name}")
        copy.write_bytes(change(target.read_bytes() if target.is_file() else b""))
        copy.chmod(0o644)
        bind(copy, target)


def _id_map(name: str, real: int, seen_as: int) -> str:
    """Maps every id that we have to itself, except that `real` and `seen_as` trade places."""
    swap, rows = {real: seen_as, seen_as: real}, []
    for line in Path("/proc/self", name).read_text().splitlines():
        start, _, count = map(int, line.split())
        inner = (n + step for n in swap for step in (0, 1) if start <= n < start + count)
        for low, high in pairwise(sorted({start, start + count, *inner})):
            rows.append(f"{swap.get(low, low)} {low} {high - low}")
    return "\n".join(rows)


def _keep_rights_to_files() -> None:
    """Lets root's build go on writing any file, although it now seems to be another user's."""
    header, sets = (ctypes.c_uint32 * 2)(linux.CAPABILITY_VERSION_3, 0), (ctypes.c_uint32 * 6)()
    linux.call("capget", ctypes.addressof(header), ctypes.addressof(sets))
    sets[2] = sum(1 << right for right in _RIGHTS_TO_FILES)  # The inheritable set.
    linux.call("capset", ctypes.addressof(header), ctypes.addressof(sets))
    for right in _RIGHTS_TO_FILES:
        linux.call("prctl", _PR_CAP_AMBIENT, _RAISE, right, 0, 0)
