"""Reads a setup and then builds from stdin, runs each, and answers with its outputs.

It ends, and takes every build with it, as soon as stdin closes.
"""

import json
import os
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any

from workers.executors.linux.agent import confine, wire
from workers.executors.linux.agent.paths import Places
from workers.executors.linux.agent.processes import choose_next_pid, fork_compile, run_step, spawn
from workers.executors.linux.agent.sources import Copy, Overlay, PrivateFolder, Scratch, remove
from workers.executors.log import Log
from workers.executors.workspace import (
    FileDates,
    MissingOutputError,
    NoRoomError,
    StepFiles,
    Workspace,
)
from workers.trace import linux
from workers.trace.watcher import PathWatcher, Watcher

Message = dict[str, Any]

_CLOCK_TICK = 0.005
"""The kernel dates files by a coarse clock, and only the date shows that a step rewrote one."""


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
        root, scratch = Path(setup["home"] + self._root), Path(setup["home"] + "/tmp")
        overlay = Overlay(self._sources, root, self._limits["output"] * 2)
        enter = partial(confine.enter_own_namespaces, setup["user"])
        can_mount = not private and _works(lambda: self._try_overlay(enter, overlay, setup))
        if private:
            root.mkdir(parents=True)
            scratch.mkdir()
        elif can_mount or _works(enter):
            enter()
            if not can_mount:  # An engine gives its folder the mode that the image has there.
                with suppress(OSError):  # AppArmor may allow the namespace, and no mount in it.
                    linux.mount("tmpfs", str(root), f"size={self._limits['output'] * 2}")
        else:
            confine.become(setup["user"])
        self._layer = overlay if can_mount else Copy(self._sources, root)
        self._scratch = Scratch(scratch)
        confine.restrict(self._limits, isolated=not private)

    def _try_overlay(self, enter: Callable[[], None], overlay: Overlay, setup: Message) -> None:
        enter()
        plan = Workspace(self._sources, Path(self._root), ".", [], {}, FileDates(), 0)
        with overlay.fresh(plan):
            if setup["writes_anywhere"]:
                # Through an overlay, only their owner can change the sources. This open
                # fails for anyone else, whatever owner the namespace shows.
                os.close(os.open(self._sources, os.O_RDONLY | os.O_NOATIME))

    def build(self, task: Message) -> None:
        log = Log(self._limits["log"])
        started = time.monotonic()
        ending: Message = {"step": 0}
        with ExitStack() as stack:
            try:
                workspace, watcher = self._plan(task), _watcher(task)
                stack.enter_context(self._layer.fresh(workspace, other_inodes=task["other_inodes"]))
                with self._private.at(Path(task["prefix"])) if self._private else nullcontext():
                    workspace.root = task["prefix"] + self._root
                    try:
                        self._run_steps(task, workspace, log, ending, watcher)
                    except OSError as error:  # What it missed may be its own program.
                        ending["trouble"] = str(error)
                    if isinstance(watcher, PathWatcher):
                        ending["unwatched"] = self._send_reads(task, watcher, workspace.folders)
                    if task["reverse_listings"] and watcher and watcher.answer_obstacle:
                        ending["not_varied"] = {"order": watcher.answer_obstacle}
            except OSError as error:
                ending["trouble"] = str(error)
            os.chdir("/")
            ending["left_behind"] = [*map(_printable, sorted(self._scratch.empty())[:20])]
            wire.send_event("done", log=log.text(), seconds=time.monotonic() - started, **ending)
            sys.stdout.flush()

    def _plan(self, task: Message) -> Workspace:
        return Workspace(
            self._sources,
            Path(f"{self._private.home if self._private else ''}{self._root}"),
            task["directory"],
            [StepFiles(*files) for files in task["step_files"]],
            {name: content.encode("latin-1") for name, content in task["files"].items()},
            FileDates(*task["dates"]),
            self._limits["output"],
        )

    def _run_steps(
        self,
        task: Message,
        workspace: Workspace,
        log: Log,
        ending: Message,
        watcher: Watcher | None,
    ) -> None:
        root = Path(workspace.root)
        os.chdir(f"{root}/{task['directory']}")
        cpus = [self.cpus[time.monotonic_ns() % len(self.cpus)]] if task["one_cpu"] else self.cpus

        def settle() -> None:
            confine.fix_layout(task["fixed_layout"])
            os.sched_setaffinity(0, cpus)

        for number, step in enumerate(task["steps"]):
            if number:
                time.sleep(_CLOCK_TICK)
            if watcher and not step["fork"]:
                watcher.prepare_to_spawn()
            if not self._private:
                choose_next_pid(odd=task["other_pid"])
            begin = fork_compile if step["fork"] else spawn
            code, limit = run_step(
                partial(begin, step["argv"], step["environment"], watcher, settle),
                task["seconds"],
                self._limits,
                log.add,
                partial(wire.send, wire.STDERR) if step["stream"] else log.add,
                watcher,
                may_deadlock=task["fakes_time"],
            )
            ending.update(step=number, code=code, limit=limit)
            if code and not limit and self._ran_out_of_room(workspace, task["prefix"] + "/tmp"):
                ending["limit"] = "output"
            if code or limit:
                return
            try:
                for name, output in workspace.collect(number, self._layer.touched(root)):
                    wire.send_event("file", step=number, output=output, path=_printable(name))
                    for data in workspace.pieces(name):
                        wire.send(wire.DATA, data)
            except MissingOutputError as missing:
                ending["missing"] = missing.args[0]
                return
            except NoRoomError:
                ending["limit"] = "output"
                return

    def _send_reads(self, task: Message, watcher: PathWatcher, made: list[str]) -> str:
        """Sends what the run missed and what it read, or gives the reason why that is not known."""
        places = Places(self._sources, task["prefix"], self._root, task["system"])
        reads, absent = places.reads(watcher.accesses, made)
        _send_list(wire.ABSENT, [r for r in absent if r.isascii() or _printable(r) == r])
        return watcher.obstacle or places.detour or _send_list(wire.READS, reads)

    def _ran_out_of_room(self, workspace: Workspace, scratch: str) -> bool:
        """Looks for a full folder, or a file that grew until the kernel refused."""
        size = workspace.size_of(self._layer.touched(Path(workspace.root)))
        return _is_full(workspace.root) or _is_full(scratch) or size > self._limits["output"]


def _watcher(task: Message) -> Watcher | None:
    if not (task["watch"] or task["reverse_listings"] or task["pinned_random"]):
        return None
    return (PathWatcher if task["watch"] else Watcher)(
        reverse_listings=task["reverse_listings"], random_seed=0 if task["pinned_random"] else None
    )


def _send_list(kind: bytes, reads: list[str]) -> str:
    """Sends reads, or gives the reason why it cannot."""
    try:
        data = "\0".join([*reads, ""]).encode()
    except UnicodeEncodeError:
        return "it names a path that is not UTF-8"
    if len(data) > wire.MAX_READ_BYTES:
        return "it names too many paths"
    for start in range(0, len(data) + 1, wire.MAX_BYTES):
        wire.send(kind, data[start : start + wire.MAX_BYTES])
    return ""


def _is_full(folder: str) -> bool:
    found = os.statvfs(folder)
    return not found.f_bavail or (found.f_files > 0 and not found.f_favail)


def _printable(name: str) -> str:
    """JSON cannot carry a name that is not UTF-8."""
    return name if name.isascii() else os.fsencode(name).decode(errors="backslashreplace")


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
