"""Tells which sections and symbols of an object file are debug info, and names their parts."""

import re
from collections import Counter

from bitcode.elf.reader import FILE, LOCAL, SECTION, ElfObject, ElfSection, ElfSymbol

BUILD_ID = ".note.gnu.build-id"

_DEBUG = re.compile(
    r"\.z?debug_.*|\.stab(str)?|\.gdb_index|\.gnu_debug(link|altlink|data)"
    r"|\.comment|\.GCC\.command\.line|\.llvmcmd"
)
# With -ffunction-sections and the like, a symbol's name follows one of these.
_FAMILY = re.compile(
    r"(\.crel|\.rela?)?\.(l?text|[ls]?rodata|l?data\.rel\.ro|[lst]?data|[lst]?bss"
    r"|gcc_except_table|(init|fini)_array|ARM\.ex(idx|tab)|gnu\.(linkonce|lto_))"
)
_FOLLOWERS = re.compile(
    r"\.(eh_frame(_hdr)?|sframe|(gnu\.)?hash|dyn(str|sym|amic)|gnu\.version(_r)?|rel[ar]?\.(dyn|plt))"
)


def part_of(file: ElfObject, section: ElfSection) -> str:
    """The part that a section counts under. It holds no symbol's name, as problem ids use it."""
    if section.relocations is not None:
        section = file.sections[section.header.sh_info]
    family = _FAMILY.match(section.name)
    return family[0] if family else section.name or "header"


def follows_from_code(section: ElfSection) -> bool:
    """Whether it is a table that an assembler or linker works out from the code and symbols."""
    return bool(_FOLLOWERS.fullmatch(section.name))


def is_table(section: ElfSection) -> bool:
    """Whether its bytes only serve to describe other sections and symbols."""
    kinds = ("SHT_SYMTAB", "SHT_SYMTAB_SHNDX", "SHT_GROUP")
    describes = section.type in kinds or section.holds_names or section.relocations is not None
    return describes and not section.is_loaded


class DebugInfo:
    """What is debug info by its name, unless anything else depends on it."""

    def __init__(self, file: ElfObject) -> None:
        self._file = file
        sections = file.sections
        self.sections = {s.index for s in sections if _DEBUG.fullmatch(s.name) and not s.is_loaded}
        self.sections -= {s.index for s in sections if is_table(s)}
        self.sections -= {y.section for s in sections for y in s.symbols if y.binding != LOCAL}
        self._used: set[tuple[int, int]] = set()
        tables: dict[int, list[ElfSection]] = {}
        for table in sections:
            if table.relocations is not None:
                tables.setdefault(table.header.sh_info, []).append(table)
        pending = list(tables.keys() - self.sections)
        while pending:
            for table in tables.get(pending.pop(), ()):
                pending += self._use(table)
        self.sections |= {t.index for at in self.sections for t in tables.get(at, ())}
        code = Counter(s.group for s in sections if s.index not in self.sections)
        self.sections |= {s.group.index for s in sections if s.group and not code[s.group]}
        self._used |= {(group.header.sh_link, group.header.sh_info) for group in code if group}

    def has_symbol(self, table: ElfSection, index: int) -> bool:
        symbol = table.symbols[index]
        if symbol.binding != LOCAL or table.is_loaded or (table.index, index) in self._used:
            return False
        return symbol.type == FILE or symbol.section in self.sections or _is_marker(symbol)

    def _use(self, table: ElfSection) -> set[int]:
        """Notes what code's relocations name, and gives the sections that thereby become code."""
        symbols = self._file.sections[table.header.sh_link].symbols
        used = {row.symbol for row in table.relocations or ()}
        self._used |= {(table.header.sh_link, index) for index in used}
        reached = self.sections & {symbols[index].section for index in used}
        self.sections -= reached
        return reached


def _is_marker(symbol: ElfSymbol) -> bool:
    """Whether it exists only so that relocations can name a place."""
    return symbol.type == SECTION or (symbol.type == 0 and symbol.name[:2] in ("", ".L"))
