"""Compares two object files or programs by section, symbol and relocation, leaving no byte out."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from itertools import zip_longest

from bitcode.alignment import Pairing, moved
from bitcode.budget import Budget, collector_paused
from bitcode.comparison import (
    Clue,
    Comparison,
    Explain,
    Finding,
    Impact,
    Kind,
    PartStatus,
    Row,
    conclude,
    worst,
)
from bitcode.hashed_names import changed_hashes, without_hashes
from bitcode.objects.contents import ContentsExplainer, SectionContents
from bitcode.objects.inspect import read_object
from bitcode.objects.match import LabelledObject, match
from bitcode.objects.model import (
    ObjectFile,
    ObjectSection,
    Purpose,
    Stamp,
    StampType,
    Symbol,
    SymbolRole,
)
from bitcode.ranges import compare_bytes, compare_unread
from bitcode.slices import Bytes, Window, equal
from bitcode.tally import Tally, changed_fields, folded, parts_by_size
from bitcode.wording import clipped, contrasted, listed

_SectionPair = tuple[ObjectSection, ObjectSection]

# In the order in which they are judged: an id is derived only from what comes before it.
_STAMPS = {
    StampType.PDB_NAME: ("PDB_NAME", Clue.PATH),
    StampType.PRODUCER: ("PRODUCER", None),
    StampType.BUILD_ID: ("BUILD_ID", Clue.BUILD_ID),
    StampType.DATE: ("TIMESTAMP", Clue.DATE),
    StampType.CHECKSUM: ("CHECKSUM", None),
}


@collector_paused()
def compare_objects(a: Bytes, b: Bytes, *, budget: Budget, explain: Explain) -> Comparison:
    left, right = read_object(a, budget), read_object(b, budget)
    comparer = _ObjectComparer(left, right, budget, explain)
    findings = comparer.run()
    findings += _compare_rest(left, right, findings, explain)
    findings += _doubts(left, findings)
    if not findings:
        summary = "the same sections and symbols, laid out differently"
        findings = [Finding(Kind.ENCODING, Impact.ENCODING, "header", "LAYOUT", 1, summary)]
    # Offsets and byte ranges say least, so they go last.
    findings.sort(key=lambda f: f.record == "BYTES" or (f.record == "RELOCATION" and not f.names))
    own = [finding for finding in findings if not finding.member]
    parts = [
        replace(part, status=PartStatus.DIFFERENT)
        if part.name in comparer.contents.holders
        else part
        for part in parts_by_size(_part_sizes(left), _part_sizes(right), own)
    ]
    return conclude(parts, [*(f for f in findings if f.member), *folded(own, "section")])


class _ObjectComparer:
    def __init__(self, a: ObjectFile, b: ObjectFile, budget: Budget, explain: Explain) -> None:
        self.a, self.b = LabelledObject(a), LabelledObject(b)
        self._budget = budget
        self._tally = Tally()
        self.contents = ContentsExplainer(self._tally, budget, explain)

    def run(self) -> list[Finding]:
        """Causes are compared first, so that what follows from them can be called derived."""
        sections, symbols = match(self.a, self.b)
        pairs = [(self.a.file.sections[i], self.b.file.sections[j]) for i, j in sections.pairs]
        self._compare_file_headers()
        self._compare_section_lists(sections)
        causes = [(x, y) for x, y in pairs if x.purpose is not Purpose.FOLLOWER]
        differing = {x.index for x, y in causes if self._compare(x, y)}
        shifted = [(x, y) for x, y in pairs if x.place != y.place]
        differing |= {x.index for x, _ in shifted}
        for x, y in pairs:
            if x.index in symbols:
                _SymbolComparer(self.a, x, self.b, y, self._tally).run(symbols[x.index], differing)
        code_differs = self._code_differs()
        for x, y in pairs:
            if x.purpose is Purpose.FOLLOWER and code_differs:
                self._compare_follower(x, y)
            elif x.purpose is Purpose.FOLLOWER:
                code_differs = self._compare(x, y)
        self._compare_addresses(shifted)
        for stamp_type in _STAMPS:
            self._compare_stamps(stamp_type)
        return [*self._tally.findings(), *self.contents.findings]

    def _code_differs(self) -> bool:
        return Impact.CODE in self._tally.impacts or any(
            finding.impact is Impact.CODE for finding in self.contents.findings
        )

    def _compare_file_headers(self) -> None:
        if change := changed_fields(self.a.file.header, self.b.file.header):
            record = "ELF_HEADER" if self.a.file.format == "elf" else "HEADER"
            key = Kind.CHANGED, Impact.CODE, "header", record
            self._tally.add(key, "changed", clipped(change, 1000))

    def _compare_section_lists(self, sections: Pairing) -> None:
        for side, lone, kind, letter in (
            (self.a, sections.only_a, Kind.REMOVED, "A"),
            (self.b, sections.only_b, Kind.ADDED, "B"),
        ):
            for section in (side.file.sections[index] for index in lone):
                label = side.section_labels[section.index]
                is_debug = section.index in side.debug.sections
                part = "header" if is_debug else section.part
                impact = Impact.DEBUG if is_debug else Impact.CODE
                if section.purpose is Purpose.NAMES:
                    impact = Impact.ENCODING
                row = Row(label, None) if side is self.a else Row(None, label)
                key = kind, impact, part, "SECTION"
                self._tally.add(key, f"sections only in {letter}", label, row)
        # The linker lays sections out in the order that it meets them.
        placed = [
            (i, j)
            for i, j in sections.pairs
            if self.a.file.sections[i].purpose not in (Purpose.TABLE, Purpose.NAMES)
            and i not in self.a.debug.sections
        ]
        for i, j in moved(placed):
            label, key = self.a.section_labels[i], (Kind.PERMUTED, Impact.CODE, "header", "SECTION")
            row = Row(label, label, i, j)
            self._tally.add(key, "sections in another order", label, row, clue=Clue.ORDER)

    def _compare(self, x: ObjectSection, y: ObjectSection) -> bool:
        """Reports how a pair of sections differs, and says whether their code does."""
        self._budget.check(x.offset)
        is_debug = x.index in self.a.debug.sections and y.index in self.b.debug.sections
        impact = Impact.DEBUG if is_debug else Impact.CODE
        self._compare_section_headers(x, y, impact)
        if self._is_equal(x, y):
            return False
        old, new = SectionContents(self.a, x), SectionContents(self.b, y)
        return not old.equals(new) and self.contents.compare(old, new, impact) and not is_debug

    def _is_equal(self, x: ObjectSection, y: ObjectSection) -> bool:
        return equal(x.data, y.data) and self.a.relocations(x) == self.b.relocations(y)

    def _compare_section_headers(self, x: ObjectSection, y: ObjectSection, impact: Impact) -> None:
        if x.name != y.name:
            _tally_renamed(self._tally, (Kind.RENAMED, impact, "header", "SECTION"), x.name, y.name)
        if change := changed_fields(self.a.section_fields(x), self.b.section_fields(y)):
            phrase = f"{self.a.section_labels[x.index]}: {change}"
            self._tally.add((Kind.CHANGED, impact, x.part, "SECTION"), "changed", phrase)

    def _compare_follower(self, x: ObjectSection, y: ObjectSection) -> None:
        self._compare_section_headers(x, y, Impact.CODE)
        if not SectionContents(self.a, x).equals(SectionContents(self.b, y)):
            lead = "follows from the code and symbols, which differ"
            self._tally.add((Kind.DERIVED, Impact.ENCODING, x.part, "SECTION"), lead, "")

    def _compare_addresses(self, shifted: list[_SectionPair]) -> None:
        old, new = self.a.file.layout, self.b.file.layout
        if not shifted and old == new:
            return
        if self._code_differs():
            lead = "addresses and segments follow from the sections, which differ"
            self._tally.add((Kind.DERIVED, Impact.ENCODING, "header", "ADDRESS"), lead, "")
            return
        key = Kind.CHANGED, Impact.CODE, "header", "ADDRESS"
        for x, y in shifted:
            places = (f"{at:#x}" + f", at byte {n:,}" * bool(n) for at, n in (x.place, y.place))
            self._tally.add(key, "at other addresses", f"{x.name} {' → '.join(places)}")
        if old != new:
            self._tally.add(key, "the segments differ", changed_fields(old, new)[:400])

    def _compare_stamps(self, stamp_type: StampType) -> None:
        record, clue = _STAMPS[stamp_type]
        # A build id is a hash of the whole file, as it was before any stripping.
        has_cause = bool(self._tally.impacts or self.contents.findings)
        is_derived = stamp_type is StampType.CHECKSUM or (record == "BUILD_ID" and has_cause)
        old, new = ([s for s in x.file.stamps if s.type is stamp_type] for x in (self.a, self.b))
        for x, y in zip_longest(old, new):
            row = Row(x.value if x else "none", y.value if y else "none")
            if row.a == row.b:
                continue
            stamp: Stamp = x or y
            part = (self.a if x else self.b).file.sections[stamp.section].part
            kind, impact, lead = Kind.CHANGED, Impact.DEBUG, f"{stamp.title} differs"
            if is_derived and x and y:
                kind, impact = Kind.DERIVED, Impact.ENCODING
                lead = f"{stamp.title} follows from the rest" + " (recomputed)" * (not clue)
            phrase = contrasted(str(row.a), str(row.b))
            self._tally.add((kind, impact, part, record), lead, phrase, row, clue=clue)


class _SymbolComparer:
    """Adds the differences between two symbol tables to the tally."""

    def __init__(
        self,
        a: LabelledObject,
        old: ObjectSection,
        b: LabelledObject,
        new: ObjectSection,
        tally: Tally,
    ) -> None:
        self.a, self.old, self.b, self.new = a, old, b, new
        self._tally = tally

    def run(self, pairing: Pairing, differing: Collection[int]) -> None:
        """`differing` holds A's sections whose code differs, which moves their symbols."""
        self._lone(self.a, self.old, pairing.only_a, Kind.REMOVED)
        self._lone(self.b, self.new, pairing.only_b, Kind.ADDED)
        ordered, part, has_moved = [], self.old.part, 0
        for i, j in pairing.pairs:
            x, y = self.old.symbols[i], self.new.symbols[j]
            is_debug = self.a.debug.has_symbol(self.old, i) and self.b.debug.has_symbol(self.new, j)
            impact = Impact.DEBUG if is_debug else Impact.CODE
            if not is_debug and x.role is not SymbolRole.SECTION:
                ordered.append((i, j))
            if x.name != y.name and not (
                _follows_section(self.a, x) and _follows_section(self.b, y)
            ):
                self._renamed(x, y, impact)
            before, after = self.a.symbol_fields(self.old, x), self.b.symbol_fields(self.new, y)
            if (x.value, x.size) != (y.value, y.size):
                if x.section in differing or (
                    _fills_section(self.a, x) and _fills_section(self.b, y)
                ):
                    has_moved += 1
                else:
                    before |= {"value": hex(x.value), "size": x.size}
                    after |= {"value": hex(y.value), "size": y.size}
            if before != after:
                phrase = f"{x.name}: {changed_fields(before, after)}"
                # A file's or a section's symbol may be renamed harmlessly, but not changed.
                is_plain = x.role in (SymbolRole.FILE, SymbolRole.SECTION)
                if is_plain and x.section not in self.a.debug.sections:
                    impact = Impact.CODE
                key = Kind.CHANGED, impact, part, "SYMBOL"
                self._tally.add(key, "changed", phrase, name=x.name)
        lead = "the places and sizes of symbols follow from their sections, which differ"
        if has_moved:
            self._tally.add(
                (Kind.DERIVED, Impact.ENCODING, part, "SYMBOL"), lead, "", times=has_moved
            )
        for i, j in moved(ordered):
            name, key = self.old.symbols[i].name, (Kind.PERMUTED, Impact.CODE, part, "SYMBOL")
            row = Row(name, name, i, j)
            self._tally.add(key, "symbols in another order", name, row, name=name, clue=Clue.ORDER)

    def _lone(
        self, side: LabelledObject, table: ObjectSection, indexes: list[int], kind: Kind
    ) -> None:
        for index in indexes:
            symbol = table.symbols[index]
            impact = Impact.DEBUG if side.debug.has_symbol(table, index) else Impact.CODE
            name = symbol.name or "(no name)"
            letter, row = ("A", Row(name, None)) if kind is Kind.REMOVED else ("B", Row(None, name))
            self._tally.add(
                (kind, impact, table.part, "SYMBOL"),
                f"symbols only in {letter}",
                name,
                row,
                name=symbol.name,
                is_function=symbol.role is SymbolRole.FUNCTION,
            )

    def _renamed(self, x: Symbol, y: Symbol, impact: Impact) -> None:
        row, part = Row(x.name, y.name), self.old.part
        if x.role is SymbolRole.FILE:
            key = Kind.CHANGED, impact, part, "SOURCE_FILENAME"
            lead = "the source file's name"
            self._tally.add(key, lead, contrasted(x.name, y.name), row, clue=Clue.PATH)
        else:
            _tally_renamed(self._tally, (Kind.RENAMED, impact, part, "SYMBOL"), x.name, y.name)


