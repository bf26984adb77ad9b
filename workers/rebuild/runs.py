"""Runs the whole build, watched, or one of its actions again on the inputs that it had."""

import math
import os
import select
import shutil
import signal
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import compress, islice
from pathlib import Path
from typing import TypeVar

from bitcode.wording import link_contents
from workers.compilers.families import runs_a_compiler
from workers.executors.linux.agent.sources import remove
from workers.model.conditions import Variation
from workers.rebuild.conditions import (
    TEMPORARY,
    RebuildConditions,
    RebuildWatcher,
    StepStarter,
    execute,
)
from workers.rebuild.sandbox import Layer, Machine, Pending, copy_owner_and_mode
from workers.trace.actions import Action, ActionStep, find_actions
from workers.trace.build_systems import is_record
from workers.trace.build_watcher import BuildWatcher, FileVersion, SeenCommand, describe

T = TypeVar("T")
R = TypeVar("R")

_BATCH = 50
EARLIER_NS = 62 * 10**9
"""How much older the sources are in a later run. A longer shift could make targets out of date."""
_MAX_REDATED_FILES, _MAX_REDATED_BYTES = 10_000, 128 << 20
_LOG_BYTES = 8 << 10


@dataclass
class _Watched:
    """What the watcher saw of a run, which it sends out of the sandbox."""

    status: int
    actions: list[Action]
    left: dict[str, FileVersion]
    """Every file that it wrote and that is still there, by its path."""
    tried_network: bool
    obstacle: str
    """Why some of its commands or files may not have been seen."""
    order_obstacle: str
    """Why its listings could not be reversed."""
    without_clock: list[str]
    """The programs that did not load libfaketime."""


@dataclass
class WatchedRun(_Watched):
    """A finished run of the whole build, or of one action."""

    conditions: RebuildConditions
    environment: dict[str, str]
    """What the whole build would be started with."""
    upper: Layer
    folder: Path
    seconds: float = 0

    @cached_property
    def makers(self) -> dict[FileVersion, Action]:
        return {version: action for action in self.actions for version in action.writes}

    @cached_property
    def contents(self) -> set[tuple[str, str | None]]:
        """The path and digest of each version that it wrote."""
        return {(version.path, version.digest) for version in self.makers}

    def digest_at(self, path: str) -> str | None:
        """Gives the digest of what it wrote and left at a path."""
        return self.left[path].digest if path in self.left else None

    def file(self, version: FileVersion) -> Path:
        """Gives where a version's bytes are. Those of a link say where it points."""
        kept = self.folder / "store" / (version.digest or "")
        if version.link is not None and version.digest:
            kept.write_bytes(link_contents(os.fsencode(version.link)))
        elif version.survives:
            return self.upper.place(version.path) if version.born else Path(version.path)
        return kept

    def log(self) -> str:
        """Gives the end of what it printed."""
        with (self.folder / "log").open("rb") as file:
            cut = file.seek(max(0, file.seek(0, os.SEEK_END) - _LOG_BYTES))
            return file.read().decode(errors="replace").split("\n", bool(cut))[-1]

    def discard(self) -> None:
        remove(self.folder)


@dataclass(frozen=True, slots=True)
class Repeat:
    """One action of a run, to be run again."""

    run: WatchedRun
    action: Action
    conditions: RebuildConditions
    steps: Sequence[ActionStep] = ()
    """In place of the action's own. They have the variables of these conditions already."""
    date_ns: int | None = None
    """The date to give its inputs, if they are not to keep theirs."""


