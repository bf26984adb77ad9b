"""SRCI: the sources and arguments that a shader's PDB keeps."""

import zlib
from collections.abc import Iterator
from itertools import zip_longest
from typing import NamedTuple

from bitcode.dxbc.entries import Entry
from bitcode.errors import LimitError
from bitcode.view import View
from bitcode.wording import decoded

MAX_SOURCE_BYTES = 32 << 20

_CONTENTS, _NAMES, _ARGUMENTS = 0, 1, 2


class SourceInfo(NamedTuple):
    files: list[tuple[bytes, bytes]]
    """Each file's name and text, the main file first."""
    arguments: list[tuple[str, str]]
    """Each option, without its dash, and its value. The input has no option."""
    flags: list[int]


def decode(view: View) -> Iterator[Entry]:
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