def _tally_renamed(tally: Tally, key: tuple[Kind, Impact, str, str], old: str, new: str) -> None:
    origin = next((origin for origin, _, _ in changed_hashes(old, new) if origin), None)
    lead = f"{key[3].lower()}s renamed, in a hash alone" + (f" ({origin.words})" if origin else "")
    clue = origin.clue if origin else None
    tally.add(key, lead, without_hashes(old), Row(old, new), name=old, clue=clue)


def _follows_section(side: LabelledObject, symbol: Symbol) -> bool:
    home = side.file.sections[max(symbol.section, 0)]
    return symbol.role is SymbolRole.SECTION and symbol.name == home.name


def _fills_section(side: LabelledObject, symbol: Symbol) -> bool:
    size = side.file.sections[max(symbol.section, 0)].size
    return size > 0 and (symbol.value, symbol.size) == (0, size)


def _is_harmless(findings: Iterable[Finding]) -> bool:
    return worst(finding.impact for finding in findings).rank < Impact.CODE.rank


def _compare_rest(
    a: ObjectFile, b: ObjectFile, findings: list[Finding], explain: Explain
) -> list[Finding]:
    """The bytes that no section or name owns."""
    is_harmless = _is_harmless(findings)
    old, new, rest = a.gaps, b.gaps, []
    if _has_trailer(a) and _has_trailer(b):
        # Installers and games keep whole archives after the program.
        rest = explain.member("the data after the last section", old[-1], new[-1])
        old, new = old[:-1], new[:-1]
    if a.is_linked and not is_harmless:
        # Linkers fill the room between sections of code with a trap instruction.
        old, new = ([gap for gap in side if len(set(gap[:4096])) > 5] for side in (old, new))
    rest += compare_unread(old, new, "header", "bytes that belong to no section")
    rest += compare_unread(a.unused_names, b.unused_names, "header", "names that nothing uses")
    if is_harmless and _is_harmless(rest):
        for x, y in zip_longest(_mapped_gaps(a), _mapped_gaps(b), fillvalue=range(0)):
            here, there = Window(a.data, x.start, x.stop), Window(b.data, y.start, y.stop)
            if not equal(here, there):
                reason = "a segment differs outside its sections; within it"
                return [
                    *rest,
                    compare_bytes(here, there, part="header", impact=Impact.UNKNOWN, reason=reason),
                ]
    return rest


