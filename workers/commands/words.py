"""Splits a command line into words, finds the paths among them, and expands `@file`."""

import codecs
import posixpath
import re
from collections.abc import Callable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path

from workers.compilers.arguments import Argument, CommandError, Quoting, Use
from workers.compilers.families import in_mode
from workers.compilers.family import Family
from workers.model.request import SOURCE_ROOT

# A lone backslash before a name separates folders: no POSIX shell would have needed it.
_WINDOWS = re.compile(r"(?<!\\)\\[\w.]|^\S*\.exe\b", re.IGNORECASE)
_PLAIN = re.compile(r"""[^\s"'\\]+""")
_BACKSLASHES = re.compile(r"\\+")
_BLANKS = re.compile(r"\s+")
_SHORT_OPTION = re.compile(r"[-/][A-Za-z]{1,9}")
_DRIVE = re.compile(r"[A-Za-z]:/")
# A quotation that is never closed lasts to the end of the file.
_GNU_QUOTED = r""""(?:\\.|[^"])*+"?|'(?:\\.|[^'])*+'?"""
_GNU_WORD = re.compile(rf"(?:\\.|{_GNU_QUOTED}|[^ \t\r\n])++", re.DOTALL)
_WINDOWS_WORD = re.compile(r'(?:\\[\\"]|"(?:\\[\\"]|[^"])*+"?|[^ \t\r\n\0])++')
MAX_DEPTH = 16
MAX_FILES = 256
MAX_BYTES = 2**20
"""For all the response files of one command. Linux passes a program about twice as much."""


def split(line: str) -> list[str]:
    """The words of a POSIX or Windows command line. Nothing is expanded."""
    line = line.removeprefix("\ufeff")
    if not re.search(r"""["'\\]""", line):
        return line.split()
    # In `-Fd "pdb files\"`, the backslash that would escape the last quote ends a folder.
    for escapes_quotes in (True, False):
        if (words := _Splitter(line, escapes_quotes).words()) is not None:
            return words
    raise CommandError(f"a quotation mark is never closed in: {line.strip()[:200]}")


