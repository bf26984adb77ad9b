"""RTS0: a serialised root signature, version 1.0 to 1.2."""

from collections.abc import Iterator

from bitcode.dxbc.entries import Entry, enumeration, flags, named
from bitcode.view import View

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


def decode(view: View) -> Iterator[Entry]:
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
