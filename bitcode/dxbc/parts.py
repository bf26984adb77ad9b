"""Decodes the parts of a container that are not bitcode. The table of parts is at the end.

A decoder puts every value that it reads into an entry, unless the value is only an offset, a size
or a count. So two parts with equal entries and equal unread bytes differ in layout alone.
"""

import struct
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import islice, zip_longest
from typing import NamedTuple

from bitcode.comparison import Impact
from bitcode.dxbc.container import ContainerPart
from bitcode.dxbc.entries import Entry, enumeration, flags, named
from bitcode.dxbc.pdb import MAGIC
from bitcode.errors import LimitError
from bitcode.slices import View
from bitcode.wording import decoded

MAX_SOURCE_BYTES = 32 << 20
MAX_ENTRIES = 200_000
MAX_TABLE_BYTES = 16 << 20
"""For a part that is decoded and is not bitcode."""

# The parts that are a handful of fields, and the header before a program's bitcode.

_STAGES = enumeration(
    "pixel, vertex, geometry, hull, domain, compute, library, raygeneration, intersection, "
    "anyhit, closesthit, miss, callable, mesh, amplification, node"
)
_FEATURES = enumeration(
    "Doubles, RawAndStructuredBuffers, UAVsAtEveryStage, 64UAVs, MinimumPrecision, "
    "DoubleExtensions, ShaderExtensions, Level9ComparisonFiltering, TiledResources, StencilRef, "
    "InnerCoverage, TypedUAVLoadAdditionalFormats, ROVs, ViewportAndRTArrayIndex, WaveOps, "
    "Int64Ops, ViewID, Barycentrics, NativeLowPrecision, ShadingRate, Raytracing1_1, "
    "SamplerFeedback, AtomicInt64OnTypedResource, AtomicInt64OnGroupShared, "
    "DerivativesInMeshAndAmpShaders, ResourceDescriptorHeapIndexing, "
    "SamplerDescriptorHeapIndexing, Reserved, AtomicInt64OnHeapResource, AdvancedTextureOps, "
    "WriteableMSAATextures, SampleCmpGradientOrBias, ExtendedCommandInfo"
)


def _program(view: View) -> Iterator[Entry]:
    version, words, magic, dxil, offset, size = view.unpack("II4sIII")
    if magic != b"DXIL":
        raise view.malformed("has no DXIL header", 8)
    view.take(size, 8 + offset)
    fields = {
        "stage": named(_STAGES, version >> 16),
        "shader model": f"{(version & 0xFFFF) >> 4}.{version & 15}",
        "DXIL version": f"{dxil >> 8}.{dxil & 255}",
    }
    if words != len(view.data) // 4:
        fields["declared size"] = f"{words} words"
    yield Entry("PROGRAM_HEADER", "program header", fields)


def _shader_hash(view: View) -> Iterator[Entry]:
    bits, digest = view.unpack("I16s")
    covers = named(("the code", "the code and its source"), bits)
    yield Entry("HASH_FLAGS", "shader hash", {"covers": covers})
    yield Entry("SHADER_HASH", "shader hash", {"MD5": digest.hex()})


def _debug_name(view: View) -> Iterator[Entry]:
    bits, length = view.unpack("HH")
    yield Entry("PDB_NAME", "PDB", {"name": decoded(view.take(length))})
    if bits:
        yield Entry("PDB_FLAGS", "PDB", {"flags": bits})


def _compiler_version(view: View) -> Iterator[Entry]:
    major, minor, bits, commits, size = view.unpack("HHIII")
    commit, _, custom = decoded(view.take(size)).rstrip("\0").partition("\0")
    fields = {"version": f"{major}.{minor}", "flags": bits, "commits": commits, "commit": commit}
    yield Entry("COMPILER_VERSION", "compiler", {**fields, "custom version": custom})


def _features(view: View) -> Iterator[Entry]:
    yield Entry("FEATURES", "required", {"features": flags(_FEATURES, *view.unpack("Q"))})


