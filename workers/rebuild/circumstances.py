"""Starts a command in the sandbox of `rebuild`, as this machine today or as another tomorrow."""

import ctypes
import hashlib
import mmap
import os
import pwd
import signal
import socket
import sysconfig
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import NoReturn

from workers.executors.linux.conditions import libfaketime
from workers.rebuild.machine import bind
from workers.trace import linux, process_memory
from workers.trace.actions import ActionStep
from workers.trace.seccomp import SystemCall
from workers.trace.watcher import USES, Watcher

TEMPORARY = "/tmp/shaderaudit-tmp"
"""The build's TMPDIR. What it leaves there is no output."""
TOMORROW = "+90061"
"""A day, an hour, a minute and a second, as libfaketime takes it."""

_OTHER_NAME, _OTHER_HOST, _OTHER_ID = "someone", "another-host", 4321
# The two names are equally long, so that one can be written over the other: see `spare_jemalloc`.
_CLOCK, _NO_CLOCK = "/dev/clock-on.so", "/dev/clock-no.so"
_NO_CACHE = {"CCACHE_DISABLE": "1", "SCCACHE_RECACHE": "1", "BUILDCACHE_DISABLE": "1"}
_ALLOCATOR = "glibc.malloc.perturb=165:glibc.malloc.tcache_count=0:glibc.malloc.mxfast=0"
_PR_CAP_AMBIENT, _RAISE = 47, 2
_RIGHTS_TO_FILES = (0, 1, 3)
"""CAP_CHOWN, CAP_DAC_OVERRIDE and CAP_FOWNER."""


@dataclass(frozen=True, slots=True)
class Circumstances:
    """How a run departs from what the user would get. The defaults depart in nothing."""

    clock: str = ""
    """An offset, or a time at which the clock stands still."""
    other_user: bool = False
    other_pids: bool = False
    reverse_listings: bool = False
    other_allocator: bool = False
    fixed_heap: bool = False
    random_seed: int | None = None
    other_locale: bool = False
    other_variables: bool = False
    one_cpu: bool = False

    def environment(self, own: Mapping[str, str]) -> dict[str, str]:
        """Gives a whole build's variables, from the user's own."""
        found = {**own, **_NO_CACHE, "TMPDIR": TEMPORARY}

        def add(name: str, value: str) -> None:
            found[name] = f"{found[name]}:{value}" if found.get(name) else value

        if self.clock and libfaketime():
            add("LD_PRELOAD", _CLOCK)
            # It would shift the dates of files for some programs and not for others.
            found.update(FAKETIME=self.clock, NO_FAKE_STAT="1", FAKE_UTIME="0")
            found["DONT_FAKE_MONOTONIC"] = "1"
        elif self.clock == TOMORROW:
            found["TZ"] = "UTC-24"
        if self.other_user:
            found.update(USER=_OTHER_NAME, LOGNAME=_OTHER_NAME, HOSTNAME=_OTHER_HOST)
        if self.other_allocator:
            add("GLIBC_TUNABLES", _ALLOCATOR)
        if self.other_locale:
            found.update(TZ="NPT-5:45", LANG="C.utf8", LANGUAGE="tr_TR:tr")
        if self.other_variables:
            add("PATH", "/nonexistent")
            found["SHADERAUDIT_VARIED"] = "1"
        return found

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
            socket.sethostname(_OTHER_HOST)
            number = os.getuid() + _OTHER_ID
            entry = f"{_OTHER_NAME}:x:{number}:{os.getgid()}::{_home()}:/bin/sh\n"
            _lay_over("/etc/passwd", lambda old: entry.encode() + old)
            _lay_over("/etc/hostname", lambda old: f"{_OTHER_HOST}\n".encode())
            _lay_over("/etc/hosts", lambda old: f"127.0.0.1 {_OTHER_HOST}\n".encode() + old)
        for _ in range(41 if self.other_pids else 0):  # Each thread uses up an id.
            (thread := threading.Thread()).start()
            thread.join()
        if self.random_seed is not None:
            numbers = hashlib.shake_128(b"%d" % self.random_seed).digest(1 << 18)
            for device in ("/dev/random", "/dev/urandom"):
                _lay_over(device, lambda _: numbers)
        if self.fixed_heap:
            with suppress(OSError):
                linux.call("personality", linux.ADDR_NO_RANDOMIZE)
        if self.one_cpu:
            os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])

    def launch(self, watcher: Watcher, step: ActionStep) -> int:
        """Starts a watched command in a user namespace of its own, and gives its process id."""
        ours, theirs = socket.socketpair()
        with ours, theirs:
            if (child := watcher.fork()) == 0:
                self._become(step, theirs)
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

    def _become(self, step: ActionStep, line: socket.socket) -> NoReturn:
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
            os.chdir(step.directory)
            words = step.with_redirects(step.program) if step.redirects else step.words
            program = words[0] if step.redirects else step.program
            os.execve(program, words, step.environment | {"PWD": step.directory})
        except OSError as error:
            os.write(2, os.fsencode(f"{step.words[0]}: {error.strerror}\n"))
        finally:
            os._exit(127)


def spare_jemalloc(call: SystemCall, path: bytes) -> None:
    """Keeps libfaketime out of a program that has jemalloc, such as rustc, which it would hang.

    The loader is about to open the library, and is given the name of a harmless one instead.
    """
    if path == _CLOCK.encode() and _has_jemalloc(Path(f"/proc/{call.pid}/exe").readlink()):
        process_memory.write(
            call.pid, call.arguments[USES[call.name][0].path or 0], _NO_CLOCK.encode()
        )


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
