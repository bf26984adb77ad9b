"""Knows which programs can be audited: those of a known family, and the registered toolchains."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from app.inputs.paths import joined
from app.inputs.possible_compiles import is_source
from workers.compilers.arguments import Argument, Use, values
from workers.compilers.families import family_of, guess_family, in_mode, toolchain_name
from workers.compilers.family import Family

MAX_LINKS = 40

_LINKER_INPUT = re.compile(r"\.(o|obj|lo|a|lib|so[.\d]*|dylib|dll|res|def|map|ld)$", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class CatalogEntry:
    name: str
    family: Family | None = None
    path: Path | None = None
    """Known only for a toolchain of this machine."""


def local_toolchains() -> list[CatalogEntry]:
    from workers.toolchains.registry import load_toolchains

    return [CatalogEntry(name, t.family, t.path) for name, t in load_toolchains().items()]


class Catalog:
    def __init__(self, load: Callable[[], Iterable[CatalogEntry]] = tuple) -> None:
        """The toolchains are loaded only when a name does not tell, as that may take a request."""
        self._load = load
        self._found: dict[str, CatalogEntry | None] = {}

    @cached_property
    def _entries(self) -> list[CatalogEntry]:
        return list(self._load())

    def is_compiler(self, program: str) -> bool:
        return bool(family_of(program) or self.registered(program))

    def registered(self, program: str) -> CatalogEntry | None:
        """Finds the toolchain that a command's first word means, by its file or by its name."""
        if program not in self._found:
            name = toolchain_name(program)
            local = [(entry, entry.path) for entry in self._entries if entry.path]
            matches = [
                *(entry for entry, path in local if _is_same_program(program, path)),
                *(entry for entry in self._entries if entry.name == name),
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
        entry = self.registered(program)
        return entry.family if entry and entry.family and not entry.family.opaque else None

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
        if family_of(path.name) or not path.is_symlink():
            break
        path = Path(joined(str(path.parent.resolve()), str(path.readlink())))
    return str(path) if family_of(path.name) and not _is_mode(program, path) else program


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
    return bool(family and family.name in Path(link).name and not family_of(link))
