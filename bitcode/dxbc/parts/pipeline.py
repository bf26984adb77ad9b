"""What the runtime checks when it links shaders into a pipeline: the signatures, and PSV0."""

import struct
from collections.abc import Iterator

from bitcode.dxbc.entries import Entry, enumeration, flags, named
from bitcode.dxbc.parts.headers import STAGES
from bitcode.view import View

COMPONENT_TYPES = enumeration(
    "unknown, uint, int, float, uint16, int16, half, uint64, int64, double"
)

RESOURCE_KINDS = enumeration(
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


def plain_signature(view: View) -> Iterator[Entry]:
    return _elements(view, stream=False, precision=False)


def signature_with_stream(view: View) -> Iterator[Entry]:
    return _elements(view, stream=True, precision=False)


def signature_with_precision(view: View) -> Iterator[Entry]:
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
            "type": named(COMPONENT_TYPES, kind),
        }
        rare = {"system value": system, "stream": number, "min precision": least, "padding": spare}
        fields |= {field: value for field, value in rare.items() if value}
        semantic = view.string(name)
        # TEXCOORD1 with index 0 must not pass for TEXCOORD with index 10.
        separator = " " if semantic[-1:].isdigit() or " " in semantic else ""
        yield Entry("SIGNATURE_ELEMENT", f"{semantic}{separator}{index}", fields)


def decode(view: View) -> Iterator[Entry]:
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
        info["stage"] = named(STAGES, numbers["stage"])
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
        fields |= {"kind": named(RESOURCE_KINDS, shape), "flags": flags(["UsedByAtomic64"], bits)}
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
        "type": named(COMPONENT_TYPES, kind),
        "interpolation": named(_INTERPOLATIONS, interpolation),
        "dynamic mask and stream": dynamic,
    }
    # A system value's name is left out: its kind stands for it.
    semantic = strings.string(name) or f"(system value {system})"
    further = _further(bytes([spare]).strip(b"\0") + row[16:])
    return Entry("SIGNATURE_ELEMENT", f"{side} {semantic}", fields | further)


def _further(data: bytes) -> dict[str, object]:
    return {"further bytes": data.hex(" ", -4)} if data else {}