# The signatures and PSV0, which the runtime checks when it links shaders into a pipeline.

_COMPONENT_TYPES = enumeration(
    "unknown, uint, int, float, uint16, int16, half, uint64, int64, double"
)

_RESOURCE_KINDS = enumeration(
    "invalid, Texture1D, Texture2D, Texture2DMS, Texture3D, TextureCube, Texture1DArray, "
    "Texture2DArray, Texture2DMSArray, TextureCubeArray, TypedBuffer, RawBuffer, "
    "StructuredBuffer, CBuffer, Sampler, TBuffer, RTAccelerationStructure, FeedbackTexture2D, "
    "FeedbackTexture2DArray"
)
_RESOURCE_TYPES = enumeration(
    "invalid, sampler, CBV, typed SRV, raw SRV, structured SRV, typed UAV, raw UAV, structured "
    "UAV, structured UAV with counter"
)
_INTERPOLATIONS = enumeration(
    "undefined, constant, linear, linear centroid, noperspective, noperspective centroid, linear "
    "sample, noperspective sample"
)
# Each version of the runtime info adds fields at its end.
_INFO = (
    ("stage data", "16s"),
    ("min wave lanes", "I"),
    ("max wave lanes", "I"),
    ("stage", "B"),
    ("uses ViewID", "B"),
    ("more stage data", "H"),
    ("inputs", "B"),
    ("outputs", "B"),
    ("patch constants", "B"),
    ("input vectors", "B"),
    ("output vectors", "4s"),
    ("numthreads x", "I"),
    ("numthreads y", "I"),
    ("numthreads z", "I"),
    ("entry point", "I"),
    ("groupshared bytes", "I"),
)


def _plain_signature(view: View) -> Iterator[Entry]:
    return _elements(view, stream=False, precision=False)


def _signature_with_stream(view: View) -> Iterator[Entry]:
    return _elements(view, stream=True, precision=False)


def _signature_with_precision(view: View) -> Iterator[Entry]:
    return _elements(view, stream=True, precision=True)


def _elements(view: View, *, stream: bool, precision: bool) -> Iterator[Entry]:
    count, offset = view.words(2)
    for row in view.rows(count, 24 + 4 * stream + 4 * precision, offset):
        widest = (row if stream else bytes(4) + row).ljust(32, b"\0")
        number, name, index, system, kind, register, mask, usage, spare, least = struct.unpack(
            "<5IiBBHI", widest
        )
        fields: dict[str, object] = {
            "register": register,
            "mask": flags("xyzw", mask).replace("|", ""),
            "usage mask": flags("xyzw", usage).replace("|", ""),
            "type": named(_COMPONENT_TYPES, kind),
        }
        rare = {"system value": system, "stream": number, "min precision": least, "padding": spare}
        fields |= {field: value for field, value in rare.items() if value}
        semantic = view.string(name)
        # TEXCOORD1 with index 0 must not pass for TEXCOORD with index 10.
        separator = " " if semantic[-1:].isdigit() or " " in semantic else ""
        yield Entry("SIGNATURE_ELEMENT", f"{semantic}{separator}{index}", fields)


def _pipeline_validation(view: View) -> Iterator[Entry]:
    info, numbers = _runtime_info(view.take(view.word()))
    count = view.word()
    resources = view.rows(count, view.word()) if count else []
    elements: list[Entry] = []
    if "patch constants" in numbers:
        strings = view.inner(view.word())
        indexes = view.inner(4 * view.word())
        if "entry point" in numbers:
            info["entry point"] = strings.string(numbers["entry point"])
        sides = ["input"] * numbers["inputs"] + ["output"] * numbers["outputs"]
        sides += ["patch constant"] * numbers["patch constants"]
        rows = view.rows(len(sides), view.word()) if sides else []
        elements = [_element(*pair, strings, indexes) for pair in zip(sides, rows, strict=True)]
    yield Entry("RUNTIME_INFO", "runtime info", info)
    yield from (_resource(number, row) for number, row in enumerate(resources))
    yield from elements
    if rest := view.take(len(view.data) - view.at):
        yield Entry(
            "DEPENDENCIES", "which outputs depend on which inputs", {"masks": rest.hex(" ", -4)}
        )


