"""Reads the definition of an abbreviation, and builds the function that decodes its records."""

import re
from collections.abc import Callable
from enum import IntEnum
from functools import lru_cache, partial

from bitcode.bitstream.bits import fixed, vbr, vbr6_run
from bitcode.errors import LimitError, MalformedError

MAX_FIELDS = 256
_CHAR6 = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._"
_CHAR6_TABLE = _CHAR6 * 4


class Encoding(IntEnum):
    LITERAL = 0
    FIXED = 1
    VBR = 2
    ARRAY = 3
    CHAR6 = 4
    BLOB = 5


Field = tuple[Encoding, int]
"""An encoding with its width, or with its value if it is a literal."""

Decoder = Callable[[bytearray, int], tuple[int, list[int], int]]
"""Takes the bits and a position. Gives the code, the operands and the position after them."""

_RECENT: dict[bytes, tuple[bytearray, tuple[Field, ...]]] = {}
"""Definitions by their first bits. Every module and function repeats the same few."""
_MAX_RECENT = 1024


class Abbreviation:
    """Its decoder is built on first use, since a small module uses few of those that it defines."""

    __slots__ = ("_build", "decode", "has_blob")

    def __init__(self, build: Callable[[], Decoder], *, has_blob: bool) -> None:
        self._build, self.has_blob = build, has_blob
        self.decode: Decoder = self._decode_first

    def _decode_first(self, bits: bytearray, position: int) -> tuple[int, list[int], int]:
        self.decode = self._build()
        return self.decode(bits, position)


def plain_record(bits: bytearray, position: int) -> tuple[int, list[int], int]:
    """The Decoder of a record that has no abbreviation."""
    (code, count), position = vbr6_run(bits, position, 2)
    if 6 * count > len(bits) - position:
        raise IndexError
    operands, position = vbr6_run(bits, position, count)
    return code, operands, position


def read_definition(bits: bytearray, position: int) -> tuple[tuple[Field, ...], int]:
    """The fields of the abbreviation defined at `position`, and the position after them."""
    key = bytes(bits[position : position + 48 : 6])
    spelled, fields = _RECENT.get(key, (None, ()))
    # Each item of `bits` also holds the five bits after its own.
    if spelled and bits.startswith(spelled, position):
        return fields, position + len(spelled) + 5
    fields, end = _read_fields(bits, position)
    if len(_RECENT) >= _MAX_RECENT:
        _RECENT.clear()
    _RECENT[key] = bits[position : end - 5], fields
    return fields, end


def _read_fields(bits: bytearray, position: int) -> tuple[tuple[Field, ...], int]:
    offset = position // 8
    count, position = vbr(bits, position, 5)
    if count > MAX_FIELDS:
        raise LimitError(f"an abbreviation has {count} fields, over {MAX_FIELDS}", offset)
    fields = []
    for _ in range(count):
        field, position = _read_field(bits, position)
        fields.append(field)
    scalars = [encoding for encoding, _ in fields]
    if scalars[-1:] == [Encoding.BLOB]:
        del scalars[-1]
    elif scalars[-2:-1] == [Encoding.ARRAY] and scalars[-1] not in (Encoding.ARRAY, Encoding.BLOB):
        del scalars[-2:]
    if not scalars or Encoding.ARRAY in scalars or Encoding.BLOB in scalars:
        raise MalformedError("an abbreviation lacks a code or misplaces an array or blob", offset)
    return tuple(fields), position


