"""Lists the blocks and records of a bitcode file."""

from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from operator import itemgetter

from bitcode.bitstream.blocks import Block
from bitcode.bitstream.reader import read_bitstream
from bitcode.budget import MAX_INSPECTION_SECONDS, Budget, collector_paused
from bitcode.inspection import Inspection, Section
from bitcode.llvm.file import split
from bitcode.llvm.graph import text
from bitcode.llvm.lints import facts_of
from bitcode.llvm.roles import BlockId, block_name, record_name
from bitcode.llvm.spelling import joined, printable, quoted

FORMAT = "llvm-bitcode"
_MAX_OPERANDS = 64
_COMPILE_UNIT = 20
_NEEDLESS_FOR_METADATA = frozenset(BlockId) - {BlockId.BLOCKINFO, BlockId.MODULE, BlockId.METADATA}

_TEXT_STARTS = {
    **dict.fromkeys(("PRODUCER", "TRIPLE", "DATALAYOUT", "ASM", "SECTIONNAME", "GCNAME"), 0),
    **dict.fromkeys(("SOURCE_FILENAME", "STRUCT_NAME", "STRING", "NAME", "SYNC_SCOPE_NAME"), 0),
    **dict.fromkeys(("OPERAND_BUNDLE_TAG", "CST_STRING", "CST_CSTRING"), 0),
    **dict.fromkeys(("KIND", "VST_ENTRY", "BBENTRY"), 1),
}
"""The records that end in text, and the operand at which it starts."""


@collector_paused()
def inspect_bitcode(data: bytes, path: str, *, records: bool = False) -> Inspection:
    budget = Budget(MAX_INSPECTION_SECONDS)
    # One function at a time is decoded, listed and let go, which saves both memory and time.
    stream = read_bitstream(data, budget, defer={BlockId.FUNCTION})
    sections = tuple(_section(block, records) for block in stream.blocks)
    facts = facts_of(split(stream), path, budget)
    return Inspection(path, FORMAT, sum(map(_record_count, sections)), sections, facts)


def _record_count(section: Section) -> int:
    own = () if section.name == BlockId.BLOCKINFO.name else section.record_counts
    return sum(count for _, count in own) + sum(map(_record_count, section.sections))


@collector_paused()
def has_debug_info(data: bytes) -> bool:
    """Whether a module has a compile unit, which is never local to a function."""
    stream = read_bitstream(data, Budget(MAX_INSPECTION_SECONDS), skip=_NEEDLESS_FOR_METADATA)
    return any(
        code == _COMPILE_UNIT
        for module in stream.blocks
        for block in module.children(BlockId.METADATA)
        for code, _ in block.records
    )


def _section(block: Block, records: bool) -> Section:
    """Describes a block and those inside it. The reader bounds how deep this recurses."""
    block = block.load()
    counts: dict[str, int] = {}
    codes = Counter(map(itemgetter(0), block.records))
    for code, count in codes.items():
        name = record_name(block.id, code)
        counts[name] = counts.get(name, 0) + count
    return Section(
        block_name(block.id),
        block.end - block.start,
        tuple(sorted(counts.items(), key=itemgetter(1), reverse=True)),
        tuple(_section(inner, records) for inner in block.blocks),
        _records(block, codes) if records else (),
    )


def _records(block: Block, codes: Iterable[int]) -> tuple[str, ...]:
    """Most records are a few numbers, which a format string spells much faster than `_record`."""
    formats = {code: _formats(record_name(block.id, code)) for code in codes}
    lines: list[str] = []
    for code, operands in block.records:
        try:
            lines.append(formats[code][len(operands)] % tuple(operands))
        except IndexError:
            lines.append(_record(block, len(lines)))
    for index in block.blobs:
        lines[index] = _record(block, index)
    return tuple(lines)


@lru_cache(maxsize=256)
def _formats(name: str) -> list[str]:
    """For each number of operands that is shown whole."""
    counts = () if name in _TEXT_STARTS else range(_MAX_OPERANDS + 1)
    return [f"{name} {', '.join(['%d'] * count)}".rstrip() for count in counts]


def _record(block: Block, index: int) -> str:
    code, operands = block.records[index]
    name = record_name(block.id, code)
    start = _TEXT_STARTS.get(name)
    if start is not None and max(operands[start:], default=0) < 256:
        words = [*map(str, operands[:start]), printable(quoted(text(operands[start:])))]
    else:
        words = [joined(operands, most=_MAX_OPERANDS)] if operands else []
    if index in block.blobs:
        words.append(f"({len(block.blobs[index])} bytes)")
    return " ".join([name, *words])
