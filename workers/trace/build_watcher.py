"""Watches a whole build: each command that it starts, and each version of each file.

A path holds one version after another. A version is digested just before it is overwritten or
removed, or else when the build has ended, so what a command read is known even if it is gone.
"""

import hashlib
import os
import select
import shutil
import socket
import stat
import sys
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from bitcode.wording import link_contents
from workers.model.roles import PRECOMPILED_HEADER
from workers.trace import process_memory, seccomp
from workers.trace.build_systems import is_record
from workers.trace.linux import process_of
from workers.trace.seccomp import SystemCall
from workers.trace.watcher import USES, Watcher, flags_of, path_of

_NO_FILES = (b"/proc/", b"/dev/", b"/sys/")
_WRITING = os.O_ACCMODE | os.O_CREAT | os.O_TRUNC
_RENAME_NOREPLACE = 1
_MAX_LINKS = 40


@dataclass(eq=False, slots=True)
class FileVersion:
    """What one path held for a time. It is a regular file or a symbolic link."""

    path: str
    born: int = 0
    """When it was first written, by `BuildWatcher.clock`; 0 if the build found it there."""
    stamp: tuple[int, ...] = ()
    """How a file that the build found looked when it was first read."""
    is_read: bool = False
    """By a command that did not write it."""
    is_record: bool = False
    """It is a log or a cache that this build wrote."""
    survives: bool = True
    is_settled: bool = False
    digest: str | None = None
    """None if nobody needed it, or if something unseen changed the file."""
    size: int = 0
    mode: int = 0
    modified: int = 0
    link: str | None = None
    is_precompiled_header: bool = False
    """Of clang, which stores its sources' dates in one, and refuses it once they have others."""


@dataclass(eq=False, slots=True)
class SeenCommand:
    """A program that was started, with those forks of it that started no other."""

    program: str
    """Its absolute path, with links left as they are."""
    words: list[str]
    directory: str
    environment: dict[str, str]
    parent: "SeenCommand | None"
    started: int
    streams: tuple[str, ...] = ("", "", "")
    """What its standard input, output and error were: a path, or such as `pipe:[7]`."""
    replaces_parent: bool = False
    """Its parent's own process became this command."""
    ended: int = 0
    status: int | None = None
    """None if a signal ended it."""
    reads: dict[FileVersion, int] = field(default_factory=dict)
    """With the time of the first read of each."""
    listed: set[str] = field(default_factory=set)
    folders_made: list[str] = field(default_factory=list)
    redirects: dict[int, FileVersion] = field(default_factory=dict)
    """The files that it was given as standard streams. Those for output were empty."""
    sizes_at_end: dict[int, int] = field(default_factory=dict)
    uses_network: bool = False


@dataclass(slots=True)
class _Process:
    command: SeenCommand
    is_fork: bool = True
    """It has started no program of its own."""
    threads: list[int] = field(default_factory=list)


