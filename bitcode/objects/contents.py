"""Explains how one section differs: by shader, symbol, string, relocation or range of bytes."""

import re
import zlib
from bisect import bisect_left
from collections import Counter
from collections.abc import Hashable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import islice, zip_longest
from typing import TypeVar

from bitcode.alignment import align, gaps, moved, pair_equal
from bitcode.budget import Budget
from bitcode.comparison import MAX_ROWS, Clue, Explain, Finding, Impact, Kind, Row
from bitcode.objects import amdgpu, dwarf
from bitcode.objects.inspect import symbol_finder
from bitcode.objects.match import LabelledObject, LabelledRelocation
from bitcode.objects.model import ObjectSection, Purpose, Symbol, SymbolRole
from bitcode.ranges import compare_bytes, explained_or_by_bytes
from bitcode.tally import Tally, changed_fields
from bitcode.wording import clipped, clipped_pair, common_prefix, contrasted, decoded

MAX_INFLATED_BYTES = 64 << 20
MAX_STRINGS = 1_000_000

_OBJECTS = (b"\x7fELF", b"__CLANG_OFFLOAD_BUNDLE__")
_FILES = (
    *_OBJECTS,
    b"BC\xc0\xde",
    b"\xde\xc0\x17\x0b",
    b"\xce\xfa\xed\xfe",
    b"\xcf\xfa\xed\xfe",
    b"!<arch>\n",
)
_ANY_STRING, _READABLE_STRING = re.compile(rb"[^\0]+"), re.compile(rb"[\x20-\x7e]{6,}")
# Zeros, and the bytes of x86's traps and of its instructions that do nothing.
_ALIGNMENT = bytes.fromhex("00 cc 90 66 2e 0f 1f 40 44 80 84")

_Item = TypeVar("_Item", bound=Hashable)
_Key = tuple[Kind, Impact, str, str]


class SectionContents:
    """One side's section, with the relocations that apply to it."""

    def __init__(self, side: LabelledObject, section: ObjectSection) -> None:
        self.side, self.section = side, section
        self.data = side.contents(section)
        """What has been explained as a file of its own is replaced here by zeros."""
        self.relocations = side.relocations(section)

    def equals(self, other: "SectionContents") -> bool:
        return self.data == other.data and self.relocations == other.relocations

    @cached_property
    def definitions(self) -> dict[str, Symbol]:
        return self.side.definitions(self.section)

    def extent(self, symbol: Symbol) -> range:
        start = symbol.value - self.section.base
        return range(start, start + symbol.size)

    def bytes_of(self, symbol: Symbol) -> bytes:
        start = symbol.value - self.section.base
        return self.data[start : start + symbol.size]

    @cached_property
    def _by_offset(self) -> list[LabelledRelocation]:
        return sorted(self.relocations, key=lambda row: row.offset)

    def relocations_in(self, extent: range) -> list[LabelledRelocation]:
        """The relocations in a stretch, with offsets from its start."""
        rows, ends = self._by_offset, (extent.start, extent.stop)
        first, last = (bisect_left(rows, at, key=lambda row: row.offset) for at in ends)
        return [row._replace(offset=row.offset - extent.start) for row in rows[first:last]]

    def strings(self) -> list[bytes]:
        data, start = self.data, self.section.packed_from
        if start is not None:
            packed, data = data[start:], b""
            with suppress(zlib.error):  # Zstandard is shown by byte range instead.
                data = zlib.decompressobj().decompress(packed, MAX_INFLATED_BYTES)
        pattern = _ANY_STRING if self.section.holds_strings else _READABLE_STRING
        return [*dict.fromkeys(found[0] for found in islice(pattern.finditer(data), MAX_STRINGS))]

    def show(self, row: LabelledRelocation | None) -> str | None:
        if row is None:
            return None
        addend = f"{row.addend:+}" if row.addend else ""
        kind = self.side.file.relocation_name(row.type)
        return f"{row.target}{addend} ({kind} at {row.offset:#x})"


