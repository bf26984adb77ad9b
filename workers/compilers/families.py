"""Lists the families of compilers, and tells which of them a command belongs to."""

import re
from collections.abc import Sequence
from functools import lru_cache

from workers.compilers.clang import Clang
from workers.compilers.dxc import Dxc
from workers.compilers.family import RELEASE, Family
from workers.compilers.llvm_tools import LlvmLink, Opt
from workers.compilers.other import Other

FAMILIES: dict[str, Family] = {
    family.name: family
    for family in (
        Dxc(),
        Clang(),
        LlvmLink(),
        Opt(),
        Other(),
    )
}

SOURCE_SUFFIXES = tuple({s: None for family in FAMILIES.values() for s in family.source_suffixes})


def toolchain_name(first_word: str) -> str:
    """Gives `dxc` for `C:\\SDK\\DXC.exe`, and `clang-16` for `/usr/bin/clang-16`."""
    name = first_word.replace("\\", "/").rpartition("/")[2]
    return name[:-4].lower() if name.lower().endswith(".exe") else name


@lru_cache(maxsize=1024)
def family_of(program: str) -> Family | None:
    """Gives the family of a program with this name, or None if it is no compiler that we know."""
    name = toolchain_name(program)[:100]
    for family in FAMILIES.values():
        pattern = family.pattern or f"({'|'.join(family.programs)}){RELEASE}"
        if family.programs and re.fullmatch(pattern, name, re.IGNORECASE):
            return family
    return None


def installed_family(*names: str) -> Family:
    """Gives the family of an installed compiler, by the first of its names that tells."""
    return next(filter(None, map(family_of, names)), FAMILIES[Other.name])


def guess_family(words: Sequence[str]) -> Family:
    """Gives the best way to read a command where its toolchain cannot be looked up.

    A toolchain may be registered under any name, and most unknown ones take options as clang does.
    """
    if family := family_of(words[0]):
        return family
    args = " ".join(words[1:])
    signed = (f for f in FAMILIES.values() if f.signature and f.signature.search(args))
    return next(signed, FAMILIES[Clang.name])