class BuildWatcher(Watcher):
    calls = (
        *("execve", "execveat", "exit", "exit_group", "connect", "mkdir", "mkdirat"),
        *("open", "openat", "openat2", "creat", "truncate", "unlink", "unlinkat"),
        *("rename", "renameat", "renameat2", "link", "linkat", "symlink", "symlinkat"),
    )

    def __init__(
        self,
        on_start: Callable[[SeenCommand], None],
        store: Path | None = None,
        *,
        reverse_listings: bool = False,
        random_seed: int | None = None,
    ) -> None:
        """A version that was read and is about to go is copied to `store`, under its digest."""
        super().__init__(reverse_listings=reverse_listings, random_seed=random_seed)
        self.clock = 0
        """Counts the calls that were seen."""
        self.commands: list[SeenCommand] = []
        self.writers: dict[FileVersion, list[SeenCommand]] = {}
        self.removers: dict[FileVersion, SeenCommand] = {}
        """For each version that another command than its writer removed or overwrote."""
        self.unseen = Counter[str]()
        """How many calls of each program could not be read."""
        self._on_start, self._store = on_start, store
        self._outside = SeenCommand("", [""], "/", {}, None, 0, _streams(os.getpid()))
        self._child = 0
        self._processes: dict[int, _Process] = {}
        self._files: dict[str, FileVersion | None] = {}
        self._real_folders: dict[bytes, str] = {}
        self._environments: dict[tuple[bytes, ...], dict[str, str]] = {}
        self._handlers: dict[str, Callable[[SystemCall, _Process], None]] = {
            **dict.fromkeys(("execve", "execveat"), self._execute),
            **dict.fromkeys(("open", "openat", "openat2", "creat", "truncate"), self._open),
            **dict.fromkeys(("unlink", "unlinkat"), self._unlink),
            **dict.fromkeys(("rename", "renameat", "renameat2"), self._rename),
            **dict.fromkeys(("link", "linkat", "symlink", "symlinkat"), self._link),
            **dict.fromkeys(("mkdir", "mkdirat"), self._make_folder),
            "exit_group": self._exit,
            "connect": self._connect,
        }

    def follow(self, child: int) -> int:
        """Serves the build until this child ends, and gives its status as a shell would."""
        assert self.listener
        self._child, self._processes = child, {}
        ended, listener, poll = os.pidfd_open(child), self.listener.fileno(), select.poll()
        poll.register(ended, select.POLLIN)
        poll.register(listener, select.POLLIN)
        status = None
        while status is None:
            events = dict(poll.poll(1000))
            if (calls := events.get(listener, 0)) & select.POLLIN:
                self.serve()
                if ended not in events and self.clock % 1024:
                    continue
            elif calls & select.POLLHUP:  # No process is left, and it would say so for ever.
                poll.unregister(listener)
            status = _reap().get(child)
        os.close(ended)
        return 128 - status if status < 0 else status

    def see(self, call: SystemCall) -> None:
        self.clock += 1
        if call.name == "exit":
            self._processes.pop(call.pid, None)
            return
        process = self._processes.get(call.pid) or self._adopt(call.pid)
        try:
            self._handlers[call.name](call, process)
        except PermissionError:
            self.unseen[process.command.words[0]] += 1

    def opening(self, call: SystemCall, path: bytes) -> None:
        """Is called before any path is opened, for a subclass that has more to do then."""

    def settle(self, version: FileVersion) -> None:
        """Digests a version that is still at its path."""
        if not version.is_settled:
            describe(version, version.path)

    def forget(self, commands: set[SeenCommand]) -> None:
        """Leaves the work of these commands out. What they left then seems to have been there."""
        self.writers = {v: each for v, each in self.writers.items() if commands.isdisjoint(each)}
        for command in commands:
            command.reads.clear()

    def _adopt(self, thread: int) -> _Process:
        """A fork is not watched, so a thread's first call is where we learn whose it is."""
        own, parent = process_of(thread)
        if own != thread:
            process = self._processes.get(own) or self._adopt(own)
        elif parent in (0, 1, os.getpid()):  # The build itself, or an orphan.
            is_orphan = self.commands and own != self._child
            process = _Process(self.commands[0] if is_orphan else self._outside)
        else:
            process = _Process((self._processes.get(parent) or self._adopt(parent)).command)
        process.threads.append(thread)
        self._processes[thread] = process
        return process

    def _execute(self, call: SystemCall, process: _Process) -> None:
        program = os.fsdecode(path_of(call, USES[call.name][0]))
        # A search of PATH tries each folder in turn.
        if not (os.access(program, os.X_OK) and os.path.isfile(program)):
            return
        words, variables = call.arguments[1:3] if call.name == "execve" else call.arguments[2:4]
        parent = process.command
        command = SeenCommand(
            str(Path(program)),
            [*map(os.fsdecode, process_memory.strings(call.pid, words))] or [program],
            seccomp.folder_of(call.pid, seccomp.AT_FDCWD),
            self._environment(process_memory.strings(call.pid, variables)),
            None if parent is self._outside else parent,
            self.clock,
            _streams(call.pid),
            replaces_parent=not process.is_fork,
        )
        for number, (stream, inherited) in enumerate(
            zip(command.streams, parent.streams, strict=True)
        ):
            version = self._files.get(stream) if stream != inherited else None
            if version and (number == 0 or not Path(stream).stat().st_size):
                command.redirects[number] = version
        self._read(command, self._resolved(command, os.fsencode(program)))
        process.command, process.is_fork = command, False
        self.commands.append(command)
        self._on_start(command)

    def _environment(self, entries: list[bytes]) -> dict[str, str]:
        """Most of a build's commands have the same variables, and so share one dictionary."""
        if (key := tuple(entries)) not in self._environments:
            pairs = (os.fsdecode(entry).partition("=") for entry in entries)
            self._environments[key] = {name: value for name, _, value in pairs}
        return self._environments[key]

    def _exit(self, call: SystemCall, process: _Process) -> None:
        for thread in process.threads:
            self._processes.pop(thread, None)
        command = None if process.is_fork else process.command
        while command:
            command.status, command.ended = call.arguments[0] & 0xFF, self.clock
            for number, version in command.redirects.items():
                with suppress(OSError):
                    command.sizes_at_end[number] = Path(version.path).stat().st_size
            command = command.parent if command.replaces_parent else None

    def _connect(self, call: SystemCall, process: _Process) -> None:
        family = int.from_bytes(process_memory.read(call.pid, call.arguments[1], 2), sys.byteorder)
        process.command.uses_network |= family in (socket.AF_INET, socket.AF_INET6)

    def _open(self, call: SystemCall, process: _Process) -> None:
        use, command = USES[call.name][0], process.command
        flags = flags_of(call, use) if use.flags else os.O_WRONLY
        flags |= os.O_CREAT | os.O_TRUNC if call.name == "creat" else 0
        self.opening(call, spelt := path_of(call, use))
        if flags & os.O_DIRECTORY:
            command.listed.add(self._entry(spelt + b"/"))
        elif not (path := self._resolved(command, spelt)):
            return
        elif not flags & _WRITING:
            self._read(command, path)
        elif _can_write(path, flags):
            self._write(command, path, keeps=not flags & os.O_TRUNC)

    def _make_folder(self, call: SystemCall, process: _Process) -> None:
        if (path := self._entry(path_of(call, USES[call.name][0]))) and not os.path.lexists(path):
            process.command.folders_made.append(path)

    def _unlink(self, call: SystemCall, process: _Process) -> None:
        if _can_name(path := self._entry(path_of(call, USES[call.name][0]))):
            self._retire(process.command, path)

    def _rename(self, call: SystemCall, process: _Process) -> None:
        old, new = (self._entry(path_of(call, use)) for use in USES[call.name])
        refuses = call.name == "renameat2" and call.arguments[4] & _RENAME_NOREPLACE
        if (
            not (_can_name(old) and _can_name(new))
            or old == new
            or (refuses and os.path.lexists(new))
        ):
            return
        if os.stat(os.path.dirname(old)).st_dev != os.stat(os.path.dirname(new)).st_dev:
            return  # The kernel refuses, and the caller then makes a copy.
        if not stat.S_ISDIR(os.lstat(old).st_mode):
            self._move(process.command, old, new)
            return
        self._real_folders.clear()
        for folder, folders, files in os.walk(old):
            for path in (f"{folder}/{name}" for name in (*folders, *files)):
                self._move(process.command, path, new + path[len(old) :])

    def _move(self, command: SeenCommand, old: str, new: str) -> None:
        if not (version := self._current(old)):
            return
        if self.writers.get(version) == [command] and not version.is_read:
            self._retire(command, new)
            version.path, self._files[new], self._files[old] = new, version, None
            version.is_record = is_record(new, command.words)
            self._real_folders.pop(os.fsencode(new), None)
        else:
            self._read(command, old)
            self._retire(command, old)
            self._write(command, new).link = version.link

    def _link(self, call: SystemCall, process: _Process) -> None:
        *old, new = (self._entry(path_of(call, use)) for use in USES[call.name])
        if _can_name(new) and not os.path.lexists(new):
            version = self._write(process.command, new)
            if old:
                self._read(process.command, old[0])
            else:
                version.link = os.fsdecode(process_memory.string(call.pid, call.arguments[0]))
                self._real_folders.clear()

    def _entry(self, spelt: bytes) -> str:
        """Follows the links in a path's folders. Gives nothing for what can be no file."""
        if not spelt or spelt.startswith(_NO_FILES):
            return ""
        folder, _, name = spelt.rpartition(b"/")
        if name in (b"", b".", b".."):
            return self._real_folder(spelt.rstrip(b"/")) or "/"
        return f"{self._real_folder(folder)}/{os.fsdecode(name)}"

    def _real_folder(self, spelt: bytes) -> str:
        if (real := self._real_folders.get(spelt)) is None:
            real = os.path.realpath(os.fsdecode(spelt) or "/").rstrip("/")
            self._real_folders[spelt] = real
        return real

    def _resolved(self, command: SeenCommand, spelt: bytes) -> str:
        """Follows a link at the path's end too, which counts as a read of that link."""
        for _ in range(_MAX_LINKS):
            version = self._current(path := self._entry(spelt))
            if not version or version.link is None:
                return path
            self._read(command, path)
            spelt = os.fsencode(os.path.join(os.path.dirname(path), version.link))
        return ""

    def _current(self, path: str) -> FileVersion | None:
        if path not in self._files:
            self._files[path] = None
            with suppress(OSError):
                found = os.lstat(path)
                link = os.readlink(path) if stat.S_ISLNK(found.st_mode) else None
                if link or stat.S_ISREG(found.st_mode):
                    self._files[path] = FileVersion(path, stamp=_stamp(found), link=link)
        return self._files[path]

    def _read(self, command: SeenCommand, path: str) -> None:
        version = self._current(path)
        if version and command not in self.writers.get(version, ()):
            version.is_read = True
            command.reads.setdefault(version, self.clock)

    def _write(self, command: SeenCommand, path: str, *, keeps: bool = False) -> FileVersion:
        """With `keeps`, what the file holds stays, as when it is appended to."""
        old = self._current(path) if keeps else None
        if old and old.born and not old.is_read:
            if command is not self.writers[old][-1]:
                self.writers[old].append(command)
            return old
        if old:
            old.is_read = True
            command.reads.setdefault(old, self.clock)
        self._retire(command, path)
        version = self._files[path] = FileVersion(path, self.clock)
        version.is_record = is_record(path, command.words)
        self.writers[version] = [command]
        return version

    def _retire(self, command: SeenCommand, path: str) -> None:
        """Is called just before what the path holds is lost."""
        version, self._files[path] = self._files.get(path), None
        if version:
            version.survives = False
            if version.link is not None:
                self._real_folders.clear()
            if version.born and command not in self.writers[version]:
                self.removers[version] = command
            if version.is_read or version in self.removers:
                self.settle(version)
            if self._store and version.is_read and version.digest and version.link is None:
                shutil.copyfile(path, self._store / version.digest)
            version.is_settled = True


