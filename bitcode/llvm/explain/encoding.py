"""Accounts for the bytes that differ although they have no bearing on a module's graph."""

from collections.abc import Iterable, Iterator

from bitcode.bitstream.blocks import BLOCKINFO, Block
from bitcode.comparison import Finding, Impact, Kind, Row, worst
from bitcode.llvm.explain.groups import Groups, few
from bitcode.llvm.explain.module import PART
from bitcode.llvm.explain.spelling import listed
from bitcode.llvm.file import BitcodeFile, ModuleBlocks
from bitcode.llvm.graph import Graph
from bitcode.llvm.roles.blocks import BlockId

WRAPPER, PADDING = "WRAPPER", "PADDING"

_SPELLINGS = {
    "USELIST": "the recorded order of uses differs",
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
    a: tuple[ModuleBlocks, Graph],
    b: tuple[ModuleBlocks, Graph],
    found: list[Finding],
    same_bytes: bool,
) -> list[Finding]:
    """`found` is what differs between the graphs. Beside worse, their spelling is not news."""
    (module_a, graph_a), (module_b, graph_b) = a, b
    groups = Groups(PART)
    impact = worst(finding.impact for finding in found)
    if impact.rank <= Impact.ENCODING.rank:
        for record, sentence in _SPELLINGS.items():
            if graph_a.spelling.get(record) != graph_b.spelling.get(record):
                groups.say(Kind.ENCODING, Impact.ENCODING, record, sentence)
    explained = bool(found or groups.findings())
    if not explained and not same_bytes:
        explained = _rewritten(
            module_a.block, module_b.block, graph_a.derived != graph_b.derived, groups
        )
    if explained and graph_a.derived.get("HASH") != graph_b.derived.get("HASH"):
        groups.say(
            Kind.DERIVED, Impact.ENCODING, "HASH", "the module's hash follows from its bytes"
        )
    if impact.rank < Impact.CODE.rank and (unread := graph_a.unread + graph_b.unread):
        same_names = module_a.strings.data == module_b.strings.data
        if found or not same_names or _content([module_a.block]) != _content([module_b.block]):
            what = listed(few(unread), most=3)
            sentence = f"the differences cannot be called harmless, as we cannot read: {what}"
            groups.say(Kind.UNEXPLAINED, Impact.UNKNOWN, "UNKNOWN", sentence)
    return groups.findings()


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
