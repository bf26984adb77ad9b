"""Reads the commands that a build system recorded: one a line, or a compile_commands.json."""

import re
from collections.abc import Iterator
from typing import Any

from app.inputs.shell import Invocation, joined, read_line, without_launchers
from app.spec.errors import SpecError
from workers.compilers.errors import CommandError
from workers.compilers.families import family_of

_COMMENT = re.compile(r"\s*(?:#|//|::|@?rem(?:\s|$)|$)", re.IGNORECASE)
# A backslash that ends a word ends a folder's name; one that stands alone continues the line.
_CONTINUED = re.compile(r"(?:^|\s)[\\^`]$")
_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")
_ENTRY = 'each entry needs "directory", and "command" (a string) or "arguments" (a list of them)'


def read_command_lines(text: str) -> Iterator[Invocation]:
    directory = "."
    for number, line in _logical_lines(_COLOUR.sub("", text)):
        try:
            found, ends_in = read_line(line, directory)
        except CommandError as error:
            words = line.replace('"', " ").split()
            if any(map(family_of, words)):
                raise SpecError(f"line {number}: {error}") from error
            found = [Invocation(words[:1] or [line], directory)]
        # A `cd` alone is a script's, and lasts; beside a command it is for that line only.
        directory = directory if found else ends_in
        yield from found


def read_compile_commands(entries: list[Any]) -> Iterator[Invocation]:
    for number, entry in enumerate(entries, 1):
        match entry:
            case {"directory": str(directory), "arguments": list(words)} if words and all(
                isinstance(word, str) for word in words
            ):
                yield Invocation(without_launchers(words), joined(".", directory))
            case {"command": ""}:
                # `ninja -t compdb` lists its phony targets so.
                yield Invocation(["(empty)"], ".")
            case {"directory": str(directory), "command": str(line)} if line.strip():
                try:
                    yield from read_line(line, joined(".", directory))[0]
                except CommandError as error:
                    raise SpecError(f"entry {number}: {error}") from error
            case _:
                raise SpecError(f"entry {number}: in a compile_commands.json, {_ENTRY}")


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
