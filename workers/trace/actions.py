"""Groups the commands of a watched build into actions: the smallest parts that can run alone.

A command that leaves a file, or writes one that another reads, is an action. It takes in the
commands that it cannot be told apart from:

- all that a compiler starts, such as its assembler and linker;
- those that write nothing, such as `date` in `$(date)`;
- those that are fed through a pipe, and both ends of a temporary file.

A build system takes in only those that write nothing.
"""

import shlex
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import pairwise
from pathlib import Path

from workers.trace.build_systems import NOISE, is_build_system
from workers.trace.build_watcher import BuildWatcher, FileVersion, SeenCommand

SHELL = "/bin/sh"
_STANDARD_INPUT = {"-", "--stdin", "/dev/stdin"}
_MAX_KEPT_COMMANDS = 32


@dataclass(frozen=True, slots=True)
class ActionStep:
    """A command as it can be started again."""

    program: str
    words: list[str]
    directory: str
    environment: dict[str, str]
    redirects: tuple[tuple[str, str], ...] = ()
    """Each is the shell's operator and a path. With no path, errors go where the output does."""

    @property
    def variables(self) -> dict[str, str]:
        return {name: value for name, value in self.environment.items() if name not in NOISE}

    def with_redirects(self, first_word: str) -> list[str]:
        """Gives its words, inside a shell's command if it has redirections."""
        words = [first_word, *self.words[1:]]
        if not self.redirects:
            return words
        ends = (
            f"{sign}&1" if not path else f"{sign} {shlex.quote(self._nearby(path))}"
            for sign, path in self.redirects
        )
        return [SHELL, "-c", " ".join([shlex.join(words), *ends])]

    def _nearby(self, path: str) -> str:
        return path.removeprefix(f"{self.directory.rstrip('/')}/")


class ActionKind(Enum):
    COMMAND = auto()
    BUILD_SYSTEM = auto()
    """A build system, or a script that runs one. Its own writes cannot be repeated alone."""
    SHARED_FILE = auto()
    """Several commands that added to one file, and that ran at once or have other work too."""


@dataclass(eq=False, slots=True)
class Action:
    steps: list[ActionStep]
    """One, unless several commands add to one file."""
    started: int
    parent: "Action | None" = None
    """The action whose command started it. That one may have written nothing itself."""
    kind: ActionKind = ActionKind.COMMAND
    ended: int = 0
    status: int | None = 0
    reads: dict[FileVersion, int] = field(default_factory=dict)
    """With the time of the first read of each. None of them is among its `writes`."""
    writes: list[FileVersion] = field(default_factory=list)
    """What it left, even if another action then removed it."""
    listed: set[str] = field(default_factory=set)
    folders_made: list[str] = field(default_factory=list)
    commands: list[list[str]] = field(default_factory=list)
    """The words of the first commands that it took in."""
    queries: list[ActionStep] = field(default_factory=list)
    """The first commands whose output it read through a pipe, such as make's `$(shell date)`."""
    uses_network: bool = False
    children: "list[Action]" = field(default_factory=list)
    """The actions that it started, which run again if it does."""

    def with_descendants(self) -> "list[Action]":
        found = [self]
        for action in found:
            found += action.children
        return found

    def inputs(self) -> list[FileVersion]:
        """Gives what it and the actions that it started read, and did not make themselves."""
        family = self.with_descendants()
        own = {version for each in family for version in each.writes}
        return list({v: None for each in family for v in each.reads if v not in own})

    def ancestors(self) -> Iterator["Action"]:
        action = self.parent
        while action:
            yield action
            action = action.parent


def find_actions(watcher: BuildWatcher, is_compiler: Callable[[str], bool]) -> list[Action]:
    """Gives the actions of a build that has ended, in the order in which they started.

    Among them are those that only started others. Every version that they write has its digest.
    """
    return _Grouping(watcher, is_compiler).actions()


