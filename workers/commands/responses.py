"""Expands `@file` arguments, which dxc does not do and which would hide outputs from us."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from workers.commands.paths import under_root
from workers.commands.words import split
from workers.compilers.errors import CommandError

MAX_DEPTH = 16
MAX_FILES = 256
MAX_BYTES = 2**20
"""For all the response files of one command. Linux passes a program about twice as much."""


def expand_responses(
    args: Sequence[str], root: Path, directory: str
) -> tuple[list[str], list[str]]:
    """The arguments with every `@file` replaced by its words, and those files, from the root.

    As in clang, a file named inside another is sought from the build's directory.
    """
    return expand_located(args, lambda path: _locate(path, root, directory))


def expand_located(
    args: Sequence[str], locate: Callable[[str], tuple[str, Path]]
) -> tuple[list[str], list[str]]:
    """Does the same, given a function that finds each file's name and its place on this machine."""
    files: list[str] = []
    room = MAX_BYTES

    def expand(words: Sequence[str], within: tuple[str, ...]) -> Iterator[str]:
        nonlocal room
        for word in words:
            if not word.startswith("@"):
                yield word
                continue
            name, path = locate(word[1:])
            if name in within:
                raise CommandError(f"the response file {name} includes itself")
            if len(within) == MAX_DEPTH or len(files) == MAX_FILES:
                raise CommandError(
                    f"at {word}: a command may have {MAX_FILES} response files, "
                    f"nested {MAX_DEPTH} deep"
                )
            files.append(name)
            data = _read(path, name, room + 1)
            room -= len(data)
            if room < 0:
                raise CommandError(f"at {word}: response files may hold {MAX_BYTES:,} bytes")
            yield from expand(_words(data, name), (*within, name))

    return list(expand(args, ())), files


def _locate(path: str, root: Path, directory: str) -> tuple[str, Path]:
    name = under_root(path, directory)
    if name is None or not (root / name).resolve().is_relative_to(root.resolve()):
        raise CommandError(
            f"the response file {path} is outside the source root: "
            "move it inside, or choose a root that holds it"
        )
    return name, root / name


def _read(path: Path, name: str, most: int) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(most)
    except OSError as error:
        raise CommandError(f"cannot read the response file {name}: {error.strerror}") from None


def _words(data: bytes, name: str) -> list[str]:
    try:
        lines = data.decode("utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise CommandError(f"the response file {name} is not UTF-8: save it as UTF-8") from None
    return [word for line in lines if not line.lstrip().startswith("#") for word in split(line)]
