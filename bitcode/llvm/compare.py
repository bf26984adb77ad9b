"""Compares two bitcode files: their modules, their tables and the bytes around them."""

from collections import defaultdict
from dataclasses import replace
from itertools import chain, repeat

from bitcode.alignment import Pair, moved, pair_unique
from bitcode.bitstream.blocks import Bitstream
from bitcode.bitstream.reader import MAGIC, read_pair
from bitcode.budget import Budget, collector_paused
from bitcode.comparison import Comparison, Finding, Impact, Kind, Part, PartStatus, Row, worst
from bitcode.llvm.explain.encoding import PADDING, WRAPPER, module_encoding, surroundings
from bitcode.llvm.explain.findings import PART, explain_mapping
from bitcode.llvm.explain.groups import Groups, fold
from bitcode.llvm.explain.symbol_table import compare_symbol_tables
from bitcode.llvm.file import BitcodeFile, split
from bitcode.llvm.graph import NULL
from bitcode.llvm.large_modules import (
    equal_bodies,
    read_shared_bodies,
    replace_stubs,
    stubs_to_read,
)
from bitcode.llvm.match.mapping import NodeMapping
from bitcode.llvm.match.matcher import match, match_the_rest
from bitcode.llvm.match.verify import reach
from bitcode.llvm.resolve.module import SOURCE_FILENAME, ModuleReader
from bitcode.llvm.roles import BlockId, block_name
from bitcode.llvm.spelling import quoted
from bitcode.wording import counted

MAX_FINDINGS = 24
MAX_FINDINGS_IN_A_PART = 12
"""The limit is lower inside a container, which holds up to three modules."""


@collector_paused()
def compare_bitcode(a: bytes, b: bytes, *, part: str | None = None, budget: Budget) -> Comparison:
    """Explains how two unequal files differ. Raises BitcodeError on bad input or a spent budget.

    `part` names the part of a container that holds the bitcode. Without it, the parts are the
    file's own top-level blocks.
    """
    file_a, file_b = map(split, read_pair(a, b, budget, defer={BlockId.FUNCTION}))
    modules, unpaired = _modules(file_a, file_b, budget)
    sections = _sections(file_a.stream), _sections(file_b.stream)
    findings = unpaired + [finding for pair in modules for finding in pair.findings()]
    impact = worst(finding.impact for finding in findings)
    ignored = {name for pair in modules for name in pair.debug_declarations()}
    findings += compare_symbol_tables(file_a, file_b, impact, ignored)
    findings = _by_section(findings + surroundings(file_a, file_b), *sections)
    if part:
        findings = [replace(finding, part=part) for finding in findings]
    findings = fold(findings, MAX_FINDINGS_IN_A_PART if part else MAX_FINDINGS)
    # After folding, so that it is always shown.
    findings += (replace(one, part=part or PART) for pair in modules for one in pair.omissions())
    findings.sort(key=lambda finding: -finding.impact.rank)
    parts = _parts(*(({part: a}, {part: b}) if part else sections), findings)
    return Comparison(False, worst(finding.impact for finding in findings), parts, tuple(findings))


class _ModulePair:
    """Two modules as graphs."""

    def __init__(self, a: ModuleReader, b: ModuleReader, budget: Budget) -> None:
        self._a, self._b = a, b
        self._budget = budget
        if not (skip := equal_bodies(a, b)):
            read_shared_bodies(a, b)
        a.finish(skip or a.graph.left_out)
        b.finish(skip or b.graph.left_out)
        self._is_whole = not (skip or a.graph.left_out or b.graph.left_out)
        self._reach = reach(a.graph, whole=self._is_whole), reach(b.graph, whole=self._is_whole)

    def findings(self) -> list[Finding]:
        mapping = self._match()
        found = explain_mapping(mapping, *self._reach)
        return found + module_encoding(self._a.module, self._b.module, mapping, found)

    def omissions(self) -> list[Finding]:
        """A finding that says how many bodies were not compared, if any were left out."""
        if not (count := max(len(reader.graph.left_out) for reader in (self._a, self._b))):
            return []
        read = counted(len(self._a.graph.bodies), "function")
        summary = f"the code differs throughout: {read} were compared, and {count:,} were not"
        return [Finding(Kind.CHANGED, Impact.CODE, PART, "FUNCTIONS", count, summary)]

    def debug_declarations(self) -> set[str]:
        """The names of the symbols that, on one side or both, only debug info uses."""
        return {
            reader.graph.names[node]
            for reader, reached in zip((self._a, self._b), self._reach, strict=True)
            for node in reader.graph.globals
            if node in reached.with_declarations and node not in reached.code
        }

    def _match(self) -> NodeMapping:
        a, b = self._a, self._b
        mapping = match(a.graph, b.graph, self._reach[0].with_declarations, self._budget)
        while any(wanted := stubs_to_read(mapping)):
            replace_stubs(a, wanted[0])
            replace_stubs(b, wanted[1])
            self._reach = reach(a.graph, whole=self._is_whole), reach(b.graph, whole=self._is_whole)
            match_the_rest(mapping, self._reach[0].with_declarations)
        return mapping