def _has_trailer(file: ObjectFile) -> bool:
    last = file.gaps[-1] if file.gaps else b""
    return bool(last.strip(b"\0")) and file.data[len(file.data) - len(last) :] == last


def _mapped_gaps(file: ObjectFile) -> Iterator[range]:
    """The stretches that a program can read though they lie in none of its sections."""
    loaded = [(s.offset, s.offset + s.size) for s in file.sections if s.is_loaded and s.size]
    compared = sorted([(0, file.header_size), *loaded], reverse=True)
    at = 0
    for segment in sorted(file.mapped, key=lambda each: each.start):
        at = max(at, segment.start)
        while at < segment.stop:
            start, end = compared[-1] if compared else (segment.stop, segment.stop)
            if start > at:
                yield range(at, at := min(start, segment.stop))
            else:
                at = max(at, end)
                compared.pop()


def _doubts(file: ObjectFile, findings: list[Finding]) -> list[Finding]:
    """An `unknown` finding, if a section that we cannot decode may use what seems harmless."""
    undecoded = [section.name for section in file.sections if section.is_undecoded]
    is_stamp = {record for record, _ in _STAMPS.values()}.__contains__
    if not undecoded or not _is_harmless(findings) or all(is_stamp(f.record) for f in findings):
        return []
    summary = f"what differs may be used by {listed(undecoded)}, which we cannot decode"
    return [Finding(Kind.UNEXPLAINED, Impact.UNKNOWN, "header", "SECTION", len(undecoded), summary)]


def _part_sizes(file: ObjectFile) -> Counter[str]:
    sizes = Counter({"header": file.header_size})
    for section in file.sections:
        if section.purpose is not Purpose.NAMES:
            sizes[section.part] += section.size
    return sizes
