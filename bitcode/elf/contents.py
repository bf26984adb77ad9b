"""Explains how the bytes and relocations of one section differ: by function, string or range."""

import re
import zlib
from bisect import bisect_left
from contextlib import suppress
from dataclasses import replace
from itertools import islice, zip_longest

from elftools.elf.constants import SH_FLAGS

from bitcode.alignment import align, gaps, moved
from bitcode.budget import Budget
from bitcode.comparison import Finding, Impact, Kind, Row
from bitcode.elf.match import LabelledObject, LabelledRelocation
from bitcode.elf.reader import FUNCTIONS, ElfSection, ElfSymbol
from bitcode.ranges import compare_bytes
from bitcode.tally import Tally
from bitcode.wording import clipped, clipped_pair, common_prefix, contrasted, decoded

MAX_INFLATED_BYTES = 64 << 20
MAX_STRINGS = 1_000_000

_ANY_STRING, _READABLE_STRING = re.compile(rb"[^\0]+"), re.compile(rb"[\x20-\x7e]{6,}")


class SectionContents:
    """One side's section, with the relocations that apply to it."""

    def __init__(self, side: LabelledObject, section: ElfSection) -> None:
        self.side, self.section = side, section
        self.data = side.contents(section)
        self.relocations = side.relocations(section)

    def definitions(self) -> dict[str, tuple[ElfSymbol, range]]:
        return {label: (y, extent) for label, y, extent in self.side.definitions(self.section)}

    def strings(self) -> list[bytes]:
        flags, data = self.section.header.sh_flags, self.data
        if flags & SH_FLAGS.SHF_COMPRESSED:
            packed, data = data[24 if self.side.file.is_64_bit else 12 :], b""
            with suppress(zlib.error):  # Zstandard is shown by byte range instead.
                data = zlib.decompressobj().decompress(packed, MAX_INFLATED_BYTES)
        pattern = _ANY_STRING if flags & SH_FLAGS.SHF_STRINGS else _READABLE_STRING
        return [*dict.fromkeys(found[0] for found in islice(pattern.finditer(data), MAX_STRINGS))]

    def show(self, row: LabelledRelocation | None) -> str | None:
        if row is None:
            return None
        addend = f"{row.addend:+}" if row.addend else ""
        kind = self.side.file.relocation_name(row.type)
        return f"{row.target}{addend} ({kind} at {row.offset:#x})"


