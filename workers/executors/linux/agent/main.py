"""Reads a setup and then builds from stdin, runs each, and answers with its outputs.

It ends, and takes every build with it, as soon as stdin closes.
"""

import json
import os
import stat
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from workers.executors.linux.agent import confine, wire
from workers.executors.linux.agent.forking import fork_compile
from workers.executors.linux.agent.log import Log
from workers.executors.linux.agent.processes import run_step, spawn
from workers.executors.linux.agent.reads import DetourError, Places
from workers.executors.linux.agent.watching import Watcher
from workers.executors.linux.agent.workspace import (
    Copy,
    Overlay,
    PrivateFolder,
    Scratch,
    make_readable,
    present,
    remove,
)

Message = dict[str, Any]


def main() -> None:
    setup = json.loads(sys.stdin.buffer.readline())
    with ExitStack() as stack:
        private = None
        if setup["home"]:
            private = PrivateFolder(Path(setup["home"]))
            stack.callback(remove, private.home)
        agent = Agent(setup, private)
        wire.send_event("ready", fixed_layout=confine.fix_layout(True), cpus=len(agent.cpus))
        sys.stdout.flush()
        while line := sys.stdin.buffer.readline():
            agent.build(json.loads(line))


class Agent:
    def __init__(self, setup: Message, private: PrivateFolder | None) -> None:
        self.cpus = sorted(os.sched_getaffinity(0))
        self._limits: dict[str, int] = setup["limits"]
        self._sources = Path(setup["sources"])
        self._root: str = setup["root"]
        self._private = private
        self._room = 0
        self._sent: dict[str, tuple[int, ...]] = {}
        root, scratch = Path(setup["home"] + self._root), Path(setup["home"] + "/tmp")
        overlay = Overlay(self._sources, root, self._limits["output"] * 2)
        if private:
            root.mkdir(parents=True)
            scratch.mkdir()
        else:
            confine.become(setup["user"])
        can_mount = not private and _works(lambda: _try_overlay(overlay))
        if can_mount or (not private and _works(confine.enter_own_namespaces)):
            confine.enter_own_namespaces()
        self._workspace = overlay if can_mount else Copy(self._sources, root)
        self._scratch = Scratch(scratch)
        confine.restrict(self._limits, isolated=not private)

    def build(self, task: Message) -> None:
        confine.fix_layout(task["fixed_layout"])
        cpus = [self.cpus[time.monotonic_ns() % len(self.cpus)]] if task["one_cpu"] else self.cpus
        os.sched_setaffinity(0, cpus)
        log = Log(self._limits["log"])
        started = time.monotonic()
        ending: Message = {"step": 0}
        with ExitStack() as stack:
            try:
                folders, stale, kept = self._plan(task)
                stack.enter_context(self._workspace.fresh(folders, stale, kept))
                with self._private.at(Path(task["prefix"])) if self._private else nullcontext():
                    watcher = Watcher() if task["watch"] else None
                    self._run_steps(task, log, ending, watcher)
                    if watcher:
                        ending["unwatched"] = self._send_reads(task, watcher, folders)
            except OSError as error:
                ending["trouble"] = str(error)
            os.chdir("/")
            ending["left_behind"] = [*map(_printable, sorted(self._scratch.empty())[:20])]
            wire.send_event("done", log=log.text(), seconds=time.monotonic() - started, **ending)
            sys.stdout.flush()

    def _plan(self, task: Message) -> tuple[list[str], list[str], list[str]]:
        """The folders to make, the outputs of older builds to hide, and the files to rewrite."""
        outputs = [name for step in task["steps"] for name in step["outputs"]]
        folders = [task["directory"], *(n.rpartition("/")[0] for n in (*outputs, *task["files"]))]
        old = present(self._sources, (n for name in outputs for n in _expand(self._sources, name)))
        read_first: set[str] = set()
        written: set[str] = set()
        for step in task["steps"]:
            read_first |= set(step["inputs"]) - written
            written |= set(step["outputs"])
        folders += (name.rpartition("/")[0] for name in present(self._sources, read_first))
        stale = [name for name in old if name not in read_first]
        return list(dict.fromkeys(folders)), stale, [name for name in old if name in read_first]

    def _run_steps(self, task: Message, log: Log, ending: Message, watcher: Watcher | None) -> None:
        root = Path(task["prefix"] + self._root)
        os.chdir(root / task["directory"])
        self._room, self._sent = self._limits["output"], {}
        for name, content in task["files"].items():
            if not name.endswith("/"):
                (root / name).write_bytes(content.encode("latin-1"))
                self._settle(root, name)
        for number, step in enumerate(task["steps"]):
            on_stderr = _forward if step["stream"] else log.add
            start = partial(
                fork_compile if step["fork"] else spawn, step["argv"], step["environment"], watcher
            )
            code, limit = run_step(
                start, task["seconds"], self._limits, log.add, on_stderr, watcher
            )
            ending.update(step=number, code=code, limit=limit)
            if code and not limit and self._ran_out_of_room(root, task["prefix"] + "/tmp"):
                ending["limit"] = "output"
            if code or limit:
                return
            ending.update(self._send_outputs(root, number, step))
            if ending["limit"] or "missing" in ending:
                return

    def _send_reads(self, task: Message, watcher: Watcher, made: list[str]) -> str:
        """Sends what the run read, or else gives the reason why that is not known."""
        if watcher.obstacle:
            return watcher.obstacle
        places = Places(self._sources, task["prefix"], self._root, task["system"])
        try:
            data = "".join(f"{read}\0" for read in places.reads(watcher.accesses, made)).encode()
        except DetourError as error:
            return str(error)
        except UnicodeEncodeError:
            return "it names a path that is not UTF-8"
        if len(data) > wire.MAX_READ_BYTES:
            return "it names too many paths"
        for start in range(0, len(data) + 1, wire.MAX_BYTES):
            wire.send(wire.READS, data[start : start + wire.MAX_BYTES])
        return ""

    def _ran_out_of_room(self, root: Path, scratch: str) -> bool:
        """Looks for a full folder, or a file that grew until the kernel refused."""
        sizes = ((root / name).lstat().st_size for name in self._written(root))
        return _is_full(root) or _is_full(scratch) or sum(sizes) > self._limits["output"]

    def _send_outputs(self, root: Path, number: int, step: Message) -> Message:
        """Sends every file that a step wrote, the declared ones first. Says what went wrong."""
        files: dict[str, int | None] = {}
        for index, declared in enumerate(step["outputs"]):
            found = [name for name in _expand(root, declared) if _is_plain(root / name)]
            names = [n for n in found if n == declared or not self._was_sent(root, n)]
            if not names and index not in step["optional"]:
                return {"missing": index}
            for name in names:
                files[name] = index
                if not self._send_file(root, name, step=number, output=index):
                    return {"limit": "output"}
        for name in sorted(set(self._written(root)) - files.keys()):
            if not self._was_sent(root, name) and not self._send_file(root, name, step=number):
                return {"limit": "output"}
        return {}

    def _written(self, root: Path) -> Iterator[str]:
        names = self._workspace.written(root)
        return (n for n in names if (root / n).is_symlink() or _is_plain(root / n))

    def _was_sent(self, root: Path, name: str) -> bool:
        return self._sent.get(name) == _mark(root / name)

    def _send_file(self, root: Path, name: str, step: int, output: int | None = None) -> bool:
        """Sends a file, or a link's target. Gives False if there is no room for it."""
        path = root / name
        self._room -= path.lstat().st_size
        if self._room < 0:
            return False
        wire.send_event("file", step=step, output=output, path=_printable(name))
        if stat.S_ISLNK(make_readable(path)):
            wire.send(wire.DATA, bytes(path.readlink()))
        else:
            with path.open("rb") as file:
                while data := file.read(wire.MAX_BYTES):
                    wire.send(wire.DATA, data)
        self._settle(root, name)
        return True

    def _settle(self, root: Path, name: str) -> None:
        """Gives a file the sources' time, which a step may record. Only a change to it is sent."""
        fixed = self._sources.stat().st_mtime_ns
        os.utime(root / name, ns=(fixed, fixed), follow_symlinks=False)
        self._sent[name] = _mark(root / name)


