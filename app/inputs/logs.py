"""Reads the commands that a build system recorded: one a line, or a compile_commands.json."""

import posixpath
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from app.inputs.paths import joined
from app.inputs.shell import Invocation, ShellState, read_line, started_by
from app.inputs.spec.document import SpecError
from workers.compilers.arguments import CommandError
from workers.compilers.families import family_of

_COMMENT = re.compile(r"\s*(?:#|//|::|@?rem(?:\s|$)|$)", re.IGNORECASE)
# A backslash that ends a word ends a folder's name; one that stands alone continues the line.
_CONTINUED = re.compile(r"(?:^|\s)[\\^`]$")
_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")
_ENTRY = 'each entry needs "directory", and "command" (a string) or "arguments" (a list of them)'
_MSBUILD_MARK = re.compile(r"\s*(\d+(?::\d+)?)>")
_MSBUILD_ENTERS = re.compile(
    r'(?:\s*[\d:]+>)?Project (?:"[^"]*" \([\d:]+\) is building )?'
    r'"([^"]+)"(?: \(([\d:]+)\))? on node'
)
_MSBUILD_LEAVES = re.compile(r'(?:\s*[\d:]+>)?Done Building Project "')


def read_command_lines(
    text: str, start: str = ".", is_here: Callable[[str], bool] = lambda folder: False
) -> Iterator[Invocation]:
    """Commands run in `start`, or in the folder of an MSBuild project if that `is_here`."""
    state = ShellState(start)
    projects = _Projects(start, is_here)
    for number, line in _logical_lines(_COLOUR.sub("", text)):
        if folder := projects.follow(line):
            state = replace(state, directory=folder)
        try:
            found, ends_in = read_line(line, state)
        except (CommandError, RecursionError) as error:
            words = line.replace('"', " ").split()
            if any(map(family_of, words)):
                raise SpecError(f"line {number}: {error}") from error
            found = [Invocation(words or [line], state.directory, is_garbled=True)]
            ends_in = state
        # A `cd` or an `export` alone is a script's, and lasts; beside a command it is that line's.
        # But a `popd` ends an earlier line's `pushd` wherever it stands.
        if not found:
            state = ends_in
        elif len(ends_in.pushed) < len(state.pushed):
            state = replace(ends_in, env=state.env)
        yield from found


class _Projects:
    """Follows which project each line of MSBuild's log belongs to."""

    def __init__(self, start: str, is_here: Callable[[str], bool]) -> None:
        self._start, self._is_here = start, is_here
        self._current = "1"
        self._folders: dict[str, str] = {}
        self._parents: dict[str, str] = {}

    def follow(self, line: str) -> str | None:
        """Gives the folder in which commands run from this line on, if the line changes it."""
        before = self._folders.get(self._current)
        if mark := _MSBUILD_MARK.match(line):
            self._current = mark[1]
        if enters := _MSBUILD_ENTERS.match(line):
            project = enters[2] or self._current
            folder = posixpath.dirname(joined(".", enters[1]))
            self._folders[project] = folder if self._is_here(folder) else self._start
            self._parents[project], self._current = self._current, project
        elif _MSBUILD_LEAVES.match(line):
            self._current = self._parents.get(self._current, self._current)
        now = self._folders.get(self._current)
        return None if now == before else now


def read_compile_commands(entries: list[Any]) -> Iterator[Invocation]:
    for number, entry in enumerate(entries, 1):
        try:
            yield from _read_entry(entry)
        except (CommandError, SpecError) as error:
            raise SpecError(f"entry {number}: {error}") from error


def _read_entry(entry: Any) -> list[Invocation]:
    match entry:
        case {"directory": str(directory), "arguments": list(words)} if words and all(
            isinstance(word, str) for word in words
        ):
            return started_by(words, ShellState(joined(".", directory)))
        case {"command": ""}:
            # `ninja -t compdb` lists its phony targets so.
            return [Invocation(["(empty)"], ".")]
        case {"directory": str(directory), "command": str(line)} if line.strip():
            return read_line(line, ShellState(joined(".", directory)))[0]
    raise SpecError(f"in a compile_commands.json, {_ENTRY}")


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    pieces: list[str] = []
    for number, line in enumerate([*map(str.rstrip, text.split("\n")), ""], 1):
        if not pieces and _COMMENT.match(line):
            continue
        if _CONTINUED.search(line[-2:]):
            pieces.append(line[:-1])
        else:
            yield number - len(pieces), " ".join([*pieces, line])
            pieces = []
