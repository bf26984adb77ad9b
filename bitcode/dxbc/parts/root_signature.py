"""RTS0: a serialised root signature, version 1.0 to 1.2."""

from collections.abc import Iterator

from bitcode.dxbc.entries import Entry, enumeration, named
from bitcode.view import View

_PARAMETERS = ("DescriptorTable", "RootConstants", "CBV", "SRV", "UAV")
_RANGES = ("SRV", "UAV", "CBV", "Sampler")
_VISIBILITIES = enumeration("all, vertex, hull, domain, geometry, pixel, amplification, mesh")
_SAMPLER = enumeration(
    "filter, addressU, addressV, addressW, mipLODBias, maxAnisotropy, comparisonFunc, "
    "borderColor, minLOD, maxLOD, register, space, visibility, flags"
)


def decode(view: View) -> Iterator[Entry]:
    version, parameters, parameters_at, samplers, samplers_at, bits = view.words(6)
    if version not in (1, 2, 3):
        raise view.malformed(f"has the unknown version {version}", 0)
    yield Entry(
        "ROOT_HEADER", "root signature", {"version": f"1.{version - 1}", "flags": hex(bits)}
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
            yield Entry("ROOT_PARAMETER", name, fields | values)
        else:
            raise view.malformed(f"has a parameter of the unknown type {kind}", view.at)
    view.at = samplers_at
    for number in range(samplers):
        sampler = view.unpack("4If3I2f3I" + "I" * (version == 3))
        # As text, since a NaN would differ from itself and -0.0 would pass for 0.0.
        shown = dict(zip(_SAMPLER, map(str, sampler), strict=False))
        yield Entry("STATIC_SAMPLER", f"static sampler {number}", shown)


def _ranges(view: View, table: str, count: int, at: int, flagged: list[str]) -> Iterator[Entry]:
    names = ["numDescriptors", "register", "space", *flagged, "offset"]
    for number in range(count):
        kind, *values = view.unpack(f"I{len(names)}i", at + 4 * (len(names) + 1) * number)
        fields = {"type": named(_RANGES, kind), **dict(zip(names, values, strict=True))}
        yield Entry("DESCRIPTOR_RANGE", f"range {number} of {table}", fields)