class BuildRunner:
    def __init__(self, machine: Machine, parallel: int) -> None:
        self.machine, self._parallel = machine, parallel

    def whole(
        self,
        command: ActionStep,
        conditions: RebuildConditions,
        below: Sequence[Layer],
        on_command: Callable[[str], None],
    ) -> WatchedRun:
        """Runs the whole build. `on_command` is told the name of each program as it starts."""
        environment, began = conditions.environment(os.environ), time.monotonic()
        steps = [replace(command, environment=environment)]
        reader, writer = os.pipe2(os.O_CLOEXEC | os.O_DIRECT)

        def tell(started: SeenCommand) -> None:
            os.write(writer, os.fsencode(Path(started.program).name))

        def work(ours: Path) -> _Watched:
            conditions.apply()
            _refresh_git_index(steps[0], conditions)
            return _watch(steps, conditions, ours, tell)

        pending = self.machine.start(work, below)
        try:
            while reader in select.select([reader, pending.fileno()], [], [])[0]:
                on_command(os.read(reader, 4096).decode(errors="replace"))
            run = _finished(pending, conditions)
        finally:
            pending.end()
            os.close(reader)
            os.close(writer)
        _add_unseen_files(run)
        run.seconds = time.monotonic() - began
        return run

    def redated(self, first: WatchedRun) -> Layer:
        """Copies the sources, as another checkout has them: with other dates and file numbers.

        Of a large folder it copies only the files that the first run read or wrote again.
        """
        root, layer = self.machine.root, self.machine.new_layer()
        read = {version.path for action in first.actions for version in action.reads}
        for path in _small_tree(root) or sorted({*read, *first.left}):
            with suppress(OSError):
                if path.startswith(f"{root}/") and not (source := Path(path)).is_symlink():
                    found = source.stat()
                    copy = layer.make_folder(str(source.parent)) / source.name
                    shutil.copyfile(source, copy)
                    copy_owner_and_mode(found, copy)
                    os.utime(copy, ns=(found.st_atime_ns, found.st_mtime_ns - EARLIER_NS))
        return layer

    def repeat(
        self, repeats: Iterable[Repeat], seconds: float
    ) -> Iterator[tuple[Repeat, WatchedRun | None]]:
        """Yields each with its run as it ends, or with None if it took longer than `seconds`."""
        for each, pending in self._in_parallel(repeats, lambda each: self._start(each, seconds)):
            try:
                yield each, _finished(pending, each.conditions)
            except TimeoutError:
                yield each, None

    def unchanged(self, repeats: Sequence[Repeat], seconds: float) -> Iterator[Repeat]:
        """Yields the repeats that give the outputs of their run again. It may miss some that do.

        Up to 50 share a sandbox, which more than halves their cost. They must all be of one
        run, and have the same conditions.
        """

        def start(batch: Sequence[Repeat]) -> Pending[list[bool]]:
            work = partial(_repeat_in_turn, batch, self.machine.root)
            return self._start_after(batch[0].run, work, seconds)

        # Each core gets as many batches as the next, so that none stands idle at the end.
        count = self._parallel * math.ceil(len(repeats) / (self._parallel * _BATCH))
        batches = filter(None, (repeats[number::count] for number in range(count)))
        for batch, pending in self._in_parallel(batches, start):
            with suppress(TimeoutError):
                yield from compress(batch, pending.result())
            remove(pending.folder)

    def _in_parallel(
        self, tasks: Iterable[T], start: Callable[[T], Pending[R]]
    ) -> Iterator[tuple[T, Pending[R]]]:
        """Yields each task once its sandbox has ended."""
        waiting = iter(tasks)
        running: dict[int, tuple[T, Pending[R]]] = {}
        try:
            while True:
                for task in islice(waiting, self._parallel - len(running)):
                    pending = start(task)
                    running[pending.fileno()] = task, pending
                if not running:
                    return
                yield running.pop(select.select(running, [], [])[0][0])
        finally:
            for _, pending in running.values():
                pending.end()

    def _start(self, repeat: Repeat, seconds: float) -> Pending[_Watched]:
        inputs = repeat.action.inputs()
        # The sandbox cannot reach our folders by their paths.
        kept = {v: repeat.run.file(v) for v in inputs if v.digest and not v.survives}
        scratch = os.open(repeat.run.folder, os.O_RDONLY)

        def work(ours: Path) -> _Watched:
            store = Path(f"/proc/self/fd/{scratch}/store")
            _rewind(repeat, inputs, {v: store / file.name for v, file in kept.items()})
            _redate(inputs, self.machine.root, repeat.date_ns)
            repeat.conditions.apply()
            return _watch(_steps_of(repeat), repeat.conditions, ours, lambda _: None)

        try:
            return self._start_after(repeat.run, work, seconds)
        finally:
            os.close(scratch)

    def _start_after(
        self, run: WatchedRun, work: Callable[[Path], R], seconds: float
    ) -> Pending[R]:
        """Starts a sandbox in which the machine is as this run left it."""
        root, writable = f"{self.machine.root}/", run.upper.changed_tops()
        writable += (top for top in self.machine.tops if root.startswith(f"{top}/"))
        return self.machine.start(work, [run.upper], seconds, writable)


