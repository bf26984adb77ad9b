"""Looks programs up among the registered toolchains, and tells which commands may be compiles."""

import os
import re
import shutil
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path

from app.inputs.paths import joined
from workers.compilers.arguments import Argument, Use, values
from workers.compilers.families import (
    SOURCE_SUFFIXES,
    family_of,
    guess_family,
    in_mode,
    installed_family,
    toolchain_name,
)
from workers.compilers.family import Family

PIPED = "its source came through a pipe"

# Languages that no family of ours compiles, but a registered or unknown compiler may.
_OTHER_SUFFIXES = ".metal .wgsl .pssl .cg .sc .ispc .swift .zig .s .asm .c++ .cppm .ixx .f90"
_SUFFIXES = (*SOURCE_SUFFIXES, *_OTHER_SUFFIXES.split())
# Programs that handle source files and compile none.
_UTILITIES = frozenset(
    """[ test echo echo. printf rem if for title type cat head tail wc sort uniq cut tr tee sed awk
    gawk mawk grep egrep rg find ls dir stat file cmp diff patch cp copy xcopy robocopy rsync mv
    move ren ln mklink install rm del erase mkdir md rmdir touch chmod chown attrib basename dirname
    realpath readlink mktemp md5sum sha1sum sha256sum xxd tar zip unzip gzip git p4 svn curl wget
    cmake ctest make gmake nmake ninja msbuild tracker ar ranlib llvm-ar ctags dos2unix unix2dos
    llvm-dis llvm-nm spirv-val spirv-dis bin2c clang-format clang-tidy
    clang-scan-deps shaderaudit""".split()  # noqa: SIM905
)
# What follows `cmake -E` when it only prints, or handles files.
_CMAKE_UTILITY = re.compile("cmake_|compare_|copy|create_|echo|make_dir|remove|rename|rm|tar|touch")
# As "Compiling a.hlsl", "warning: ..." or "a.c:3:1: ...", which logs hold between their commands.
_PROSE = re.compile(r"[A-Z][a-z]+|.*:|[\W\d]+|.*\(\d[\d,-]*\)")
MAX_LINKS = 40

_LINKER_INPUT = re.compile(r"\.(o|obj|lo|a|lib|so[.\d]*|dylib|dll|res|def|map|ld)$", re.IGNORECASE)


def is_source(word: str) -> bool:
    return word.lower().endswith(_SUFFIXES)


def may_compile(words: Sequence[str]) -> bool:
    """Says whether a command of a program that we do not know names a source file."""
    has_options = any(word.startswith(("-", "/")) and not is_source(word) for word in words[1:])
    is_prose = _PROSE.fullmatch(words[0]) and not (words[0].isalpha() and has_options)
    return any(map(is_source, words[1:])) and _name(words) not in _UTILITIES and not is_prose


def compiler_within(words: Sequence[str]) -> str | None:
    """Finds a compiler's command inside another, as after `do`, `xargs` or a time of day."""
    rest = " ".join(words)
    if _only_handles_files(words):
        # Only what follows a separator that was not taken for one can be a command.
        rest = "".join(re.split("[;&|]", rest, maxsplit=1)[1:])
    pieces = re.split(r"[\s;&|]+", rest)
    for word, after in pairwise(pieces):
        is_program = "=" not in word and not word.startswith("-") and family_of(word)
        if is_program and (after.startswith(("-", "/", "$", "%")) or is_source(after)):
            return toolchain_name(word)
    return compiler_beside_source(pieces)


def compiler_beside_source(words: Sequence[str]) -> str | None:
    """Names a compiler that stands anywhere in these words, if a source does too."""
    pieces = re.split(r"[\s;&|=]+", " ".join(words))
    compilers = (piece for piece in pieces if not piece.startswith("-") and family_of(piece))
    return next(map(toolchain_name, compilers), None) if any(map(is_source, pieces)) else None


def _name(words: Sequence[str]) -> str:
    return re.sub(r"-\d+$", "", toolchain_name(words[0]).lower())


def _only_handles_files(words: Sequence[str]) -> bool:
    name = _name(words)
    if name == "cmake":
        return len(words) > 2 and words[1] == "-E" and bool(_CMAKE_UTILITY.match(words[2]))
    return name in _UTILITIES and name not in ("for", "if", "find")


def unknown_compiler(program: str, *, is_local: bool = True) -> str:
    """Gives the reason why a command of this program was skipped."""
    if not is_local:
        return (
            f"{toolchain_name(program)[:60]} is not a toolchain of any worker: add it on a "
            "worker's machine with `shaderaudit toolchain add`"
        )
    return f"{toolchain_name(program)[:60]} is neither on this machine nor a registered toolchain"