class _Grouping:
    def __init__(self, watcher: BuildWatcher, is_compiler: Callable[[str], bool]) -> None:
        self._commands = watcher.commands
        for version in watcher.writers:
            watcher.settle(version)
        self._writers = {v: writers for v, writers in watcher.writers.items() if v.digest}
        self._written = watcher.writers.keys()
        self._removers = watcher.removers
        self._compilers = {c for c in self._commands if is_compiler(c.program)}
        self._build_systems: set[SeenCommand] = set()
        for command in self._commands:
            inherits = command.replaces_parent and command.parent in self._build_systems
            if inherits or is_build_system(command.words):
                self._build_systems.add(command)
        self._above_build_system = {up for c in self._build_systems for up in _line(c)}
        self._redirects: dict[SeenCommand, list[tuple[str, str]]] = defaultdict(list)
        self._joined: set[SeenCommand] = set()
        """The commands that belong to their parent's action."""

    def actions(self) -> list[Action]:
        for command in self._commands:
            self._take_redirects(command)
            if command.parent and self._is_part_of_parent(command):
                self._joined.add(command)
            self._join_pipeline(command)
        for command in self._commands:
            has_responses = any(word.startswith("@") for word in command.words)
            for version in command.reads:
                writers = self._writers.get(version, [])
                # A response file is as good as words.
                is_words = has_responses and set(writers) <= {*_line(command)}
                if writers and not (version.survives or is_words or version.is_record):
                    self._join_ends([command, *writers], version)
        self._join_idle()
        return self._collect()

    def _take_redirects(self, command: SeenCommand) -> None:
        """A shell opens `> file`. The command is the writer if all of the file came from it."""
        for number, version in command.redirects.items():
            writers = self._writers.get(version)
            is_whole = command.sizes_at_end.get(number) == version.size
            if number == 0:
                command.reads.setdefault(version, command.started)
                self._redirects[command].append(("<", version.path))
            elif writers == [command]:
                self._redirects[command].append(("2>", ""))
            elif writers == [command.parent] and is_whole:
                self._writers[version] = [command]
                self._redirects[command].append((("", ">", "2>")[number], version.path))

    def _is_part_of_parent(self, command: SeenCommand) -> bool:
        if command.parent in self._compilers:
            self._compilers.add(command)
            return True
        has_descriptor = any("/dev/fd/" in word for word in command.words)
        return has_descriptor and command.parent not in self._build_systems

    def _join_pipeline(self, command: SeenCommand) -> None:
        stream = command.streams[0]
        if not stream.startswith(("pipe:", "socket:")) and "(deleted)" not in stream:
            return
        if command in self._compilers and _STANDARD_INPUT.isdisjoint(command.words):
            return
        way: list[SeenCommand] = []
        for each in _line(command):
            if each in self._build_systems:  # make gives its jobs a pipe that holds nothing.
                return
            if each.streams[0] != stream:
                self._joined.update(way)
                return
            way.append(each)

    def _join_ends(self, ends: list[SeenCommand], temporary: FileVersion) -> None:
        """Joins the commands, and all between them, to the nearest that started them all.

        Steps that pass a file on in the build's own folders, as a link and `strip` do, stay apart.
        """
        ways = [[*_line(end)] for end in ends]
        common = set(ways[0]).intersection(*ways[1:])
        top = next((each for each in ways[0] if each in common), None)
        if not top or top in self._above_build_system:
            return
        folder = Path(temporary.path).parent
        if top in ends or not (folder.is_relative_to(top.directory) and folder.is_dir()):
            self._joined.update(each for way in ways for each in way if each not in common)

    def _join_idle(self) -> None:
        owners = self._owners()
        readers = defaultdict(set)
        for command in self._commands:
            for version in command.reads:
                if version.born:
                    readers[version].add(owners[command])
        for version, remover in self._removers.items():
            readers[version].add(owners.get(remover, remover))
        self._writers = {
            version: writers
            for version, writers in self._writers.items()
            if version.survives or readers[version] - {owners.get(each) for each in writers}
        }
        busy = {
            up
            for version, writers in self._writers.items()
            for writer in writers
            if not version.is_record or writer in self._build_systems
            for up in _line(writer)
        }
        self._joined.update(c for c in self._commands if c.parent and c not in busy)

    def _owners(self) -> dict[SeenCommand, SeenCommand]:
        owners: dict[SeenCommand, SeenCommand] = {}
        for command in self._commands:
            parent = command.parent if command in self._joined else None
            owners[command] = owners[parent] if parent else command
        return owners

    def _collect(self) -> list[Action]:
        action_of: dict[SeenCommand, Action] = {}
        for command in self._commands:
            parent = action_of[command.parent] if command.parent else None
            if parent and command.parent and command in self._joined:
                action = parent
                if len(action.queries) < _MAX_KEPT_COMMANDS and _is_query(command, command.parent):
                    action.queries.append(self._step(command))
            else:
                action = Action([self._step(command)], command.started, parent)
                action.status, action.ended = command.status, command.ended
                if command in self._above_build_system:
                    action.kind = ActionKind.BUILD_SYSTEM
                if parent:
                    parent.children.append(action)
            action_of[command] = action
            for version, moment in command.reads.items():
                action.reads.setdefault(version, moment)
            action.listed |= command.listed
            action.folders_made += command.folders_made
            action.uses_network |= command.uses_network
            if len(action.commands) < _MAX_KEPT_COMMANDS:
                action.commands.append(command.words)
        actions = list(dict.fromkeys(action_of.values()))
        shared: dict[tuple[Action, ...], list[FileVersion]] = defaultdict(list)
        for version, writers in self._writers.items():
            group = tuple(dict.fromkeys(action_of[w] for w in writers if w in action_of))
            (group[0].writes if len(group) == 1 else shared[group]).append(version)
        actions += (_together(group, files) for group, files in shared.items() if group)
        for action in actions:
            for version in action.writes:
                action.reads.pop(version, None)
            for version in [
                v for v in action.reads if v in self._written and v not in self._writers
            ]:
                del action.reads[version]
        return sorted(actions, key=lambda action: action.started)

    def _step(self, command: SeenCommand) -> ActionStep:
        redirects = tuple(self._redirects.get(command, ()))
        return ActionStep(
            command.program, command.words, command.directory, command.environment, redirects
        )