def _mark(path: Path) -> tuple[int, ...]:
    found = path.lstat()
    return found.st_ino, found.st_size, found.st_mtime_ns


def _is_full(folder: Path | str) -> bool:
    found = os.statvfs(folder)
    return not found.f_bavail or (found.f_files > 0 and not found.f_favail)


def _printable(name: str) -> str:
    """JSON cannot carry a name that is not UTF-8."""
    return os.fsencode(name).decode(errors="backslashreplace")


def _expand(root: Path, name: str) -> list[str]:
    """`-Fd folder/` leaves the PDB's name to the compiler."""
    if not name.endswith("/"):
        return [name]
    return sorted(str(path.relative_to(root)) for path in (root / name).glob("*.pdb"))


def _is_plain(path: Path) -> bool:
    """A regular file, reached through no symlink. No process is left that could change that."""
    return os.path.realpath(path) == str(path) and path.is_file()


def _forward(data: bytes) -> None:
    wire.send(wire.STDERR, data)


def _try_overlay(overlay: Overlay) -> None:
    confine.enter_own_namespaces()
    with overlay.fresh(["."], [], []):
        pass


def _works(action: Callable[[], None]) -> bool:
    """Tries it in a child, since there is no way back out of a namespace that is half made."""
    child = os.fork()
    if child == 0:
        try:
            action()
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1] == 0