def _read_field(bits: bytearray, position: int) -> tuple[Field, int]:
    if bits[position] & 1:
        value, position = vbr(bits, position + 1, 8)
        return (Encoding.LITERAL, value), position
    number = bits[position + 1] & 7
    if not Encoding.FIXED <= number <= Encoding.BLOB:
        raise MalformedError(f"an abbreviation uses unknown encoding {number}", position // 8)
    encoding = Encoding(number)
    if encoding not in (Encoding.FIXED, Encoding.VBR):
        return (encoding, 0), position + 4
    width, position = vbr(bits, position + 4, 5)
    if width > 32 or (encoding is Encoding.VBR and width == 1):
        raise MalformedError(f"an abbreviation has a field {width} bits wide", position // 8)
    return (encoding if width else Encoding.LITERAL, width), position


@lru_cache(maxsize=1024)
def specialise(fields: tuple[Field, ...]) -> Abbreviation:
    return Abbreviation(partial(_compiled, fields), has_blob=fields[-1][0] is Encoding.BLOB)


def _compiled(fields: tuple[Field, ...]) -> Decoder:
    """Compiles a straight-line decoder, which is several times quicker than a loop over fields.

    Only integers from the input reach the source text.
    """
    has_blob = fields[-1][0] is Encoding.BLOB
    has_array = len(fields) > 2 and fields[-2][0] is Encoding.ARRAY
    scalars = fields[: len(fields) - has_blob - 2 * has_array]
    lines = [line for n, field in enumerate(scalars) for line in _statements(f"v{n}", *field)]
    values = [f"v{n}" for n in range(1, len(scalars))]
    if has_array:
        lines.append("items, p = array(bits, p, *element)")
        values.append("*items")
    lines.append(f"return v0, [{', '.join(values)}], p")
    scope = {"vbr": vbr, "array": _array, "element": fields[-1], "char6": _CHAR6}
    made: dict[str, Decoder] = {}
    exec("\n ".join(["def decode(bits, p):", *lines]), scope, made)
    return made["decode"]


@lru_cache(maxsize=64)
def skipper(fields: tuple[Field, ...], entry: int, width: int) -> Abbreviation:
    """Passes over a whole run of records of one abbreviation, and gives one with their count.

    `entry` is the abbreviation's id, which is `width` bits wide. The fields are scalars.
    """
    odd = re.escape(bytes(range(1, 64, 2)))
    ids = re.escape(bytes(n for n in range(64) if n & ((1 << width) - 1) == entry))
    record = b"".join(
        # The top bit of a chunk says that another follows.
        b".{%d}(?:[%s].{%d})*+[^%s]" % (size - 1, odd, size - 1, odd)
        if encoding is Encoding.VBR
        else b".{%d}" % (size or 6)
        for encoding, size in fields
        if encoding is not Encoding.LITERAL
    )
    first = re.compile(record, re.DOTALL)
    # Each record that follows gives an empty text, and all that is left after them gives itself.
    others = re.compile(b"[%s].{%d}%s|(.+)" % (ids, width - 1, record), re.DOTALL)

    def decode(bits: bytearray, position: int) -> tuple[int, list[int], int]:
        if not (found := first.match(bits, position)):
            raise IndexError
        texts = others.findall(bits, found.end())
        rest = len(texts[-1]) if texts else 0
        return fields[0][1], [1 + len(texts) - bool(rest)], len(bits) - rest

    return Abbreviation(lambda: decode, has_blob=False)


def _statements(name: str, encoding: Encoding, width: int) -> list[str]:
    if encoding is Encoding.LITERAL:
        return [f"{name} = {width:d}"]
    if encoding is Encoding.CHAR6:
        return [f"{name} = char6[bits[p]]; p += 6"]
    lines = [f"{name} = {_expression(width)}; p += {width:d}"]
    if encoding is Encoding.FIXED:
        return lines
    more = 1 << (width - 1)
    # Three further chunks are unrolled; a longer number is read again from its start.
    for n in range(1, 4):
        indent, top = " " * (n - 1), more << (n - 1) * (width - 1)
        lines.append(f"{indent}if {name} >= {top}:")
        lines.append(f"{indent} {name} += ({_expression(width)} - 1) * {top}; p += {width}")
    lines.append(f"   if {name} >= {more << 3 * (width - 1)}:")
    lines.append(f"    {name}, p = vbr(bits, p - {4 * width}, {width})")
    return lines


def _expression(width: int) -> str:
    terms = []
    for shift in range(0, width, 6):
        term = f"bits[p + {shift}]" if shift else "bits[p]"
        if width - shift < 6:
            term = f"({term} & {(1 << width - shift) - 1})"
        terms.append(f"{term} * {1 << shift}" if shift else term)
    return " + ".join(terms)


def _array(bits: bytearray, position: int, encoding: Encoding, width: int) -> tuple[list[int], int]:
    (count,), position = vbr6_run(bits, position, 1)
    if count > len(bits) - position:
        raise IndexError
    if encoding is Encoding.LITERAL:
        return [width] * count, position
    if encoding is Encoding.VBR:
        if width == 6:
            return vbr6_run(bits, position, count)
        items = []
        for _ in range(count):
            item, position = vbr(bits, position, width)
            items.append(item)
        return items, position
    width = width or 6
    end = position + count * width
    if end > len(bits):
        raise IndexError
    if encoding is Encoding.CHAR6:
        return list(bits[position:end:6].translate(_CHAR6_TABLE)), end
    if 6 < width <= 8:
        # Two overlapping six-bit reads cover a character, so a whole string is one OR.
        low = int.from_bytes(bits[position:end:width], "little")
        high = int.from_bytes(bits[position + width - 6 : end : width], "little")
        return list((low | high << width - 6).to_bytes(count, "little")), end
    return [fixed(bits, start, width) for start in range(position, end, width)], end
