"""Explains failures whose cause the compiler's message leaves out."""

import codecs
import os
import posixpath
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from workers.commands.paths import under_root
from workers.commands.step import Step

_NOT_FOUND = re.compile(
    r"^(.{1,999}?):\d+:\d+: (?:fatal )?error: '(.{1,999})' file not found", re.M
)
_PLACE = re.compile(r"^(?:In file included from )?([^:\n]{1,999}):\d+:", re.M)
_INCLUDE = re.compile(rb'^[ \t]*#[ \t]*include[ \t]*["<]([^">\r\n\0]{1,999})', re.M)
_MAX_FILES = 32
_MAX_BYTES = 2**20


def explain_failure(step: Step, log: str, root: Path, directory: str) -> str | None:
    """A sentence naming the file and the cause, if this is a failure that we recognise."""
    hints = _hints(step, log.replace("\0", ""), root, directory)
    try:
        return next(hints, None)
    except OSError:  # Such as a name in the log that is too long to be a file's.
        return None


def _hints(step: Step, log: str, root: Path, directory: str) -> Iterator[str]:
    for name in () if os.name == "nt" else _suspects(step, log, root, directory):
        if _start(root / name, 2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
            yield f"{name} is UTF-16, which compilers on Linux cannot read: save it as UTF-8."
    for source in step.inputs:
        yield from _misplaced(source, [source], root, directory)
    for found in islice(_NOT_FOUND.finditer(log), _MAX_FILES):
        yield from _misplaced(found[2], _candidates(step, found[1], found[2]), root, directory)
    for folder in step.include_dirs if _NOT_FOUND.search(log) else ():
        yield from _misplaced(folder, [folder], root, directory)
    yield from (hint for sign, hint in step.family.hints.items() if re.search(sign, log))


def _candidates(step: Step, includer: str, name: str) -> list[str]:
    folders = (posixpath.dirname(includer), *step.include_dirs)
    return [posixpath.join(folder, name.replace("\\", "/")) for folder in folders]


def _suspects(step: Step, log: str, root: Path, directory: str) -> Iterator[str]:
    """The files that the command or the log names, and those they include, from the root."""
    named = dict.fromkeys([*step.inputs, *_PLACE.findall(log)])
    for path in islice(named, _MAX_FILES):
        if (name := under_root(path, directory)) is None:
            continue
        yield name
        for found in islice(_INCLUDE.finditer(_start(root / name, _MAX_BYTES)), _MAX_FILES):
            candidates = _candidates(step, path, found[1].decode(errors="replace"))
            placed = filter(None, (under_root(candidate, directory) for candidate in candidates))
            yield from islice((p for p in placed if (root / p).is_file()), 1)


def _start(path: Path, size: int) -> bytes:
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(size)


def _misplaced(written: str, candidates: list[str], root: Path, directory: str) -> Iterator[str]:
    placed = [under_root(candidate, directory) for candidate in candidates]
    if placed[0] is None and not written.startswith("/usr/"):
        yield (
            f"{written} is outside the source root, and builds see nothing else: "
            "move it inside, or choose a root that holds it."
        )
    for name in filter(None, placed):
        if (actual := _in_any_case(root, name)) not in (None, name):
            yield (
                f"{written} is not found because letter case matters on Linux: "
                f"the name on disk is {actual}."
            )


def _in_any_case(root: Path, name: str) -> str | None:
    """The path that Windows would open for `name`."""
    here = root
    for part in name.split("/"):
        if not (here / part).exists():
            entries = sorted(entry.name for entry in here.iterdir()) if here.is_dir() else []
            part = next((entry for entry in entries if entry.casefold() == part.casefold()), "")
            if not part:
                return None
        here /= part
    return here.relative_to(root).as_posix()