class ContentsExplainer:
    """Says how two sections differ, once their bytes or relocations are known to."""

    def __init__(self, tally: Tally, budget: Budget) -> None:
        self._tally, self._budget = tally, budget

    def explain(
        self, a: SectionContents, b: SectionContents, part: str, impact: Impact
    ) -> list[Finding]:
        """Adds to the tally, or else gives the findings. There is at least one in all."""
        named = impact is Impact.CODE and self._definitions(a, b, part)
        if a.data == b.data:
            if not named:
                self._relocations(a, b, (Kind.CHANGED, impact, part, "RELOCATION"))
            return []
        is_text = not a.section.is_executable
        if is_text and self._strings(a, b, (Kind.CHANGED, impact, part, "STRING")):
            return []
        if named:
            return []
        reason = f"{a.section.name} differs"
        finding = compare_bytes(a.data, b.data, part=part, impact=impact, reason=reason)
        return [replace(finding, names=(a.section.name,))]

    def _definitions(self, a: SectionContents, b: SectionContents, part: str) -> bool:
        """Names the functions and variables that differ or moved, and says whether any did."""
        old, new = a.definitions(), b.definitions()
        shared = [label for label in old if label in new]
        # Those whose size changed come first: they can shift the addresses in all the others.
        shared.sort(key=lambda label: old[label][0].size == new[label][0].size)
        rows = [sorted(side.relocations, key=lambda row: row.offset) for side in (a, b)]
        found = False
        for label in shared:
            self._budget.check()
            (symbol, here), (_, there) = old[label], new[label]
            is_function = symbol.type in FUNCTIONS
            record = "FUNCTION" if is_function else "VARIABLE"
            x, y = a.data[here.start : here.stop], b.data[there.start : there.stop]
            links = _within(rows[0], here), _within(rows[1], there)
            if x != y:
                at = common_prefix(x, y)
                size = f"{len(x):,} → {len(y):,} bytes" if len(x) != len(y) else f"from +{at:#x}"
                before, after = (
                    f"{symbol.name}+{at:#x}: {z[at : at + 16].hex(' ')}" for z in (x, y)
                )
                row = Row(before, after)
                lead = "functions whose code differs" if is_function else "data that differs"
                phrase = f"{symbol.name} ({size})"
            elif links[0] != links[1]:
                first = next(pair for pair in zip_longest(*links) if pair[0] != pair[1])
                row, record = Row(a.show(first[0]), b.show(first[1])), "RELOCATION"
                lead = "the same bytes with other relocations"
                phrase = f"in {symbol.name}, {_change(row)}"
            else:
                continue
            key = Kind.CHANGED, Impact.CODE, part, record
            self._tally.add(key, lead, phrase, row, name=symbol.name, is_function=is_function)
            found = True
        return self._moves({label: (*old[label], new[label][1]) for label in shared}, part) or found

    def _moves(self, shared: dict[str, tuple[ElfSymbol, range, range]], part: str) -> bool:
        # Aliases share a place, and count once.
        names = {(here.start, there.start): symbol.name for symbol, here, there in shared.values()}
        found = moved(sorted(names))
        for here, there in found:
            name, key = names[here, there], (Kind.PERMUTED, Impact.CODE, part, "DEFINITION")
            self._tally.add(key, "in another order", name, Row(name, name, here, there), name=name)
        return bool(found)

    def _strings(
        self, a: SectionContents, b: SectionContents, key: tuple[Kind, Impact, str, str]
    ) -> bool:
        old, new = a.strings(), b.strings()
        self._budget.check()
        lead = f"strings in {key[2]} differ"
        if old != new and sorted(old) == sorted(new):
            lead = f"the strings in {key[2]} stand in another order"
            self._tally.add((Kind.PERMUTED, *key[1:]), lead, "")
            return True
        for gone, come in gaps(align(old, new), len(old), len(new)):
            for x, y in zip_longest((old[i] for i in gone), (new[j] for j in come)):
                row = Row(_quoted(x), _quoted(y))
                self._tally.add(key, lead, _change(row), _clipped(row))
        return old != new

    def _relocations(
        self, a: SectionContents, b: SectionContents, key: tuple[Kind, Impact, str, str]
    ) -> None:
        old, new = a.relocations, b.relocations
        if key[1] is not Impact.CODE:
            self._tally.add(key, f"the relocations of {key[2]} differ", "")
            return
        for gone, come in gaps(align(old, new), len(old), len(new)):
            for x, y in zip_longest((old[i] for i in gone), (new[j] for j in come)):
                row = Row(a.show(x), b.show(y))
                self._tally.add(key, f"the relocations of {key[2]} differ", _change(row), row)


def _within(rows: list[LabelledRelocation], extent: range) -> list[LabelledRelocation]:
    """The relocations in a stretch, with offsets from its start."""
    first, last = (
        bisect_left(rows, at, key=lambda r: r.offset) for at in (extent.start, extent.stop)
    )
    return [row._replace(offset=row.offset - extent.start) for row in rows[first:last]]


def _quoted(text: bytes | None) -> str | None:
    return None if text is None else f'"{decoded(text)}"'


def _change(row: Row) -> str:
    if row.a is None or row.b is None:
        return f"only in {'B' if row.a is None else 'A'}, {clipped(row.a or row.b or '')}"
    return contrasted(row.a, row.b)


def _clipped(row: Row) -> Row:
    a, b = clipped_pair(row.a or "", row.b or "", 400)
    return Row(row.a and a, row.b and b)
