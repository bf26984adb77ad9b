"""Lists the families of compilers, and tells which a command belongs to."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from workers.compilers.clang import Clang, ClangCl, ClangDxc
from workers.compilers.dxc import Dxc
from workers.compilers.family import RELEASE, Family, Other
from workers.compilers.gcc import Gcc
from workers.compilers.glslang import Glslang, Glslc
from workers.compilers.llvm_tools import LlvmLink, Opt
from workers.compilers.rustc import Rustc
from workers.compilers.slangc import Slangc
from workers.compilers.spirv_opt import SpirvOpt

FAMILIES: dict[str, Family] = {
    family.name: family
    for family in (
        Dxc(),
        Clang(),
        LlvmLink(),
        Opt(),
        Glslang(),
        Glslc(),
        Slangc(),
        SpirvOpt(),
        ClangCl(),
        ClangDxc(),
        Gcc(),
        Rustc(),
        Other(),
    )
}
CACHES = frozenset(("ccache", "sccache", "buildcache", "distcc", "icecc", "gomacc"))
"""Programs that stand before a compiler, or in its place, and may answer without running it."""
_MODES = {family.mode: family for family in FAMILIES.values() if family.mode}
SOURCE_SUFFIXES = tuple({s: None for family in FAMILIES.values() for s in family.source_suffixes})


def toolchain_name(first_word: str) -> str:
    """Gives `dxc` for `C:\\SDK\\DXC.exe`, and `clang-16` for `/usr/bin/clang-16`."""
    name = first_word.replace("\\", "/").rpartition("/")[2]
    return name[:-4].lower() if name.lower().endswith(".exe") else name


@lru_cache(maxsize=1024)
def _named(program: str) -> Family | None:
    name = toolchain_name(program)[:100]
    for family in FAMILIES.values():
        pattern = family.pattern or "|".join(program + RELEASE for program in family.programs)
        if pattern and re.fullmatch(pattern, name, re.IGNORECASE):
            return family
    return None


def family_of(program: str) -> Family | None:
    """Gives the family of a program with this name, if toolchains of it are found on PATH."""
    family = _named(program)
    return family if family and family.programs else None


def installed_family(*names: str) -> Family:
    """Gives the family of an installed compiler, by the first of its names that tells."""
    return next(filter(None, map(_named, names)), FAMILIES[Other.name])


@lru_cache(maxsize=1024)
def runs_a_compiler(program: str) -> bool:
    """Tells whether a path is a compiler of a known family itself, and no script or cache."""
    real = Path(os.path.realpath(program))
    if installed_family(program, real.name).opaque or real.name in CACHES:
        return False
    with suppress(OSError), real.open("rb") as file:
        return file.read(2) != b"#!"
    return False


def in_mode(family: Family, words: Sequence[str]) -> Family:
    """Gives the family that a compiler acts as, which an argument may change."""
    return next((_MODES[word] for word in words if word in _MODES), family)


def guess_family(words: Sequence[str]) -> Family:
    """Gives the best way to read a command where its toolchain cannot be looked up.

    A toolchain may be registered under any name, and most unknown ones take options as clang does.
    """
    if family := _named(words[0]):
        return in_mode(family, words)
    args = " ".join(words[1:])
    signed = (f for f in FAMILIES.values() if f.signature and f.signature.search(args))
    return next(signed, FAMILIES[Clang.name])
