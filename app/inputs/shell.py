"""Finds the programs that a line of shell or batch starts, and where each of them runs."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from workers.commands.words import split
from workers.compilers.families import toolchain_name

_SEPARATORS = frozenset(("&&", "||", ";", "&", "|"))
# Programs that only start the rest of their command line.
_LAUNCHER = re.compile(r"s?ccache|buildcache|distcc|icecc|gomacc|env|exec|call|time|wine(64)?")
_SHELLS = frozenset(("sh", "bash", "dash", "zsh"))
# The progress mark of `ninja -v`, the project mark of MSBuild, the @ that silences a batch line.
_PRELUDE = re.compile(r"\s*(?:\[\d+/\d+\]\s*|\d+>\s*)?@?")
# cmd drops the outermost quotes and keeps the inner ones, which no splitter would.
_CMD = re.compile(r'"?(?:[^"\s]*[\\/])?cmd(?:\.exe)?"?(?:\s+/[a-bd-z]\S*)*\s+/c\s+(.*)', re.I)
_REDIRECTION = re.compile(r"[012&]?(?:>>?|<)(.*)", re.DOTALL)
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
ABSOLUTE = re.compile(r"[/\\]|[A-Za-z]:[/\\]")


@dataclass(frozen=True, slots=True)
class Invocation:
    words: Sequence[str]
    directory: str
    """As it was written: absolute, or from the folder in which the input starts."""


def joined(directory: str, path: str) -> str:
    path = path.replace("\\", "/")
    return posixpath.normpath(path if ABSOLUTE.match(path) else f"{directory}/{path}")


def read_line(line: str, directory: str) -> tuple[list[Invocation], str]:
    """What the line starts, and the directory that it ends in."""
    line = _PRELUDE.sub("", line, count=1).strip()
    if wrapped := _CMD.fullmatch(line):
        line = wrapped[1]
        line = line[1:-1] if line[:1] == line[-1:] == '"' else line
    words = split(line)
    if len(words) == 3 and words[1] == "-c" and toolchain_name(words[0]) in _SHELLS:
        words = split(words[2])
    found = []
    for command in _commands(words):
        match [toolchain_name(command[0]).lower(), *command[1:]]:
            case ["cd" | "pushd" | "chdir", *rest] if rest:
                # cmd's `cd` needs no quotes around a name with spaces.
                directory = joined(directory, " ".join(w for w in rest if w not in ("/D", "/d")))
            case ["cmake", "-E", "chdir", folder, *rest] if rest:
                found.append(Invocation(without_launchers(rest), joined(directory, folder)))
            case [":"]:
                pass
            case _:
                found.append(Invocation(without_launchers(command), directory))
    return found, directory


def without_launchers(words: Sequence[str]) -> Sequence[str]:
    """Drops `ccache`, `cmake -E env`, `NAME=value` and their like from a command's start."""
    at = 0
    while at < len(words) - 1:
        name = toolchain_name(words[at])
        if name == "cmake" and [*words[at + 1 : at + 3]] == ["-E", "env"]:
            at += 3
        elif _LAUNCHER.fullmatch(name) or _ASSIGNMENT.match(words[at]):
            at += 1
        else:
            break
    return words[at:] or words


def _commands(words: list[str]) -> Iterator[list[str]]:
    command: list[str] = []
    rest = iter(words)
    for word in rest:
        if word == "#":
            break
        if word in _SEPARATORS:
            yield from filter(None, [command])
            command = []
        elif redirection := _REDIRECTION.fullmatch(word):
            if not redirection[1]:
                next(rest, None)
        elif word.endswith(";") and "=" not in word:
            yield [*command, word[:-1]]
            command = []
        else:
            command.append(word)
    yield from filter(None, [command])
