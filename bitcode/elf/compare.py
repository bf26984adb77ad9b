"""Compares two ELF files by section, symbol and relocation, so that no byte is left out."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from bitcode.alignment import moved
from bitcode.budget import Budget
from bitcode.comparison import Comparison, Explain, Finding, Impact, Kind, Row, conclude, worst
from bitcode.elf.contents import ContentsExplainer, SectionContents
from bitcode.elf.match import LabelledObject, match
from bitcode.elf.purpose import BUILD_ID, follows_from_code, is_table, part_of
from bitcode.elf.reader import ElfObject, ElfSection
from bitcode.elf.symbols import compare_symbols
from bitcode.hashed_names import without_hashes
from bitcode.pairing import Pairing
from bitcode.ranges import compare_bytes, compare_unread, explained_or_by_bytes
from bitcode.tally import Tally, changed_fields, folded, parts_by_size
from bitcode.wording import contrasted

_EMBEDDED = (b"BC\xc0\xde", b"\xde\xc0\x17\x0b", b"\x7fELF", b"__CLANG_OFFLOAD_BUNDLE__")
_BITCODE_SECTIONS = (".llvmbc", ".llvm.lto")


def compare_objects(a: bytes, b: bytes, *, budget: Budget, explain: Explain) -> Comparison:
    left, right = ElfObject(a, budget), ElfObject(b, budget)
    findings = _ObjectComparer(left, right, budget, explain).run()
    findings += _compare_rest(left, right, findings, budget)
    if not findings:
        summary = "the same sections and symbols, laid out differently"
        findings = [Finding(Kind.ENCODING, Impact.ENCODING, "header", "LAYOUT", 1, summary)]
    # Offsets and byte ranges say least, so they go last.
    findings.sort(key=lambda f: f.record == "BYTES" or (f.record == "RELOCATION" and not f.names))
    parts = parts_by_size(_part_sizes(left), _part_sizes(right), findings)
    return conclude(parts, folded(findings, "section"))


class _ObjectComparer:
    def __init__(self, a: ElfObject, b: ElfObject, budget: Budget, explain: Explain) -> None:
        self.a, self.b = LabelledObject(a), LabelledObject(b)
        self._budget, self._explain = budget, explain
        self._tally = Tally()
        self._contents = ContentsExplainer(self._tally, budget)
        self._findings: list[Finding] = []

    def run(self) -> list[Finding]:
        """Compares headers, sections and symbols.

        Causes come first, so that what follows from them can be called derived.
        """
        sections, symbols = match(self.a, self.b)
        pairs = [(self.a.file.sections[i], self.b.file.sections[j]) for i, j in sections.pairs]
        self._compare_file_headers()
        self._compare_section_lists(sections)
        later = [(x, y) for x, y in pairs if follows_from_code(x) or x.name == BUILD_ID]
        held_back = {x for x, _ in later}
        differing = {x.index for x, y in pairs if x not in held_back and self._compare(x, y)}
        shifted = [(x, y) for x, y in pairs if self._address(x) != self._address(y)]
        differing |= {x.index for x, _ in shifted}
        for x, y in pairs:
            if x.index in symbols:
                tables = (self.a, x), (self.b, y)
                compare_symbols(*tables, symbols[x.index], differing, self._tally)
        for x, y in sorted(later, key=lambda pair: pair[0].name == BUILD_ID):
            self._compare_follower(x, y)
        self._compare_addresses(shifted)
        return self._so_far()

    def _so_far(self) -> list[Finding]:
        return [*self._tally.findings(), *self._findings]

    def _code_differs(self) -> bool:
        return Impact.CODE in self._tally.impacts or any(
            finding.impact is Impact.CODE for finding in self._findings
        )

    def _impact(self, x: ElfSection, y: ElfSection) -> Impact:
        is_debug = x.index in self.a.debug.sections and y.index in self.b.debug.sections
        return Impact.DEBUG if is_debug else Impact.CODE

    def _compare_file_headers(self) -> None:
        if change := changed_fields(*(_header_fields(side.file) for side in (self.a, self.b))):
            self._tally.add((Kind.CHANGED, Impact.CODE, "header", "ELF_HEADER"), "changed", change)

    def _compare_section_lists(self, sections: Pairing) -> None:
        for side, lone, kind, letter in (
            (self.a, sections.only_a, Kind.REMOVED, "A"),
            (self.b, sections.only_b, Kind.ADDED, "B"),
        ):
            for section in (side.file.sections[index] for index in lone):
                label = side.section_labels[section.index]
                is_debug = section.index in side.debug.sections
                part = "header" if is_debug else part_of(side.file, section)
                impact = Impact.DEBUG if is_debug else Impact.CODE
                if section.holds_names and not section.is_loaded:
                    impact = Impact.ENCODING
                row = Row(label, None) if side is self.a else Row(None, label)
                self._tally.add(
                    (kind, impact, part, "SECTION"), f"sections only in {letter}", label, row
                )
        # The linker lays sections out in the order that it meets them.
        placed = [
            (i, j)
            for i, j in sections.pairs
            if not is_table(self.a.file.sections[i]) and i not in self.a.debug.sections
        ]
        for i, j in moved(placed):
            label, key = self.a.section_labels[i], (Kind.PERMUTED, Impact.CODE, "header", "SECTION")
            self._tally.add(key, "sections in another order", label, Row(label, label, i, j))

    def _compare(self, x: ElfSection, y: ElfSection) -> bool:
        """Reports how a pair of sections differs, and says whether their contents do."""
        self._budget.check(x.header.sh_offset)
        part, impact = part_of(self.a.file, x), self._impact(x, y)
        self._compare_section_headers(x, y, part, impact)
        old, new = SectionContents(self.a, x), SectionContents(self.b, y)
        if (old.data, old.relocations) == (new.data, new.relocations):
            return False
        if old.relocations == new.relocations and all(
            each.data.startswith(_EMBEDDED) for each in (old, new)
        ):
            self._findings += self._compare_embedded(x, y, part)
            if not x.is_loaded or x.name in _BITCODE_SECTIONS:
                return False
        self._findings += self._contents.explain(old, new, part, impact)
        return impact is Impact.CODE

    def _compare_section_headers(
        self, x: ElfSection, y: ElfSection, part: str, impact: Impact
    ) -> None:
        label = self.a.section_labels[x.index]
        if x.name != y.name:
            lead = "sections renamed, in a hash alone"
            key = Kind.RENAMED, impact, "header", "SECTION"
            self._tally.add(key, lead, without_hashes(x.name), Row(x.name, y.name))
        if change := changed_fields(self.a.section_fields(x), self.b.section_fields(y)):
            self._tally.add(
                (Kind.CHANGED, impact, part, "SECTION"), "changed", f"{label}: {change}"
            )

    def _compare_embedded(self, x: ElfSection, y: ElfSection, part: str) -> Iterator[Finding]:
        inner = explained_or_by_bytes(
            lambda: self._explain(x.data, y.data).findings, x.data, y.data, part=part
        )
        for finding in inner:
            yield replace(finding, part=part, summary=f"in {x.name}: {finding.summary}")

    def _compare_follower(self, x: ElfSection, y: ElfSection) -> None:
        old, new = SectionContents(self.a, x), SectionContents(self.b, y)
        is_id = x.name == BUILD_ID and x.data[:16] == y.data[:16] and not x.is_executable
        if old.data == new.data and (is_id or old.relocations == new.relocations):
            self._compare(x, y)
        elif is_id and old.relocations == new.relocations:
            self._compare_section_headers(x, y, x.name, Impact.CODE)
            ids = x.data[16:].hex(), y.data[16:].hex()
            # It is a hash of the whole file, as it was before any stripping.
            if self._tally.impacts or self._findings:
                key, lead = (Kind.DERIVED, Impact.ENCODING), "the build id follows from the rest"
            else:
                key, lead = (Kind.CHANGED, Impact.DEBUG), "the build id differs"
            self._tally.add((*key, x.name, "BUILD_ID"), lead, contrasted(*ids), Row(*ids))
        elif self._code_differs():
            self._compare_section_headers(x, y, x.name, Impact.CODE)
            lead = "follows from the code and symbols, which differ"
            self._tally.add((Kind.DERIVED, Impact.ENCODING, x.name, "SECTION"), lead, "")
        else:
            self._compare(x, y)

    def _address(self, section: ElfSection) -> tuple[int, int]:
        """A section's address, with its offset in the file if a loader maps it."""
        is_mapped = section.is_loaded and self.a.file.segments
        return section.header.sh_addr, section.header.sh_offset if is_mapped else 0

    def _compare_addresses(self, shifted: list[tuple[ElfSection, ElfSection]]) -> None:
        old, new = self.a.file.segments, self.b.file.segments
        if not shifted and old == new:
            return
        if self._code_differs():
            lead = "addresses and segments follow from the sections, which differ"
            self._tally.add((Kind.DERIVED, Impact.ENCODING, "header", "ADDRESS"), lead, "")
            return
        key = Kind.CHANGED, Impact.CODE, "header", "ADDRESS"
        for x, y in shifted:
            places = ("{:#x}, at byte {:,}".format(*self._address(z)) for z in (x, y))
            self._tally.add(key, "at other addresses", f"{x.name} {' → '.join(places)}")
        if old != new:
            before, after = (
                {f"{at}: {field}": value for at, p in enumerate(side) for field, value in p.items()}
                for side in (old, new)
            )
            self._tally.add(key, "the segments differ", changed_fields(before, after)[:400])