def _runtime_info(data: bytes) -> tuple[dict[str, object], dict[str, int]]:
    """The fields as they are shown, and those that are numbers."""
    info: dict[str, object] = {}
    numbers: dict[str, int] = {}
    for field, code in _INFO:
        size = struct.calcsize(code)
        if len(data) < size:
            break
        if code.endswith("s"):
            info[field] = data[:size].hex(" ", -4)
        else:
            info[field] = numbers[field] = int.from_bytes(data[:size], "little")
        data = data[size:]
    if "stage" in numbers:
        info["stage"] = named(_STAGES, numbers["stage"])
    return info | _further(data), numbers


def _resource(number: int, row: bytes) -> Entry:
    kind, space, first, last, shape, bits = struct.unpack_from("<6I", row.ljust(24, b"\0"))
    fields = {
        "type": named(_RESOURCE_TYPES, kind),
        "register": first,
        "last register": last,
        "space": space,
    }
    if len(row) > 16:
        fields |= {"kind": named(_RESOURCE_KINDS, shape), "flags": flags(["UsedByAtomic64"], bits)}
    return Entry("RESOURCE", f"resource {number}", fields | _further(row[24:]))


def _element(side: str, row: bytes, strings: View, indexes: View) -> Entry:
    name, first, rows, start, columns, system, kind, interpolation, dynamic, spare = (
        struct.unpack_from("<II8B", row.ljust(16, b"\0"))
    )
    fields = {
        "semantic indexes": list(indexes.words(rows, 4 * first)),
        "row": start,
        "columns": columns & 15,
        "first column": columns >> 4 & 3,
        "allocated": columns >> 6,
        "semantic kind": system,
        "type": named(_COMPONENT_TYPES, kind),
        "interpolation": named(_INTERPOLATIONS, interpolation),
        "dynamic mask and stream": dynamic,
    }
    # A system value's name is left out: its kind stands for it.
    semantic = strings.string(name) or f"(system value {system})"
    further = _further(bytes([spare]).strip(b"\0") + row[16:])
    return Entry("SIGNATURE_ELEMENT", f"{side} {semantic}", fields | further)


def _further(data: bytes) -> dict[str, object]:
    return {"further bytes": data.hex(" ", -4)} if data else {}


# RTS0: a serialised root signature, version 1.0 to 1.2.

_PARAMETERS = ("DescriptorTable", "RootConstants", "CBV", "SRV", "UAV")
_RANGES = ("SRV", "UAV", "CBV", "Sampler")
_VISIBILITIES = enumeration("all, vertex, hull, domain, geometry, pixel, amplification, mesh")
_SAMPLER = enumeration(
    "filter, addressU, addressV, addressW, mipLODBias, maxAnisotropy, comparisonFunc, "
    "borderColor, minLOD, maxLOD, register, space, visibility, flags"
)
_ROOT_FLAGS = enumeration(
    "ALLOW_INPUT_ASSEMBLER_INPUT_LAYOUT, DENY_VERTEX_SHADER_ROOT_ACCESS, "
    "DENY_HULL_SHADER_ROOT_ACCESS, DENY_DOMAIN_SHADER_ROOT_ACCESS, "
    "DENY_GEOMETRY_SHADER_ROOT_ACCESS, DENY_PIXEL_SHADER_ROOT_ACCESS, ALLOW_STREAM_OUTPUT, "
    "LOCAL_ROOT_SIGNATURE, DENY_AMPLIFICATION_SHADER_ROOT_ACCESS, DENY_MESH_SHADER_ROOT_ACCESS, "
    "CBV_SRV_UAV_HEAP_DIRECTLY_INDEXED, SAMPLER_HEAP_DIRECTLY_INDEXED"
)
_DESCRIPTOR_FLAGS = [
    *enumeration(
        "DESCRIPTORS_VOLATILE, DATA_VOLATILE, DATA_STATIC_WHILE_SET_AT_EXECUTE, DATA_STATIC"
    ),
    *(f"bit{bit}" for bit in range(4, 16)),
    "DESCRIPTORS_STATIC_KEEPING_BUFFER_BOUNDS_CHECKS",
]
_FILTER_FLAGS = enumeration("MIP_LINEAR, bit1, MAG_LINEAR, bit3, MIN_LINEAR, bit5, ANISOTROPIC")
_REDUCTIONS = ("", "COMPARISON ", "MINIMUM ", "MAXIMUM ")
_SAMPLER_ENUMS = {
    **{
        f"address{axis}": enumeration("0, wrap, mirror, clamp, border, mirror once")
        for axis in "UVW"
    },
    "comparisonFunc": enumeration(
        "none, never, less, equal, less or equal, greater, not equal, greater or equal, always"
    ),
    "borderColor": enumeration("transparent black, opaque black, opaque white"),
    "visibility": _VISIBILITIES,
}