def reads_pipe(words: Sequence[str]) -> bool:
    """Says whether a compiler makes a file from its standard input, which a probe does not."""
    piped = any(word in ("-", "--stdin") and before != "-o" for before, word in pairwise(words))
    return piped and not {"/dev/null", "-E"}.intersection(words)


@dataclass(frozen=True, slots=True)
class CatalogEntry:
    name: str
    family: Family | None = None
    path: Path | None = None
    """Known only for a toolchain of this machine."""
    version: str = ""
    """Known only for a toolchain of the service's workers."""


def local_toolchains() -> list[CatalogEntry]:
    from workers.toolchains.registry import load_toolchains

    return [CatalogEntry(name, t.family, t.path) for name, t in load_toolchains().items()]


class Catalog:
    """The registered toolchains: this machine's, or those of a service's workers."""

    def __init__(self, load: Callable[[], Iterable[CatalogEntry]] = tuple) -> None:
        """The toolchains are loaded only when a name does not tell, as that may take a request."""
        self._load = load
        self._found: dict[str, CatalogEntry | None] = {}
        self._families: dict[str, Family | None] = {}

    @cached_property
    def entries(self) -> list[CatalogEntry]:
        return list(self._load())

    def is_compiler(self, program: str) -> bool:
        return bool(family_of(program) or self.registered(program))

    def registered(self, program: str) -> CatalogEntry | None:
        """Finds the toolchain that a command's first word means, by its file or by its name."""
        if program not in self._found:
            name = toolchain_name(program)
            local = [(entry, entry.path) for entry in self.entries if entry.path]
            matches = [
                *(entry for entry, path in local if _is_same_program(program, path)),
                *(entry for entry in self.entries if entry.name == name),
                *(entry for entry, path in local if path.name == name),
            ]
            self._found[program] = next(iter(matches), None)
        return self._found[program]

    def name(self, program: str) -> str:
        """Gives the first word under which a registered toolchain is found again."""
        entry = None if family_of(program) else self.registered(program)
        if entry and (
            entry.name != toolchain_name(program) or _is_same_program(program, entry.path)
        ):
            return entry.name
        return program

    def family_of(self, program: str) -> Family | None:
        """Gives the family that a program's name or its registration tells, if either does."""
        if family := family_of(program):
            return family
        if program not in self._families:
            entry = self.registered(program)
            family = entry.family if entry else installed_family(_as_installed(program))
            self._families[program] = family if family and not family.opaque else None
        return self._families[program]

    def family(self, words: Sequence[str]) -> Family:
        """Gives the best way to read a command."""
        family = self.family_of(words[0])
        return in_mode(family, words) if family else guess_family(words)

    def compiles(self, words: Sequence[str], arguments: Sequence[Argument]) -> bool:
        """Tells a compiler's compiles from its links, scans and answers to `--version`."""
        family = self.family(words)
        if family.compiles(arguments):
            return True
        if self.family_of(words[0]) or any(a.option in family.writes_nothing for a in arguments):
            return False
        # A compiler of no family may have sources of any name.
        sources = values(arguments, Use.SOURCE)
        return any(is_source(s) or ("." in s and not _LINKER_INPUT.search(s)) for s in sources)


def compiler_behind(program: str) -> str:
    """Follows a link such as `cc` until a name tells the family, and no further.

    A compiler may choose its language by the name under which it is called.
    """
    path = Path(program)
    for _ in range(MAX_LINKS):
        if not installed_family(path.name).opaque:
            return program if _is_mode(program, path) else path.as_posix()
        if not os.path.islink(path):  # noqa: PTH114 (it never raises for a name that is too long)
            break
        path = Path(joined(str(path.parent.resolve()), str(path.readlink())))
    return program


def _as_installed(program: str) -> str:
    """Gives the name that tells a program's family. That of `cc` is in the link's target."""
    if program in ("cc", "c++"):
        program = shutil.which(program) or program
    return compiler_behind(program) if program.startswith("/") else program


def _is_same_program(program: str, path: Path | None) -> bool:
    if path is None or "\0" in program or not Path(program).is_absolute():
        return False
    if Path(program) == path:
        return True
    real = Path(os.path.realpath(path))
    return Path(os.path.realpath(program)) == real and not _is_mode(program, real)


def _is_mode(link: str, target: Path) -> bool:
    """A link such as `clang-cl` makes its target another compiler, with other options."""
    family = family_of(target.name)
    return bool(family and family.name in Path(link).name and installed_family(link).opaque)
