"""Splits DWARF's location and range lists apart, so that lists in another order can be told."""

import struct
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from bitcode.errors import MalformedError
from bitcode.objects.model import NumberReader

MAX_BYTES = 16 << 20
MAX_LISTS = 500_000

# For each kind of entry in DWARF 5: its numbers (n), addresses (a) and expression (e).
_ENTRIES = {
    "loclists": ("", "n", "nne", "nne", "nne", "e", "a", "aae", "ane", "nn"),
    "rnglists": ("", "n", "nn", "nn", "nn", "a", "aa", "an"),
}
_HEADER = struct.Struct("<IHBBI")


def list_extents(section: str, data: bytes) -> list[range] | None:
    """Where each list lies. None if the section holds no lists, or none that we can read."""
    kind = section.rpartition("debug_")[2]
    if kind not in (*_ENTRIES, "loc", "ranges") or len(data) > MAX_BYTES:
        return None
    if kind in _ENTRIES:
        lists = _version_5(data, _ENTRIES[kind])
    else:
        lists = _version_4(data, has_expressions=kind == "loc")
    with suppress(MalformedError, IndexError, struct.error):
        if len(found := list(islice(lists, MAX_LISTS + 1))) <= MAX_LISTS:
            return found
    return None


def _version_5(data: bytes, entries: tuple[str, ...]) -> Iterator[range]:
    """Each unit has a header, a table that gives the start of some of its lists, and the lists."""
    reader = NumberReader(data)
    while reader.at < len(data):
        length, version, address_size, _, count = _HEADER.unpack_from(data, reader.at)
        end, table = reader.at + 4 + length, reader.at + _HEADER.size
        indexed = {table + offset for offset in struct.unpack_from(f"<{count}I", data, table)}
        start = reader.at = table + 4 * count
        while reader.at < end:
            if operands := entries[reader.number()]:
                for operand in operands:
                    size = address_size if operand == "a" else reader.number()
                    reader.at += size * (operand != "n")
            else:
                indexed.discard(start)
                yield range(start, start := reader.at)
        if version != 5 or indexed or start != end:
            raise MalformedError("the lists do not fill their unit", start)


def _version_4(data: bytes, *, has_expressions: bool) -> Iterator[range]:
    """A list is pairs of 64-bit addresses, and ends with two zeros."""
    start = at = 0
    while at < len(data):
        first, last = struct.unpack_from("<QQ", data, at)
        at += 16
        if not first and not last:
            yield range(start, start := at)
        elif has_expressions and first != (1 << 64) - 1:
            at += 2 + struct.unpack_from("<H", data, at)[0]
    if start != len(data):
        raise MalformedError("the last list has no end", start)
