"""What each kind of part holds, how much a difference in it matters, and how to decode it."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

from bitcode.comparison import Impact
from bitcode.dxbc.container import ContainerPart
from bitcode.dxbc.entries import Entry
from bitcode.dxbc.parts import headers, pipeline, root_signature, runtime, sources
from bitcode.dxbc.pdb import MAGIC
from bitcode.errors import LimitError
from bitcode.view import View

MAX_ENTRIES = 200_000
MAX_TABLE_BYTES = 16 << 20
"""For a part that is decoded and is not bitcode."""


class PartType(NamedTuple):
    holds: str
    impact: Impact
    decode: Callable[[View], Iterator[Entry]] | None = None


_TYPES = {
    "DXIL": PartType("the program", Impact.CODE, headers.program),
    "ILDB": PartType("the program with debug info", Impact.CODE, headers.program),
    "STAT": PartType("reflection data", Impact.CODE, headers.program),
    "HASH": PartType("the shader hash", Impact.DEBUG, headers.shader_hash),
    "ILDN": PartType("the name of the PDB", Impact.DEBUG, headers.debug_name),
    "VERS": PartType("the compiler's version", Impact.DEBUG, headers.compiler_version),
    "SFI0": PartType("the required features", Impact.CODE, headers.features),
    "ISG1": PartType("the input signature", Impact.CODE, pipeline.signature_with_precision),
    "OSG1": PartType("the output signature", Impact.CODE, pipeline.signature_with_precision),
    "PSG1": PartType(
        "the patch constant signature", Impact.CODE, pipeline.signature_with_precision
    ),
    "PSV0": PartType("pipeline validation data", Impact.CODE, pipeline.decode),
    "RTS0": PartType("the root signature", Impact.CODE, root_signature.decode),
    "RDAT": PartType("a library's runtime data", Impact.CODE, runtime.decode),
    "SRCI": PartType("sources and arguments", Impact.DEBUG, sources.decode),
    "PDBI": PartType("sources and arguments", Impact.DEBUG),
    "PRIV": PartType("private data", Impact.UNKNOWN),
    # FXC's parts.
    "ISGN": PartType("the input signature", Impact.CODE, pipeline.plain_signature),
    "OSGN": PartType("the output signature", Impact.CODE, pipeline.plain_signature),
    "OSG5": PartType("the output signature", Impact.CODE, pipeline.signature_with_stream),
    "PCSG": PartType("the patch constant signature", Impact.CODE, pipeline.plain_signature),
    "SHDR": PartType("shader model 4 bytecode", Impact.CODE),
    "SHEX": PartType("shader model 5 bytecode", Impact.CODE),
    "Aon9": PartType("feature level 9 bytecode", Impact.CODE),
    "RDEF": PartType("reflection data", Impact.CODE),
    "IFCE": PartType("class linkage data", Impact.CODE),
    "SDBG": PartType("FXC's debug info", Impact.DEBUG),
    "SPDB": PartType("FXC's debug info", Impact.DEBUG),
}
_FXC_STATISTICS = PartType("instruction counts", Impact.CODE)
_UNKNOWN = PartType("data of an unknown kind", Impact.UNKNOWN)


def part_type(part: ContainerPart) -> PartType:
    if part.name == "STAT" and not part.is_program:
        return _FXC_STATISTICS
    return _TYPES.get(part.name, _UNKNOWN)


def lone_impact(part: ContainerPart, in_pdb: bool) -> Impact:
    """How much it matters that only one side has this part."""
    # A slim PDB (-Zs) holds STAT where a full one holds ILDB.
    if part.name == "ILDB" or (part.name == "STAT" and in_pdb):
        return Impact.DEBUG
    if part.name == "PRIV" and part.data.startswith(MAGIC):
        return Impact.DEBUG
    return part_type(part).impact


def decode_part(part: ContainerPart) -> tuple[list[Entry], list[bytes]]:
    """The part's entries, and the stretches of it that they do not account for."""
    view, decode = part.view(), part_type(part).decode
    if decode and not part.is_program and len(part.data) > MAX_TABLE_BYTES:
        raise LimitError(f"part {part.name} passes the limit of 16 MiB", part.offset)
    entries = list(islice(decode(view), MAX_ENTRIES + 1)) if decode else []
    if len(entries) > MAX_ENTRIES:
        raise LimitError(f"part {part.name} has more than {MAX_ENTRIES:,} rows", part.offset)
    return entries, view.unread()