def _header_fields(file: ElfObject) -> dict[str, object]:
    header = file.header
    return {
        "identification": file.data[4:16].hex(),
        "type": header.e_type,
        "machine": header.e_machine,
        "version": header.e_version,
        "entry point": hex(header.e_entry),
        "flags": hex(header.e_flags),
        "header size": header.e_ehsize,
        "program headers": f"of {header.e_phentsize} bytes at {header.e_phoff:#x}",
    }


def _compare_rest(
    a: ElfObject, b: ElfObject, findings: list[Finding], budget: Budget
) -> list[Finding]:
    """The bytes that no section or name owns."""
    is_harmless = worst(finding.impact for finding in findings).rank < Impact.CODE.rank
    gaps = [side.gaps for side in (a, b)]
    if a.segments and not is_harmless:
        # Linkers fill the room between sections of code with a trap instruction.
        gaps = [[gap for gap in side if len(set(gap)) > 5] for side in gaps]
    rest = compare_unread(gaps[0], gaps[1], "header", "bytes that belong to no section")
    rest += compare_unread(a.unused_names, b.unused_names, "header", "names that nothing uses")
    if is_harmless and not rest and a.segments:
        old, new = _as_loaded(a), _as_loaded(b)
        for segment in a.segments:
            budget.check()
            span = slice(segment.p_offset, segment.p_offset + segment.p_filesz)
            if old[span] != new[span]:
                reason = "a segment differs outside its sections; within it"
                x, y = bytes(old[span]), bytes(new[span])
                return [compare_bytes(x, y, part="header", impact=Impact.UNKNOWN, reason=reason)]
    return rest


def _as_loaded(file: ElfObject) -> memoryview:
    """The file without the header and the build id, which may differ in equal programs."""
    data = bytearray(file.data)
    data[: file.header_size] = bytes(file.header_size)
    for section in file.sections:
        if section.name == BUILD_ID:
            start, size = section.header.sh_offset, len(section.data)
            data[start : start + size] = bytes(size)
    return memoryview(data)


def _part_sizes(file: ElfObject) -> Counter[str]:
    sizes = Counter({"header": file.header_size})
    for section in file.sections:
        if not section.holds_names or section.is_loaded:
            sizes[part_of(file, section)] += len(section.data)
    return sizes