class ContentsExplainer:
    """Says how two sections differ. What it finds goes into the tally, or into `findings`."""

    def __init__(self, tally: Tally, budget: Budget, explain: Explain) -> None:
        self._tally, self._budget, self._explain = tally, budget, explain
        self.findings: list[Finding] = []
        self._rows_left: dict[str, int] = {}
        """By part. In a program every function can differ, and only the first rows are shown."""
        self.holders: set[str] = set()
        """The parts that hold a file or a shader that differs."""

    def compare(self, a: SectionContents, b: SectionContents, impact: Impact) -> bool:
        """Reports on unequal sections. True if more differs than the files that they hold."""
        part = a.section.part
        if a.relocations == b.relocations and all(
            side.section.holds_file and side.data.startswith(_FILES) for side in (a, b)
        ):
            self._held_file(a, b)
            self.holders.add(part)
            return False
        if impact is Impact.CODE and a.section.purpose is Purpose.PROGRAM and a.data != b.data:
            before = len(self.findings)
            self._held_objects(a, b)
            self._held_shaders(a, b)
            if len(self.findings) > before:
                self.holders.add(part)
                if a.equals(b):
                    return False
        named = impact is Impact.CODE and self._definitions(a, b, part)
        if a.data == b.data:
            if not named:
                self._relocations(a, b, (Kind.CHANGED, impact, part, "RELOCATION"))
        elif not (self._tables(a, b, impact) or named):
            reason = f"{a.section.name} differs"
            finding = compare_bytes(a.data, b.data, part=part, impact=impact, reason=reason)
            self.findings.append(replace(finding, names=(a.section.name,)))
        return True

    def _held_file(self, a: SectionContents, b: SectionContents) -> None:
        name, part = a.section.name, a.section.part
        inner = explained_or_by_bytes(
            lambda: self._explain(a.data, b.data).findings, a.data, b.data, part=part
        )
        self.findings += (replace(finding.inside(name), part=part) for finding in inner)

    def _held_objects(self, a: SectionContents, b: SectionContents) -> None:
        """Compares the variables that are whole object files, as GPU and BPF code is shipped."""
        pairs = [
            (old, new)
            for label, old in a.definitions.items()
            if old.role is SymbolRole.DATA and (new := b.definitions.get(label))
            if a.data.startswith(_OBJECTS, a.extent(old).start)
        ]
        if not pairs:
            return
        rest = bytearray(a.data), bytearray(b.data)
        for old, new in pairs:
            self._budget.check()
            spans = [slice(e.start, e.stop) for e in (a.extent(old), b.extent(new))]
            x, y = bytes(rest[0][spans[0]]), bytes(rest[1][spans[1]])
            if x != y and x.startswith(_OBJECTS) and y.startswith(_OBJECTS):
                self.findings += self._explain.member(old.name, x, y)
                # The first byte stays, so that a file that has moved still shows.
                rest[0][spans[0]], rest[1][spans[1]] = (z[:1].ljust(len(z), b"\0") for z in (x, y))
        a.data, b.data = map(bytes, rest)

    def _held_shaders(self, a: SectionContents, b: SectionContents) -> None:
        old, new = (symbol_finder(side.section, side.definitions.values()) for side in (a, b))
        found, a.data, b.data = self._explain.embedded(a.section.name, a.data, b.data, (old, new))
        self.findings += found

    def _definitions(self, a: SectionContents, b: SectionContents, part: str) -> bool:
        """Names the functions and variables that differ or moved, and says whether any did."""
        new = b.definitions
        shared = [(x, new[label]) for label, x in a.definitions.items() if label in new]
        # Those whose size changed come first: they can shift the addresses in all the others.
        shared.sort(key=lambda pair: pair[0].size == pair[1].size)
        found = [self._definition(a, x, b, y, part) for x, y in shared]
        # Aliases share a place, and count once.
        names = {(x.value - a.section.base, y.value - b.section.base): x.name for x, y in shared}
        for here, there in moved(sorted(names)):
            name, key = names[here, there], (Kind.PERMUTED, Impact.CODE, part, "DEFINITION")
            row = Row(name, name, here, there)
            self._tally.add(key, "in another order", name, row, name=name, clue=Clue.ORDER)
            found.append(True)
        return any(found)

    def _definition(
        self, a: SectionContents, old: Symbol, b: SectionContents, new: Symbol, part: str
    ) -> bool:
        self._budget.check()
        is_function, name = old.role is SymbolRole.FUNCTION, old.name
        x, y = a.bytes_of(old), b.bytes_of(new)
        if x != y and (
            a.side.file.has_sizes
            or x.rstrip(_ALIGNMENT) != y.rstrip(_ALIGNMENT)
            or len(x) == len(y)
        ):
            at = common_prefix(x, y)
            size = f"{len(x):,} → {len(y):,} bytes" if len(x) != len(y) else f"from +{at:#x}"
            record, row = "FUNCTION" if is_function else "VARIABLE", None
            if (left := self._rows_left.get(part, MAX_ROWS)) > 0:
                self._rows_left[part] = left - 1
                before, after = (f"{name}+{at:#x}: {z[at : at + 16].hex(' ')}" for z in (x, y))
                row = Row(before, after)
            lead = "functions whose code differs" if is_function else "data that differs"
            phrase = f"{name} ({size})"
        elif a.relocations or b.relocations:
            links = a.relocations_in(a.extent(old)), b.relocations_in(b.extent(new))
            if not (first := next((p for p in zip_longest(*links) if p[0] != p[1]), None)):
                return False
            row, record = Row(a.show(first[0]), b.show(first[1])), "RELOCATION"
            lead, phrase = "the same bytes with other relocations", f"in {name}, {_change(row)}"
        else:
            return False
        key = Kind.CHANGED, Impact.CODE, part, record
        self._tally.add(key, lead, phrase, row, name=name, is_function=is_function)
        return True

    def _tables(self, a: SectionContents, b: SectionContents, impact: Impact) -> bool:
        """Reports on what is not instructions, and says whether it found anything."""
        if a.section.is_executable:
            return False
        key = Kind.CHANGED, impact, a.section.part, "STRING"
        return self._kernels(a, b, impact) or self._lists(a, b, impact) or self._strings(a, b, key)

    def _kernels(self, a: SectionContents, b: SectionContents, impact: Impact) -> bool:
        if a.section.name != ".note" or not all(amdgpu.has_metadata(s.data) for s in (a, b)):
            return False
        old, new = amdgpu.kernel_metadata(a.data), amdgpu.kernel_metadata(b.data)
        if not old or not new:
            return False
        changes = {name: changed_fields(old[name], new[name]) for name in old if name in new}
        key = Kind.CHANGED, impact, a.section.part, "KERNEL_METADATA"
        for name, change in changes.items():
            if change:
                phrase = f"{name or 'the code object'}: {clipped(change, 400)}"
                self._tally.add(
                    key, "the kernels' metadata differs", phrase, name=name, is_function=True
                )
        return any(changes.values())

    def _lists(self, a: SectionContents, b: SectionContents, impact: Impact) -> bool:
        """Whether the two hold the same lists of DWARF in another order."""
        if len(a.data) != len(b.data):
            return False
        sides = []
        for side in (a, b):
            self._budget.check()
            if not (extents := dwarf.list_extents(a.section.name, side.data)):
                return False
            sides.append(
                [(side.data[e.start : e.stop], (*side.relocations_in(e),)) for e in extents]
            )
        if sides[0] == sides[1] or Counter(sides[0]) != Counter(sides[1]):
            return False
        what = "location" if "loc" in a.section.name else "range"
        key, lead = (
            (Kind.PERMUTED, impact, a.section.part, "LIST"),
            f"{what} lists in another order",
        )
        for i, j in moved(pair_equal(*sides)):
            shown = clipped(sides[0][i][0].hex(" "))
            self._tally.add(key, lead, f"list {i} → {j}", Row(shown, shown, i, j), clue=Clue.ORDER)
        return True

    def _strings(self, a: SectionContents, b: SectionContents, key: _Key) -> bool:
        old, new = a.strings(), b.strings()
        self._budget.check()
        lead = f"strings in {key[2]} differ"
        if old != new and sorted(old) == sorted(new):
            lead = f"the strings in {key[2]} stand in another order"
            self._tally.add((Kind.PERMUTED, *key[1:]), lead, "", clue=Clue.ORDER)
            return True
        for number, (x, y) in enumerate(_unlike(old, new)):
            if number < MAX_ROWS:
                row = Row(_quoted(x), _quoted(y))
                self._tally.add(key, lead, _change(row), _clipped(row))
            else:  # It is only counted.
                self._tally.add(key, lead, str(number))
        return old != new

    def _relocations(self, a: SectionContents, b: SectionContents, key: _Key) -> None:
        old, new = a.relocations, b.relocations
        if key[1] is not Impact.CODE:
            self._tally.add(key, f"the relocations of {key[2]} differ", "")
            return
        for x, y in _unlike(old, new):
            row = Row(a.show(x), b.show(y))
            self._tally.add(key, f"the relocations of {key[2]} differ", _change(row), row)


def _unlike(old: list[_Item], new: list[_Item]) -> Iterator[tuple[_Item | None, _Item | None]]:
    """The items that a diff would mark, side by side."""
    for gone, come in gaps(align(old, new), len(old), len(new)):
        yield from zip_longest((old[i] for i in gone), (new[j] for j in come))


def _quoted(text: bytes | None) -> str | None:
    return None if text is None else f'"{decoded(text)}"'


def _change(row: Row) -> str:
    if row.a is None or row.b is None:
        return f"only in {'B' if row.a is None else 'A'}, {clipped(row.a or row.b or '')}"
    return contrasted(row.a, row.b)


def _clipped(row: Row) -> Row:
    a, b = clipped_pair(row.a or "", row.b or "", 400)
    return Row(row.a and a, row.b and b)
