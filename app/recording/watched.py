"""Makes a recording of the actions of a watched build, each with what it read and wrote."""

import os
import shlex
import shutil
import socket
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from app.inputs.catalog import Catalog, compiler_behind
from app.inputs.paths import joined
from app.inputs.shell import Invocation, unwrapped
from app.inputs.spec.document import MAX_STEPS
from app.recording.manifest import Recording, files_of, plain_compile, with_responses, without_empty
from app.recording.variables import HOLDS_A_SECRET
from workers.compilers.families import CACHES, installed_family, runs_a_compiler, toolchain_name
from workers.errors import TroubleError
from workers.toolchains.registry import from_path
from workers.trace.actions import SHELL, Action, ActionKind, ActionStep, final_files, find_actions
from workers.trace.build_systems import is_record, is_tool_cache
from workers.trace.build_watcher import BuildWatcher, FileVersion, SeenCommand, describe

# The sandbox has its own of these.
_NO_INPUTS = ("/etc/", "/run/", "/usr/lib/locale/", "/usr/share/locale/", "/usr/share/zoneinfo/")


class _UnrepeatableError(Exception):
    """Says why an action cannot be repeated from a recording."""


class WatchedBuild:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._expanded: dict[int, list[str]] = {}
        """The words of each command that had a response file, by the `id` of its own words."""
        self._responses: set[str] = set()
        self._recording = Recording(0)
        self._makers: dict[FileVersion, Action] = {}
        self._final: set[FileVersion] = set()
        self._machine_reads: dict[frozenset[FileVersion], int] = {}
        self._compiler_behind = cache(compiler_behind)
        self._is_cache = cache(lambda program: Path(os.path.realpath(program)).name in CACHES)
        self._toolchain = cache(self._toolchain_digest)
        self._known_digests: dict[str, str] = {}
        """Those of the compilers' own files, which are too large to read twice."""
        self._by_path: dict[str, FileVersion] = {}

    def started(self, command: SeenCommand) -> None:
        """Is called while the command waits, so the files that it was given still exist."""
        if any(word.startswith("@") for word in command.words):
            words = [command.program, *command.words[1:]]
            self._expanded[id(command.words)] = with_responses(
                words, command.directory, self._responses
            )

    def recording(self, watcher: BuildWatcher, status: int) -> Recording:
        recording = self._recording = Recording(status)
        cached, behind_cache = self._cached_compiles(watcher.commands)
        watcher.forget(behind_cache)
        everything = find_actions(watcher, cache(self._is_compiler))
        self._makers = {version: action for action in everything for version in action.writes}
        self._by_path = {v.path: v for action in everything for v in action.reads if v.survives}
        self._final = final_files(everything)
        actions = [action for action in everything if any(map(_is_left, action.writes))]
        recording.widen_root(
            [*cached, *filter(None, map(self._compile_of, actions))], self._catalog
        )
        entries: dict[Action, dict[str, Any]] = {}
        due = [a for a in actions if any(self._is_output(v) for v in a.writes if _is_left(v))]
        seen = set(due)
        for action in due:
            try:
                entries[action] = self._entry(action)
            except _UnrepeatableError as error:
                # The action that started it runs it again too.
                if not any(ancestor in entries for ancestor in action.ancestors()):
                    self._note(action, str(error))
                    due += (makers := self._makers_of_lost_inputs(action, seen))
                    seen.update(makers)
        # A parallel build starts its actions in another order each time.
        recording.builds = sorted(entries.values(), key=lambda e: [*e["recorded"]["writes"]])
        recording.add_plain(cached, self._catalog)
        for name, count in watcher.unseen.items():
            recording.skip([name], f"the system hid {count:,} of its calls, which may be compiles")
        if watcher.obstacle:
            recording.skip(watcher.commands[0].words[:1], watcher.obstacle)
        return recording

    def _note(self, action: Action, reason: str) -> None:
        """A download's words are left out, since an address can hold a password."""
        words = action.steps[0].words
        is_due = self._compile_of(action) and not action.status
        add = self._recording.skip if is_due else self._recording.leave
        add(words[:1] if action.uses_network else words, reason)

    def _makers_of_lost_inputs(self, action: Action, seen: set[Action]) -> list[Action]:
        """Gives the actions that would have been its first steps, to be repeated on their own.

        What only a build system read and then removed is one of its probes.
        """
        lost = (v for v in action.reads if not v.survives and _is_input(v))
        makers = dict.fromkeys(filter(None, map(self._makers.get, lost)))
        return [m for m in makers if m not in seen and action.kind is not ActionKind.BUILD_SYSTEM]

    def _is_compiler(self, program: str) -> bool:
        is_registered = self._catalog.registered(program) and not self._catalog.family_of(program)
        return bool(is_registered) or runs_a_compiler(program)

    def _compile_of(self, action: Action) -> Invocation | None:
        step = action.steps[0]
        words = self._expanded.get(id(step.words), step.words)
        words = [self._compiler_behind(step.program), *words[1:]]
        return plain_compile(words, step.directory, {}, self._catalog)

    def _cached_compiles(
        self, commands: list[SeenCommand]
    ) -> tuple[list[Invocation], set[SeenCommand]]:
        """Finds the compiles behind a cache, whose answer is no run, and all their commands."""
        compiles: list[Invocation] = []
        covered: set[SeenCommand] = set()
        passes_on: set[SeenCommand] = set()
        for command in commands:
            if command.parent in covered:
                if not (command.replaces_parent and command.parent in passes_on):
                    covered.add(command)
            elif self._is_cache(command.program):
                covered.add(command)
                words = self._expanded.get(id(command.words), command.words)
                words = [command.program, *words[1:]]
                if Path(words[0]).name in CACHES:
                    words = list(unwrapped(words)[0]) or words
                words[0] = self._compiler_behind(self._behind_cache(words[0], command))
                compile = plain_compile(
                    words, command.directory, command.environment, self._catalog
                )
                if not compile:
                    passes_on.add(command)
                elif not command.status and any(
                    Path(output).exists() and not is_record(output)
                    for output in files_of(compile, self._catalog).outputs
                ):
                    compiles.append(compile)
        return compiles, covered

    def _behind_cache(self, program: str, command: SeenCommand) -> str:
        """Finds the compiler as a cache does: the first on PATH that is not the cache's link."""
        named = joined(command.directory, program) if "/" in program else None
        folders = command.environment.get("PATH", os.defpath).split(os.pathsep)
        name = Path(program).name
        on_path = (shutil.which(name, path=joined(command.directory, f)) for f in folders)
        return next((p for p in (named, *on_path) if p and not self._is_cache(p)), program)

    def _is_output(self, version: FileVersion) -> bool:
        return not is_tool_cache(version.path, str(self._recording.root))

    def _entry(self, action: Action) -> dict[str, Any]:
        chain = self._chain(action)
        toolchain = self._toolchain(self._compiler_behind(action.steps[-1].program))
        family = [each for link in chain for each in link.with_descendants()]
        made = {version for each in family for version in each.writes}
        reads = [v for link in chain for v in link.inputs() if v not in made and _is_input(v)]
        used = {version for each in family for version in each.reads}
        passing = {v for v in used if not v.survives or v.is_precompiled_header}
        left = sorted(made - passing, key=lambda version: version.born)
        writes = {self._from_root(v.path): v for v in left if not v.is_record}
        writes = {path: v for path, v in sorted(writes.items()) if self._is_output(v)}
        machine = frozenset(v for v in reads if self._from_root(v.path) == v.path)
        if machine not in self._machine_reads:
            self._machine_reads[machine] = len(self._machine_reads)
            self._recording.machine_reads.append(self._digests(machine))
        own = {version for version in reads if version not in machine}
        steps = [step for link in chain for step in link.steps]
        recorded = {
            "reads": self._digests(own),
            "machine_reads": self._machine_reads[machine],
            "writes": {path: version.digest for path, version in writes.items()},
            "final": [path for path, version in writes.items() if version in self._final],
            "toolchain": toolchain,
            "host": socket.gethostname(),
        }
        return self._commands(steps, [v.path for v in own]) | {"recorded": recorded}

    def _chain(self, action: Action) -> list[Action]:
        """Gives an action after those that make the inputs which the build did not keep."""
        chain = [action]
        for link in chain:
            self._check(link)
            for version in link.inputs():
                # The sandbox gives sources other dates, so it must precompile a header itself.
                is_kept = version.survives and not (version.born and version.is_precompiled_header)
                if is_kept or not _is_input(version) or version.path in self._responses:
                    continue
                maker, name = self._makers.get(version), Path(version.path).name
                if not maker or maker.kind is not ActionKind.COMMAND or len(chain) == MAX_STEPS:
                    change = "changed" if os.path.lexists(version.path) else "deleted"
                    raise _UnrepeatableError(f"the build {change} {name} afterwards")
                if maker not in chain:
                    chain.append(maker)
        return sorted(chain, key=lambda link: link.started)

    def _check(self, action: Action) -> None:
        words = [word for step in action.steps for word in self._all_words(step)]
        uses_network = any(each.uses_network for each in action.with_descendants())
        reasons = {
            "it is a build system's own work": action.kind is ActionKind.BUILD_SYSTEM,
            "several commands wrote to one file": action.kind is ActionKind.SHARED_FILE,
            "it failed in the build": action.status != 0,
            "it uses the network, so its files count as inputs": uses_network,
            HOLDS_A_SECRET: self._recording.variables.secret_in(words),
            "its words or its directory are not UTF-8": not _is_text(words),
            "it has too many steps": len(action.steps) > MAX_STEPS,
        }
        if reason := next((reason for reason, holds in reasons.items() if holds), None):
            raise _UnrepeatableError(reason)

    def _all_words(self, step: ActionStep) -> list[str]:
        return [*step.words, *self._expanded.get(id(step.words), ()), step.directory]

    def _commands(self, steps: list[ActionStep], sources: Sequence[str]) -> dict[str, object]:
        """The last step gives the directory and variables. A shell gives any other its own."""
        commands, last = [], steps[-1]
        variables = [self._split(step, sources) for step in steps]
        for step, (env, _) in zip(steps, variables, strict=True):
            responses = (Path(step.directory, word[1:]) for word in step.words if word[:1] == "@")
            if not all(map(Path.exists, responses)):
                step = replace(step, words=self._expanded.get(id(step.words), step.words))
            words = step.with_redirects(step.program)
            if step.directory != last.directory or env != variables[-1][0]:
                line = shlex.join(["/usr/bin/env", *map("=".join, env.items()), *words])
                words = [SHELL, "-c", f"cd {shlex.quote(step.directory)} && {line}"]
            commands.append(words)
        inherited = sorted({name for _, names in variables for name in names})
        return {
            **({"steps": commands} if commands[1:] else {"command": commands[0]}),
            "directory": last.directory,
            "literal": True,
            **without_empty(env=variables[-1][0], inherited=inherited),
        }

    def _split(self, step: ActionStep, sources: Sequence[str]) -> tuple[dict[str, str], list[str]]:
        family = installed_family(toolchain_name(self._compiler_behind(step.program)))
        return self._recording.variables.split(step.words, step.variables, family, sources)

    def _digests(self, versions: Iterable[FileVersion]) -> dict[str, str]:
        found = {}
        for version in versions:
            if version.survives and (digest := self._digest(version)) and _is_text([version.path]):
                found[self._from_root(version.path)] = digest
            elif version.survives and version.link is None and os.access(version.path, os.R_OK):
                raise _UnrepeatableError(f"{Path(version.path).name} was changed during the build")
        return dict(sorted(found.items()))

    def _digest(self, version: FileVersion) -> str | None:
        """A link was read for the file that it leads to, which is digested only once."""
        if version.link is not None:
            target = os.path.realpath(version.path)
            version = self._by_path.setdefault(target, FileVersion(target))
        if not version.is_settled:
            describe(version, version.path, self._known_digests.get(version.path))
        return version.digest

    def _toolchain_digest(self, program: str) -> str | None:
        """Only a known compiler has one. A worker needs the same to count the recorded run."""
        with suppress(TroubleError):
            if not installed_family(toolchain_name(program)).opaque:
                toolchain = from_path(toolchain_name(program), Path(program))
                self._known_digests |= toolchain.file_digests()
                return toolchain.identity().digest
        return None

    def _from_root(self, path: str) -> str:
        return path.removeprefix(f"{self._recording.root}/")


def _is_left(version: FileVersion) -> bool:
    return version.survives and not version.is_record


def _is_input(version: FileVersion) -> bool:
    """A log or a cache that this build wrote or replaced is no input: the next writes another."""
    is_replaced = not (version.born or version.survives) and is_record(version.path)
    return not (version.path.startswith(_NO_INPUTS) or version.is_record or is_replaced)


def _is_text(words: Iterable[str]) -> bool:
    try:
        "".join(words).encode()
    except UnicodeEncodeError:
        return False
    return True