def describe(version: FileVersion, place: str, known_digest: str | None = None) -> None:
    """Fills in a version from the file at `place`. A link is not followed."""
    version.is_settled = True
    with suppress(OSError):
        found = os.lstat(place)
        if version.stamp and version.stamp != _stamp(found):
            return
        if stat.S_ISLNK(found.st_mode):
            version.link = os.readlink(place)
            version.digest = hashlib.sha256(link_contents(os.fsencode(version.link))).hexdigest()
        elif stat.S_ISREG(found.st_mode):
            with Path(place).open("rb") as file:
                version.is_precompiled_header = file.peek(4).startswith(PRECOMPILED_HEADER)
                version.digest = known_digest or hashlib.file_digest(file, "sha256").hexdigest()
        version.size, version.mode = found.st_size, stat.S_IMODE(found.st_mode)
        version.modified = found.st_mtime_ns


def _can_write(path: str, flags: int) -> bool:
    """We see a call before the kernel does, so we must tell for ourselves whether it will work."""
    if os.path.lexists(path):
        return not flags & os.O_EXCL and os.access(path, os.W_OK)
    return bool(flags & os.O_CREAT) and _can_name(path)


def _can_name(path: str) -> bool:
    """Tells whether a file can be made or removed at this path."""
    return bool(path) and os.access(path.rpartition("/")[0] or "/", os.W_OK)


def _stamp(found: os.stat_result) -> tuple[int, ...]:
    return found.st_size, found.st_mtime_ns


def _streams(pid: int) -> tuple[str, ...]:
    found = ["", "", ""]
    for number in range(3):
        with suppress(OSError):
            found[number] = seccomp.folder_of(pid, number)
    return tuple(found)


def _reap() -> dict[int, int]:
    """Gives the exit code of each child that has ended: the build, or an orphan of it."""
    ended = {}
    with suppress(ChildProcessError):
        while (child := os.waitpid(-1, os.WNOHANG))[0]:
            ended[child[0]] = os.waitstatus_to_exitcode(child[1])
    return ended