def _steps_of(repeat: Repeat) -> list[ActionStep]:
    steps = repeat.steps
    if not steps:
        wanted = repeat.conditions.environment(os.environ)
        steps = [_with_variables(s, repeat.run.environment, wanted) for s in repeat.action.steps]
    return [replace(step, environment=step.variables) for step in steps]


def _repeat_in_turn(batch: Sequence[Repeat], root: str, ours: Path) -> list[bool]:
    """Runs in the sandbox, and tells for each action whether it gave its outputs again.

    One that does leaves the files as it found them, so the next can follow. An action is passed
    over if more than its own outputs would have to be undone before it.
    """
    batch[0].conditions.apply()
    starter = StepStarter(batch[0].conditions)
    results: list[bool] = []
    spoilt: set[str] = set()
    for repeat in batch:
        action, inputs = repeat.action, repeat.action.inputs()
        outputs = [version for version in action.writes if not version.is_record]
        is_intact = all(v.survives and v.path not in spoilt for v in inputs)
        is_plain = not (action.children or action.folders_made or any(_made_later(repeat)))
        is_same = is_intact and is_plain and not any(v.is_precompiled_header for v in inputs)
        if is_same:
            _rewind(repeat, inputs, {})
            _redate(inputs, root, repeat.date_ns)
            is_same = starter.run(_steps_of(repeat)) == action.status
            for version in outputs:
                describe(now := FileVersion(version.path), version.path)
                is_same &= now.digest == version.digest
            spoilt.update(v.path for v in outputs if not (is_same and v.survives))
        results.append(is_same)
    starter.close()
    return results


def _run_steps(
    steps: Sequence[ActionStep], conditions: RebuildConditions, watcher: BuildWatcher
) -> int:
    status = 0
    for step in steps:
        status = status or watcher.follow(conditions.launch(watcher, partial(execute, step)))
        with suppress(ProcessLookupError):  # Such as a compiler cache's server.
            os.kill(-1, signal.SIGKILL)
        watcher.end_step()
    return status


def _refresh_git_index(build: ActionStep, conditions: RebuildConditions) -> None:
    """Brings the dates, inodes and owners in git's index up to date, as a checkout has them.

    Otherwise a version stamp from `git diff-index` would call our copies of the sources changed.
    """
    folder, git = Path(build.directory), shutil.which("git")
    if git and any((each / ".git").exists() for each in (folder, *folder.parents)):
        step = replace(build, program=git, words=["git", "update-index", "-q", "--refresh"])
        _run_steps([step], conditions, BuildWatcher(lambda _: None))
        os.ftruncate(1, 0)


def _watch(
    steps: Sequence[ActionStep],
    conditions: RebuildConditions,
    ours: Path,
    on_start: Callable[[SeenCommand], None],
) -> _Watched:
    """Runs in the sandbox, as its first process."""
    (ours / "store").mkdir()
    watcher = RebuildWatcher(conditions, on_start, ours / "store")
    status = _run_steps(steps, conditions, watcher)
    actions = find_actions(watcher, runs_a_compiler)
    left = {v.path: v for action in actions for v in action.writes if v.survives}
    unseen = f"the system hid what {', '.join(watcher.unseen)} did" if watcher.unseen else ""
    network = any(action.uses_network for action in actions)
    obstacle = watcher.obstacle or unseen
    unmoved = watcher.without_clock() if Variation.TIME in conditions.variations else []
    return _Watched(status, actions, left, network, obstacle, watcher.answer_obstacle, unmoved)