def _line(command: SeenCommand | None) -> Iterator[SeenCommand]:
    """Yields a command, its parent, and so on up to the build itself."""
    while command:
        yield command
        command = command.parent


def _is_query(command: SeenCommand, parent: SeenCommand) -> bool:
    is_captured = command.streams[1].startswith("pipe:") and command.streams[1] != parent.streams[1]
    return is_captured and command.streams[0] == parent.streams[0]


def _together(group: tuple[Action, ...], files: Iterable[FileVersion]) -> Action:
    """Makes one action of those that added to the same files, in the order in which they did."""
    first = min(group, key=lambda action: action.started)
    whole = Action([action.steps[0] for action in group], first.started, first.parent)
    whole.writes = list(files)
    for action in group:
        whole.reads |= action.reads
        whole.listed |= action.listed
        whole.commands += action.commands[: _MAX_KEPT_COMMANDS - len(whole.commands)]
        whole.uses_network |= action.uses_network
        whole.status = whole.status or action.status
        if action.writes or action.children or action.kind is not ActionKind.COMMAND:
            whole.kind = ActionKind.SHARED_FILE
    if any(earlier.ended > later.started for earlier, later in pairwise(group)):
        whole.kind = ActionKind.SHARED_FILE
    return whole


def final_files(actions: Iterable[Action]) -> set[FileVersion]:
    """Gives the files that a build leaves and makes nothing else from, but for its bookkeeping."""
    left, used = set[FileVersion](), set[FileVersion]()
    for action in actions:
        left.update(v for v in action.writes if v.survives and not v.path.endswith((".d", ".tmp")))
        if action.kind is ActionKind.BUILD_SYSTEM:
            # Of a build system's own files, only a copy of an output, such as Cargo makes, ships.
            made = {version.digest for version in action.reads if version.born}
            left.difference_update(v for v in action.writes if v.digest not in made)
        elif action.writes:
            used.update(action.reads)
    return {version for version in left - used if not version.is_record}