def _modules(
    a: BitcodeFile, b: BitcodeFile, budget: Budget
) -> tuple[list[_ModulePair], list[Finding]]:
    """The modules that both files have, and findings about the others."""
    readers_a = [ModuleReader(module, budget) for module in a.modules]
    likes = chain(readers_a, repeat(None))
    readers_b = [ModuleReader(module, budget, next(likes)) for module in b.modules]
    pairs, findings = _pair_modules([*map(_source, readers_a)], [*map(_source, readers_b)])
    return [_ModulePair(readers_a[i], readers_b[j], budget) for i, j in pairs], findings


def _pair_modules(a: list[str], b: list[str]) -> tuple[list[Pair], list[Finding]]:
    """Pairs by the name of the source, and the rest by position."""
    groups = Groups(PART)
    pairs = pair_unique(a, b)
    free_a = sorted(set(range(len(a))) - {i for i, _ in pairs})
    free_b = sorted(set(range(len(b))) - {j for _, j in pairs})
    for i in free_a[len(free_b) :]:
        groups.say(
            Kind.REMOVED, Impact.CODE, PART, f"only A has a module from {a[i]}", Row(a[i], None)
        )
    for j in free_b[len(free_a) :]:
        groups.say(
            Kind.ADDED, Impact.CODE, PART, f"only B has a module from {b[j]}", Row(None, b[j])
        )
    pairs = sorted(pairs + list(zip(free_a, free_b, strict=False)))
    for i, j in moved(pairs):
        sentence = f"the module from {a[i]} stands in another place"
        groups.say(Kind.PERMUTED, Impact.CODE, PART, sentence, Row(a[i], b[j], i, j))
    return pairs, groups.findings()


def _source(reader: ModuleReader) -> str:
    graph = reader.graph
    return quoted(graph.literal(graph.facts.get((SOURCE_FILENAME, 0), NULL), "value") or "")


def _sections(stream: Bitstream) -> dict[str, bytes]:
    """Every byte of the file but the magic, by part. Blocks of one kind share a part."""
    pieces = defaultdict(list, {WRAPPER: [stream.data[: stream.start]]})
    start = stream.start + len(MAGIC)
    for block in stream.blocks:
        pieces[block_name(block.id)].append(stream.data[start : block.end])
        start = block.end
    pieces[PADDING].append(stream.data[start:])
    return {name: data for name, chunks in pieces.items() if (data := b"".join(chunks))}


def _by_section(findings: list[Finding], a: dict[str, bytes], b: dict[str, bytes]) -> list[Finding]:
    """Puts each finding in the part whose bytes show it, and gives every differing part one."""
    differing = [name for name in a | b if a.get(name) != b.get(name)]
    placed = []
    for finding in findings:
        if finding.record in ("PRODUCER", "EPOCH"):
            finding = replace(finding, part=BlockId.IDENTIFICATION.name)
        elif finding.part not in differing and BlockId.STRTAB.name in differing:
            finding = replace(finding, part=BlockId.STRTAB.name)
        placed.append(finding)
    covered = {finding.part for finding in placed}
    for name in differing:
        if name not in covered:
            derived = bool(findings) and name in a and name in b
            kind = Kind.DERIVED if derived else Kind.ENCODING
            how = (
                "follows from the other differences"
                if derived
                else "differs only in how it is laid out"
            )
            placed.append(Finding(kind, Impact.ENCODING, name, name, 1, f"{name} {how}"))
    if not placed:
        summary = "the same blocks stand in another order"
        placed.append(Finding(Kind.ENCODING, Impact.ENCODING, PART, "BLOCKS", 1, summary))
    return placed


def _parts(a: dict[str, bytes], b: dict[str, bytes], findings: list[Finding]) -> tuple[Part, ...]:
    own = {finding.part for finding in findings if finding.kind is not Kind.DERIVED}
    parts = []
    for name in a | b:
        if name not in a or name not in b:
            status = PartStatus.REMOVED if name in a else PartStatus.ADDED
        elif a[name] == b[name]:
            status = PartStatus.IDENTICAL
        else:
            status = PartStatus.DIFFERENT if name in own else PartStatus.DERIVED
        size_a, size_b = (len(side[name]) if name in side else None for side in (a, b))
        parts.append(Part(name, status, size_a, size_b))
    return tuple(parts)