def _root_signature(view: View) -> Iterator[Entry]:
    version, parameters, parameters_at, samplers, samplers_at, bits = view.words(6)
    if version not in (1, 2, 3):
        raise view.malformed(f"has the unknown version {version}", 0)
    yield Entry(
        "ROOT_HEADER",
        "root signature",
        {"version": f"1.{version - 1}", "flags": flags(_ROOT_FLAGS, bits)},
    )
    flagged = ["flags"] if version >= 2 else []
    for number in range(parameters):
        kind, visibility, payload = view.words(3, parameters_at + 12 * number)
        name = f"parameter {number}"
        fields = {"type": named(_PARAMETERS, kind), "visibility": named(_VISIBILITIES, visibility)}
        if kind == 0:
            yield Entry("ROOT_PARAMETER", name, fields)
            count, at = view.words(2, payload)
            yield from _ranges(view, name, count, at, flagged)
        elif kind < len(_PARAMETERS):
            names = ["register", "space", *(["num32BitConstants"] if kind == 1 else flagged)]
            values = dict(zip(names, view.words(len(names), payload), strict=True))
            yield Entry("ROOT_PARAMETER", name, fields | _with_flags(values))
        else:
            raise view.malformed(f"has a parameter of the unknown type {kind}", view.at)
    view.at = samplers_at
    for number in range(samplers):
        sampler = view.unpack("4If3I2f3I" + "I" * (version == 3))
        shown = {name: _sampler_field(name, v) for name, v in zip(_SAMPLER, sampler, strict=False)}
        yield Entry("STATIC_SAMPLER", f"static sampler {number}", shown)


def _ranges(view: View, table: str, count: int, at: int, flagged: list[str]) -> Iterator[Entry]:
    names = ["numDescriptors", "register", "space", *flagged, "offset"]
    for number in range(count):
        kind, *values = view.unpack(f"I{len(names)}i", at + 4 * (len(names) + 1) * number)
        fields = {
            "type": named(_RANGES, kind),
            **_with_flags(dict(zip(names, values, strict=True))),
        }
        yield Entry("DESCRIPTOR_RANGE", f"range {number} of {table}", fields)


def _with_flags(values: dict[str, int]) -> dict[str, object]:
    return {
        name: flags(_DESCRIPTOR_FLAGS, value & 0xFFFFFFFF) if name == "flags" else value
        for name, value in values.items()
    }


def _sampler_field(name: str, value: int) -> str:
    """As text, since a NaN would differ from itself and -0.0 would pass for 0.0."""
    if name == "filter":
        how = flags(_FILTER_FLAGS, value & ~0x180) if value & ~0x180 else "POINT"
        return _REDUCTIONS[value >> 7 & 3] + how
    return named(_SAMPLER_ENUMS[name], value) if name in _SAMPLER_ENUMS else str(value)