def _finished(pending: Pending[_Watched], conditions: RebuildConditions) -> WatchedRun:
    return WatchedRun(
        **vars(pending.result()),
        conditions=conditions,
        environment=conditions.environment(os.environ),
        upper=pending.upper,
        folder=pending.folder,
    )


def _add_unseen_files(run: WatchedRun) -> None:
    """Adds the files in the run's layer that no command was seen to write, to its first action."""
    for path in run.upper.files():
        if path not in run.left and run.actions:
            describe(version := FileVersion(path, born=1), str(run.upper.place(path)))
            describe(original := FileVersion(path), path)
            if version.digest != original.digest:
                version.is_record = is_record(path)
                run.left[path] = version
                run.actions[0].writes.append(version)


def _with_variables(step: ActionStep, old: dict[str, str], new: dict[str, str]) -> ActionStep:
    """Gives a step the variables of other conditions, but for those that the build set."""
    changed = {n for n in old.keys() | new.keys() if step.environment.get(n) == old.get(n)}
    kept = {name: value for name, value in step.environment.items() if name not in changed}
    return replace(step, environment=kept | {n: new[n] for n in changed if n in new})


def _rewind(repeat: Repeat, inputs: list[FileVersion], kept: dict[FileVersion, Path]) -> None:
    """Takes what the whole run left back to what the action found when it started."""
    action, family = repeat.action, repeat.action.with_descendants()
    needed = {version.path for version in inputs}
    gone = [version.path for each in family for version in each.writes]
    gone += _made_later(repeat)
    for path in gone:
        if path not in needed:
            Path(path).unlink(missing_ok=True)
    for folder in (folder for each in family for folder in each.folders_made):
        if not any(path.startswith(f"{folder}/") for path in needed):
            remove(Path(folder))
    for version, file in kept.items():
        (place := Path(version.path)).parent.mkdir(parents=True, exist_ok=True)
        place.unlink(missing_ok=True)
        if version.link is not None:
            place.symlink_to(version.link)
        else:
            shutil.copyfile(file, place)
            place.chmod(version.mode)
            os.utime(place, ns=(version.modified, version.modified))
    made = {folder for each in family for folder in each.folders_made}
    for version in action.writes:
        if (parent := Path(version.path).parent).as_posix() not in made:
            parent.mkdir(parents=True, exist_ok=True)
    for step in action.steps:
        Path(step.directory).mkdir(parents=True, exist_ok=True)


def _made_later(repeat: Repeat) -> Iterator[str]:
    """Yields the files that others made, after the action started, in the folders that it lists."""
    family = repeat.action.with_descendants()
    for folder in {folder for each in family for folder in each.listed}:
        with suppress(OSError):
            for entry in Path(folder).iterdir():
                version = repeat.run.left.get(str(entry))
                is_later = version and version.born > repeat.action.started
                if version and is_later and repeat.run.makers[version] not in family:
                    yield version.path


def _redate(inputs: list[FileVersion], root: str, date_ns: int | None) -> None:
    if date_ns is None or any(version.is_precompiled_header for version in inputs):
        return
    for version in inputs:
        if version.born or version.path.startswith((f"{root}/", f"{TEMPORARY}/")):
            with suppress(OSError):
                os.utime(version.path, ns=(date_ns, date_ns), follow_symlinks=False)


def _small_tree(root: str) -> list[str]:
    """Lists the folder's files, but for git's. It gives none if they are too many to copy."""
    paths, size = [], 0
    for folder, folders, names in os.walk(root):
        folders[:] = (name for name in folders if name != ".git")
        for path in (f"{folder}/{name}" for name in names):
            if Path(path).is_file():
                paths.append(path)
                size += Path(path).stat().st_size
        if len(paths) > _MAX_REDATED_FILES or size > _MAX_REDATED_BYTES:
            return []
    return paths
