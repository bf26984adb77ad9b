"""Accounts for the bytes that differ although they have no bearing on a module's graph."""

from collections.abc import Iterable, Iterator

from bitcode.bitstream.blocks import BLOCKINFO, Block
from bitcode.comparison import Finding, Impact, Kind, Row, worst
from bitcode.llvm.explain.back_ends import moved_uses, warned
from bitcode.llvm.explain.findings import PART
from bitcode.llvm.explain.groups import Groups, few
from bitcode.llvm.file import BitcodeFile, ModuleBlocks
from bitcode.llvm.match.mapping import NodeMapping
from bitcode.llvm.roles import BlockId
from bitcode.llvm.spelling import joined

WRAPPER, PADDING = "WRAPPER", "PADDING"

_SPELLINGS = {
    "USELIST": "the same order of uses is recorded with other ids",
    "VALUE_SYMTAB": "the table of value names is in another order",
    "KIND": "the table of metadata kinds differs",
    "OPERAND_BUNDLE_TAG": "the table of operand bundle tags differs",
    "SYNC_SCOPE_NAME": "the table of synchronisation scopes differs",
}
_DERIVED_CODES: dict[int, tuple[int, ...]] = {
    BlockId.MODULE: (13, 17),
    BlockId.VALUE_SYMTAB: (3,),
    BlockId.METADATA: (38, 39),
}


def module_encoding(
    a: ModuleBlocks, b: ModuleBlocks, mapping: NodeMapping, found: list[Finding]
) -> list[Finding]:
    """Reports how two modules are written differently, and what in them we cannot read.

    `found` holds the differences between their graphs. Differences of encoding are left out where
    it has something worse.
    """
    graph_a, graph_b = mapping.a.graph, mapping.b.graph
    groups = Groups(PART)
    impact = worst(finding.impact for finding in found)
    harmless = impact.rank < Impact.CODE.rank
    respelled = [
        record
        for record in _SPELLINGS
        if impact.rank <= Impact.ENCODING.rank
        and graph_a.spelling.get(record) != graph_b.spelling.get(record)
    ]
    uses = moved_uses(mapping, PART, beside_debug=impact is Impact.DEBUG) if harmless else None
    if uses:
        groups.add_whole(uses)
    for record in respelled:
        if record != "USELIST" or not uses:
            groups.say(Kind.ENCODING, Impact.ENCODING, record, _SPELLINGS[record])
    explained = bool(found or groups.findings())
    if not explained and _bytes(a) != _bytes(b):
        explained = _rewritten(a.block, b.block, graph_a.derived != graph_b.derived, groups)
    if explained and graph_a.derived.get("HASH") != graph_b.derived.get("HASH"):
        sentence = "the module's hash follows from its bytes"
        groups.say(Kind.DERIVED, Impact.ENCODING, "HASH", sentence)
    if harmless and (unread := graph_a.unread + graph_b.unread):
        same_names = a.strings.data == b.strings.data
        if found or not same_names or _content([a.block]) != _content([b.block]):
            what = joined(few(unread), most=3)
            sentence = f"the differences cannot be called harmless, as we cannot read: {what}"
            groups.say(Kind.UNEXPLAINED, Impact.UNKNOWN, "UNKNOWN", sentence)
    how = "ThinLTO names promoted symbols .llvm.<hash> after it, and keys its cache by it"
    return [
        warned(one, how) if harmless and (one.kind, one.record) == (Kind.DERIVED, "HASH") else one
        for one in groups.findings()
    ]


def _bytes(module: ModuleBlocks) -> bytes:
    return module.data[module.block.start : module.block.end]


def _rewritten(a: Block, b: Block, derived_differ: bool, groups: Groups) -> bool:
    """Says how equal modules came to other bytes. False if nothing accounts for it."""
    if _content([a]) != _content([b]):
        sentence = "other records spell the same module, such as unused entries or moved names"
        groups.say(Kind.ENCODING, Impact.ENCODING, "RECORDS", sentence)
    elif derived_differ and _extents(a) == _extents(b):
        sentence = "a hash or an offset differs, although what it is made from does not"
        groups.say(Kind.UNEXPLAINED, Impact.UNKNOWN, "HASH", sentence)
        return False
    else:
        sentence = "the same records are written with other abbreviations or padding"
        groups.say(Kind.ENCODING, Impact.ENCODING, "ABBREVIATION", sentence)
    return True


def surroundings(a: BitcodeFile, b: BitcodeFile) -> list[Finding]:
    """Compares the wrapper, the bytes after the last block, and unknown top-level blocks."""
    wrapper, padding, strays = Groups(WRAPPER), Groups(PADDING), Groups("UNKNOWN_BLOCK")
    # A wrapper is a magic, a version, an offset, a size and a CPU type.
    heads = [file.stream.data[: file.stream.start] for file in (a, b)]
    ours, theirs = (head[4:8] + head[16:].rstrip(b"\0") for head in heads)
    if all(heads) and ours != theirs:
        row = Row(heads[0][:64].hex(" ", -4), heads[1][:64].hex(" ", -4))
        wrapper.say(Kind.CHANGED, Impact.CODE, WRAPPER, "the wrapper's version or CPU differs", row)
    ours, theirs = (file.stream.data[file.stream.end :].rstrip(b"\0") for file in (a, b))
    if ours != theirs:
        row = Row(ours[:64].hex(" "), theirs[:64].hex(" "))
        sentence = "the bytes after the last block differ"
        padding.say(Kind.UNEXPLAINED, Impact.UNKNOWN, PADDING, sentence, row)
    if _content(a.strays) != _content(b.strays):
        sentence = "top-level blocks that we cannot read differ"
        strays.say(Kind.UNEXPLAINED, Impact.UNKNOWN, "UNKNOWN", sentence)
    return wrapper.findings() + padding.findings() + strays.findings()


def _content(blocks: Iterable[Block]) -> list[object]:
    return [item for top in blocks for item in _items(top)]


def _items(top: Block) -> Iterator[object]:
    for block in top.walk():
        if block.id != BLOCKINFO:
            derived = _DERIVED_CODES.get(block.id, ())
            records = [record for record in block.records if record[0] not in derived]
            yield block.id, len(block.blocks), records, block.blobs


def _extents(top: Block) -> list[int]:
    return [block.end - block.start for block in top.walk()]