# RDAT: the tables that describe a library's resources, functions and subobjects.

_STRINGS, _INDEXES, _RAW = 1, 2, 5
_RESOURCES, _SUBOBJECTS = 3, 6
_NULL = 0xFFFFFFFF
# The leading words of each table's rows. Later versions add more, which are shown by position.
_TABLES = {
    _RESOURCES: ("RESOURCE", "class, kind, id, space, register, last register, name, usage"),
    4: (
        "FUNCTION",
        "mangled name, name, resources, calls, stage, payload size, attribute size, features, "
        "more features, allowed stages, min shader target, wave lanes and flags, shader info",
    ),
    _SUBOBJECTS: ("SUBOBJECT", "type, name"),
    7: ("NODE_ID", "name, index"),
}
# The four words after a subobject's name are a union.
_SUBOBJECT_TYPES = {
    0: ("StateObjectConfig", "allows"),
    1: ("GlobalRootSignature", "signature offset, signature size"),
    2: ("LocalRootSignature", "signature offset, signature size"),
    8: ("SubobjectToExportsAssociation", "subobject, exports"),
    9: ("RaytracingShaderConfig", "max payload size, max attribute size"),
    10: ("RaytracingPipelineConfig", "max recursion depth"),
    11: ("HitGroup", "geometry, any hit, closest hit, intersection"),
    12: ("RaytracingPipelineConfig1", "max recursion depth, skips"),
}
_SUBOBJECT_WORDS = 6
_TEXTS = {"name", "mangled name", "subobject", "any hit", "closest hit", "intersection"}
_ENUMS = {
    "class": enumeration("SRV, UAV, CBV, sampler"),
    "kind": _RESOURCE_KINDS,
    "stage": _STAGES,
    "geometry": enumeration("triangles, procedural"),
}
_FLAGS = {
    "usage": enumeration("GloballyCoherent, Counter, RasterizerOrdered, DynamicIndexing, Atomic64"),
    "features": _FEATURES,
    "allowed stages": _STAGES,
    "allows": enumeration("LocalDependenciesOnExternal, ExternalDependenciesOnLocal, Additions"),
    "skips": [*(f"bit{bit}" for bit in range(8)), "Triangles", "ProceduralPrimitives"],
}


def _runtime_data(view: View) -> Iterator[Entry]:
    return _RuntimeData(view).entries()