class _Splitter:
    def __init__(self, line: str, escapes_quotes: bool) -> None:
        self.line = line
        self.escapes_quotes = escapes_quotes
        self.posix = not _WINDOWS.search(line)
        self.at = 0
        self.quoted = False
        self.done: list[str] = []
        self.pieces: list[str] = []

    def words(self) -> list[str] | None:
        """None if the line ends inside quotes."""
        while self.at < len(self.line):
            if found := _PLAIN.match(self.line, self.at):
                self._take(found[0], len(found[0]))
            elif found := _BACKSLASHES.match(self.line, self.at):
                self._backslashes(len(found[0]))
            elif found := _BLANKS.match(self.line, self.at):
                self._blanks(found[0])
            elif self.line[self.at] == '"':
                self.quoted = not self.quoted
                self._take("", 1)
            elif self.quoted or self._is_apostrophe():
                self._take("'", 1)
            elif (end := self.line.find("'", self.at + 1)) >= 0:
                self._take(self.line[self.at + 1 : end], end + 1 - self.at)
            else:
                return None
        if self.quoted:
            return None
        self._blanks("")
        return self.done

    def _take(self, text: str, size: int) -> None:
        self.pieces.append(text)
        self.at += size

    def _blanks(self, blanks: str) -> None:
        if self.quoted:
            self.pieces.append(blanks)
        elif self.pieces:
            self.done.append("".join(self.pieces))
            self.pieces = []
        self.at += len(blanks)

    def _is_apostrophe(self) -> bool:
        """As in `O'Brien`, but not in `-I'my folder'`."""
        before, after = self.line[self.at - 1 : self.at], self.line[self.at + 1 : self.at + 2]
        follows_option = len(self.pieces) == 1 and _SHORT_OPTION.fullmatch(self.pieces[0])
        return before.isalnum() and after.isalnum() and not follows_option

    def _backslashes(self, count: int) -> None:
        after = self.line[self.at + count : self.at + count + 2]
        if after.startswith('"') and self.escapes_quotes:
            escapes = True
        elif self.quoted:
            escapes = self.posix and (count % 2 == 0 or after.startswith(("$", "`")))
        else:
            escapes = self.posix and (count % 2 == 0 or not self._ends_folder(after))
        if escapes:
            self._take("\\" * (count // 2) + after[: count % 2], count + count % 2)
        else:
            self._take("\\" * count, count)

    def _ends_folder(self, after: str) -> bool:
        """Tells `-Fd pdb\\ x.hlsl` and `-I inc\\ -Zi` from `my\\ shader.hlsl`."""
        if after.strip() == "" or after in (" -", " /"):
            return True
        option = self.pieces[0] if self.pieces else ""
        previous = self.done[-1] if self.done else ""
        return after[0] == " " and (option[1:3] == "Fd" or previous[1:] == "Fd")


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


@lru_cache(maxsize=4096)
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


def moved_within(text: str, old: str, new: str) -> str:
    """Does the same wherever the folder is named in a word, as in `-Wl,-rpath,OLD/lib`."""
    if old == new or old not in text:
        return text
    named = rf"((?<!\S)-[A-Za-z]+|(?<![\w./+-])){re.escape(old)}(?![\w.+-])"
    return re.sub(named, lambda found: found[1] + new, text)


def is_ignored(path: str, pattern: str) -> bool:
    """A pattern is for the path from the source root, or for any end of it after a slash."""
    pattern = pattern.replace("\\", "/").removeprefix("./")
    return fnmatchcase(path, pattern) or fnmatchcase(path, f"*/{pattern}")


def expand_responses(
    args: Sequence[str], root: Path, directory: str, family: Family, written_at: str = SOURCE_ROOT
) -> tuple[list[str], list[str]]:
    """The arguments with every `@file` replaced by its words, and those files, from the root.

    As in clang, a file named inside another is sought from the build's directory.
    """

    def locate(path: str) -> tuple[str, Path]:
        return _locate(moved(path, written_at, SOURCE_ROOT), root, directory)

    return expand_located(args, locate, family)


def expand_located(
    args: Sequence[str], locate: Callable[[str], tuple[str, Path]], family: Family | None = None
) -> tuple[list[str], list[str]]:
    """Does the same, given a function that finds each file's name and its place on this machine."""
    files: list[str] = []
    room = MAX_BYTES
    quoting = in_mode(family, args).quoting(args) if family else Quoting.LENIENT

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
            yield from expand(_words(data, name, quoting), (*within, name))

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


def _words(data: bytes, name: str, quoting: Quoting) -> list[str]:
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if is_wide else "utf-8-sig")
    except UnicodeDecodeError:
        raise CommandError(f"the response file {name} is not UTF-8: save it as UTF-8") from None
    match quoting:
        case Quoting.LINES:
            return text.splitlines()
        case Quoting.GNU:
            return [*filter(None, map(_gnu_word, _GNU_WORD.findall(text)))]
        case Quoting.WINDOWS:
            return [*map(_windows_word, _WINDOWS_WORD.findall(text))]
    lines = text.splitlines()
    return [word for line in lines if not line.lstrip().startswith("#") for word in split(line)]


def _gnu_word(written: str) -> str:
    letters, quote = [], ""
    for piece in re.findall(r"""(?s)\\.|[^\\"']+|.""", written):
        if piece == quote or (not quote and piece in "\"'"):
            quote = "" if quote else piece
        else:
            letters.append(piece[-1] if piece[0] == "\\" else piece)
    return "".join(letters)


def _windows_word(written: str) -> str:
    letters, is_quoted, closed_at = [], False, -1
    for found in re.finditer(r'(\\*+)"|\\+|[^\\"]+', written):
        if found[1] is None:
            letters.append(found[0])
            continue
        pairs, is_escaped = divmod(len(found[1]), 2)
        # Inside a quotation, two quotes in a row stand for one.
        is_doubled = not found[1] and found.start() == closed_at
        letters.append("\\" * pairs + '"' * (is_escaped or is_doubled))
        if not is_escaped:
            is_quoted = not is_quoted
            closed_at = -1 if is_quoted else found.end()
    return "".join(letters)
