"""Finds the paths in a command, and places them under the source root."""

import posixpath
import re
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase

from workers.compilers.arguments import Argument, Use
from workers.compilers.family import Family
from workers.model.request import SOURCE_ROOT

_DRIVE = re.compile(r"[A-Za-z]:/")


def map_paths(words: Sequence[str], family: Family, convert: Callable[[str], str]) -> list[str]:
    """Gives the command with `convert` applied to each path after its first word.

    The paths of depfiles and logs are either dropped or passed on as written, and so stay.
    """
    arguments = (map_argument(a, convert) for a in family.read(words[1:]))
    return [*words[:1], *(word for argument in arguments for word in argument.words)]


def map_argument(argument: Argument, convert: Callable[[str], str]) -> Argument:
    value = argument.value
    if argument.use in (Use.SETTING, Use.ASIDE) or value in ("", "-", "/dev/null"):
        return argument
    if argument.use is Use.PREFIX:
        old, equals, new = value.partition("=")
        return argument.with_value(convert(old) + equals + new)
    if argument.use is Use.SOURCE and value.startswith("@"):
        return argument.with_value("@" + convert(value[1:]))
    return argument.with_value(convert(value))


def under_root(path: str, directory: str) -> str | None:
    """A command's path, from the source root instead of `directory`; None if it lies outside."""
    path = path.replace("\\", "/")
    if _DRIVE.match(path):
        return None
    if path == SOURCE_ROOT or path.startswith(SOURCE_ROOT + "/"):
        path, directory = path.removeprefix(SOURCE_ROOT).lstrip("/"), "."
    placed = posixpath.normpath(posixpath.join(directory, path))
    return None if placed.partition("/")[0] in ("", "..") else placed


def moved(path: str, old: str, new: str) -> str:
    """Gives the path as it is once the folder `old` stands at `new`."""
    return new + path.removeprefix(old) if f"{path}/".startswith(f"{old}/") else path


def is_ignored(path: str, pattern: str) -> bool:
    """A pattern is for the path from the source root, or for any end of it after a slash."""
    pattern = pattern.replace("\\", "/").removeprefix("./")
    return fnmatchcase(path, pattern) or fnmatchcase(path, f"*/{pattern}")