class _RuntimeData:
    """Tables of rows, and the pools of strings, index arrays and bytes that rows point into."""

    def __init__(self, view: View) -> None:
        self._version, count = view.words(2)
        self._tables: dict[int, View] = {}
        for offset in view.words(count):
            kind, size = view.words(2, offset)
            if kind in self._tables:
                raise view.malformed(f"has two sub-parts of type {kind}", offset)
            self._tables[kind] = view.inner(size)
        self._strings, self._indexes, self._raw = (
            self._tables.pop(kind, view.inner(0)) for kind in (_STRINGS, _INDEXES, _RAW)
        )
        self._resources: list[str] = []
        self._has_unknown_words = False

    def entries(self) -> Iterator[Entry]:
        yield Entry("RDAT_HEADER", "runtime data", {"version": hex(self._version)})
        for kind, table in self._tables.items():
            count, stride = table.words(2)
            yield Entry("TABLE", f"table {kind}", {"row size": stride})
            seen: Counter[str] = Counter()
            for number, row in enumerate(table.rows(count, stride)):
                words = [word for (word,) in struct.iter_unpack("<I", row + bytes(-stride % 4))]
                entries = self._row(kind, number, words)
                yield (entry := next(entries))
                yield from entries
                if kind == _RESOURCES:
                    name = entry.name.removeprefix("resource ")
                    self._resources.append(f"{name} (row {number})" if seen[name] else name)
                    seen[name] += 1
        if self._has_unknown_words:
            yield from self._pools()

    def _row(self, kind: int, number: int, words: Sequence[int]) -> Iterator[Entry]:
        record, columns = _TABLES.get(kind, ("TABLE_ROW", ""))
        names = enumeration(columns) if columns else []
        is_union = kind == _SUBOBJECTS and words[0] in _SUBOBJECT_TYPES
        if is_union:
            names += enumeration(_SUBOBJECT_TYPES[words[0]][1])
        known = dict(zip(names, words, strict=False))
        fields = {name: self._value(name, word) for name, word in known.items()}
        for at in range(len(names), len(words)):
            unused = is_union and at < _SUBOBJECT_WORDS
            self._has_unknown_words |= not unused
            if words[at] or not unused:
                fields[f"word {at}"] = words[at]
        noun = f"table {kind} row" if record == "TABLE_ROW" else record.lower().replace("_", " ")
        name = f"{noun} {fields.pop('name')}" if "name" in fields else f"{noun} #{number}"
        if "signature size" in known:
            del fields["signature offset"], fields["signature size"]
        yield Entry(record, name, fields)
        if "signature size" in known:
            self._raw.at = known["signature offset"]
            for entry in _root_signature(self._raw.inner(known["signature size"])):
                yield entry._replace(name=f"{name}, {entry.name}")

    def _value(self, field: str, word: int) -> object:
        if field in _ENUMS:
            return named(_ENUMS[field], word)
        if field in _FLAGS:
            return flags(_FLAGS[field], word)
        if field == "type" and word in _SUBOBJECT_TYPES:
            return _SUBOBJECT_TYPES[word][0]
        if word == _NULL:
            return None
        if field in _TEXTS:
            return self._strings.string(word) or '""'
        if field in ("resources", "calls", "exports"):
            items = self._indexes.words(self._indexes.word(4 * word))
            if field == "resources":
                return [named(self._resources, item) for item in items]
            return [*map(self._strings.string, items)]
        return word

    def _pools(self) -> Iterator[Entry]:
        """Every string, index and raw byte, since a word shown by position may point to any."""
        for text in self._strings.take(len(self._strings.data), 0).split(b"\0"):
            yield Entry("STRING", f'string "{decoded(text)}"', {})
        for record, pool in (("INDEX_ARRAYS", self._indexes), ("RAW_BYTES", self._raw)):
            for number, at in enumerate(range(0, len(pool.data), 32)):
                row = pool.take(min(32, len(pool.data) - at), at)
                name = f"{record.lower().replace('_', ' ')}, row {number}"
                yield Entry(record, name, {"bytes": row.hex(" ", -4)})


# SRCI: the sources and arguments that a shader's PDB keeps.

_CONTENTS, _NAMES, _ARGUMENTS = 0, 1, 2


class SourceInfo(NamedTuple):
    files: list[tuple[bytes, bytes]]
    """Each file's name and text, the main file first."""
    arguments: list[tuple[str, str]]
    """Each option, without its dash, and its value. The input has no option."""
    flags: list[int]


def _source_info(view: View) -> Iterator[Entry]:
    info = read_source_info(view)
    for path, text in info.files:
        yield Entry("SOURCE", decoded(path), {}, decoded(text))
    for option, value in info.arguments:
        name = f"argument -{option}" if option else "input"
        yield Entry("ARGUMENT", name, {"value": value} if value else {})
    if any(info.flags):
        yield Entry("SOURCE_FLAGS", "source info", {"flags": info.flags})


def read_source_info(view: View) -> SourceInfo:
    _, bits, count = view.unpack("IHH")
    bit_fields = [bits]
    sections: dict[int, View] = {}
    for _ in range(count):
        size, bits, kind = view.unpack("IHH")
        if kind in sections:
            raise view.malformed(f"has two sections of type {kind}", view.at)
        sections[kind] = view.inner(size - 8)
        bit_fields.append(bits)
    names = _names(sections[_NAMES], bit_fields) if _NAMES in sections else ()
    texts = _contents(sections[_CONTENTS], bit_fields) if _CONTENTS in sections else ()
    info = SourceInfo(list(zip_longest(names, texts, fillvalue=b"")), [], bit_fields)
    if _ARGUMENTS in sections:
        bits, size, _ = sections[_ARGUMENTS].words(3)
        bit_fields.append(bits)
        words = iter(decoded(sections[_ARGUMENTS].take(size)).split("\0")[:-1])
        info.arguments.extend(zip_longest(words, words, fillvalue=""))
    return info


