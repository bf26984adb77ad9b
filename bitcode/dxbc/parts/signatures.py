"""Input, output and patch constant signatures, in the three layouts that they have had."""

import struct
from collections.abc import Iterator

from bitcode.dxbc.entries import Entry, enumeration, flags, named
from bitcode.view import View

COMPONENT_TYPES = enumeration(
    "unknown, uint, int, float, uint16, int16, half, uint64, int64, double"
)


def plain(view: View) -> Iterator[Entry]:
    return _elements(view, stream=False, precision=False)


def with_stream(view: View) -> Iterator[Entry]:
    return _elements(view, stream=True, precision=False)


def with_precision(view: View) -> Iterator[Entry]:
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