def _names(view: View, bit_fields: list[int]) -> Iterator[bytes]:
    bits, count, _ = view.unpack("IIH")
    bit_fields.append(bits)
    for _ in range(count):
        size, bits, length, _ = view.words(4)
        bit_fields.append(bits)
        yield _padded_text(view, length, size - 16)


def _contents(section: View, bit_fields: list[int]) -> Iterator[bytes]:
    _, bits, compression, stored, raw, count = section.unpack("IHHIII")
    bit_fields.append(bits)
    if compression > 1:
        raise section.malformed(f"has the unknown compression {compression}", 6)
    view = _inflated(section, stored, raw) if compression else section
    for _ in range(count):
        size, bits, length = view.words(3)
        bit_fields.append(bits)
        yield _padded_text(view, length, size - 12)


def _inflated(section: View, stored: int, raw: int) -> View:
    start = section.at
    if raw > MAX_SOURCE_BYTES:
        raise LimitError("the embedded sources pass the limit of 32 MiB", section.base + start)
    inflater = zlib.decompressobj()
    try:
        data = inflater.decompress(section.take(stored), raw + 1)
    except zlib.error as error:
        raise section.malformed("holds sources that do not decompress", start) from error
    if len(data) != raw or not inflater.eof or inflater.unused_data:
        raise section.malformed("holds sources of another size than it declares", start)
    return section.adopt(data, start)


def _padded_text(view: View, length: int, room: int) -> bytes:
    if length > room:
        raise view.malformed("has text longer than its entry", view.at)
    text = view.take(length).removesuffix(b"\0")
    view.at += room - length
    return text


# What each kind of part holds, how much a difference in it matters, and how to decode it.


class PartType(NamedTuple):
    holds: str
    impact: Impact
    decode: Callable[[View], Iterator[Entry]] | None = None


_TYPES = {
    "DXIL": PartType("the program", Impact.CODE, _program),
    "ILDB": PartType("the program with debug info", Impact.CODE, _program),
    "STAT": PartType("reflection data", Impact.CODE, _program),
    "HASH": PartType("the shader hash", Impact.DEBUG, _shader_hash),
    "ILDN": PartType("the name of the PDB", Impact.DEBUG, _debug_name),
    "VERS": PartType("the compiler's version", Impact.DEBUG, _compiler_version),
    "SFI0": PartType("the required features", Impact.CODE, _features),
    "ISG1": PartType("the input signature", Impact.CODE, _signature_with_precision),
    "OSG1": PartType("the output signature", Impact.CODE, _signature_with_precision),
    "PSG1": PartType("the patch constant signature", Impact.CODE, _signature_with_precision),
    "PSV0": PartType("pipeline validation data", Impact.CODE, _pipeline_validation),
    "RTS0": PartType("the root signature", Impact.CODE, _root_signature),
    "RDAT": PartType("a library's runtime data", Impact.CODE, _runtime_data),
    "SRCI": PartType("sources and arguments", Impact.DEBUG, _source_info),
    "PDBI": PartType("sources and arguments", Impact.DEBUG),
    "PRIV": PartType("private data", Impact.UNKNOWN),
    # FXC's parts.
    "ISGN": PartType("the input signature", Impact.CODE, _plain_signature),
    "OSGN": PartType("the output signature", Impact.CODE, _plain_signature),
    "OSG5": PartType("the output signature", Impact.CODE, _signature_with_stream),
    "PCSG": PartType("the patch constant signature", Impact.CODE, _plain_signature),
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
