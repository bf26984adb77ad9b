"""Unpacks gzip, xz, bzip2, zstd, lz4 and zlib streams, and compares two of them."""

import zlib
from collections.abc import Callable, Iterator
from io import BytesIO
from typing import Any, NamedTuple

from bitcode.budget import Budget, most_unpacked
from bitcode.comparison import (
    Clue,
    Comparison,
    Explain,
    Finding,
    Impact,
    Kind,
    Part,
    Row,
    conclude,
    part_status,
)
from bitcode.errors import LimitError, MalformedError
from bitcode.ranges import compare_unread
from bitcode.slices import CHUNK, Bytes, Window, whole
from bitcode.wording import contrasted, date, escaped

MAX_DICTIONARY_BYTES = 256 << 20

_SKIPPABLE = b"\x2a\x4d\x18"
"""zstd and lz4 pass over a frame whose magic number is 0x184D2A50 to 0x184D2A5F."""
_MAX_GZIP_HEADER = 1 << 17


class Codec(NamedTuple):
    name: str
    magic: bytes
    start: Callable[[], tuple[Any, type[Exception]]]
    """Gives a new decompressor, with `decompress`, `eof` and `unused_data`, and its error."""
    step: int
    """How much to feed it at a time, so that a bomb is noticed before it fills the memory."""
    takes_limit: bool = False
    """Whether it can be told how much to unpack at a time, and has `needs_input`."""


def _zlib(bits: int) -> Callable[[], tuple[Any, type[Exception]]]:
    return lambda: (zlib.decompressobj(bits), zlib.error)


def _xz() -> tuple[Any, type[Exception]]:
    import lzma

    return lzma.LZMADecompressor(memlimit=MAX_DICTIONARY_BYTES), lzma.LZMAError


def _bzip2() -> tuple[Any, type[Exception]]:
    import bz2

    return bz2.BZ2Decompressor(), OSError


def _zstd() -> tuple[Any, type[Exception]]:
    import zstandard

    decompressor = zstandard.ZstdDecompressor(max_window_size=MAX_DICTIONARY_BYTES)
    return decompressor.decompressobj(), zstandard.ZstdError


def _lz4() -> tuple[Any, type[Exception]]:
    import lz4.frame  # type: ignore[import-untyped]

    return lz4.frame.LZ4FrameDecompressor(), RuntimeError


DEFLATE = Codec("deflate", b"", _zlib(-15), 1 << 15)
GZIP = Codec("gzip", b"\x1f\x8b\x08", _zlib(31), 1 << 15)
XZ = Codec("xz", b"\xfd7zXZ\0", _xz, 1 << 15, takes_limit=True)
LZMA = XZ._replace(name="lzma")
BZIP2 = Codec("bzip2", b"BZh", _bzip2, 1 << 15, takes_limit=True)
ZSTD = Codec("zstd", b"\x28\xb5\x2f\xfd", _zstd, 1 << 11)
LZ4 = Codec("lz4", b"\x04\x22\x4d\x18", _lz4, 1 << 15)
ZLIB = Codec("zlib", b"\x78", _zlib(15), 1 << 15)
CODECS = (GZIP, XZ, BZIP2, ZSTD, LZ4, ZLIB)


def codec_of(data: Bytes) -> Codec:
    return next((codec for codec in CODECS if data[:6].startswith(codec.magic)), ZSTD)


def unpack_stream(codec: Codec, data: Bytes, budget: Budget, into: BytesIO, most: int) -> int:
    """Unpacks the stream that `data` starts with, and gives its packed length.

    It stops early once it has more than `most` bytes.
    """
    decompressor, error_type = codec.start()
    limit = (CHUNK,) if codec.takes_limit else ()
    at = 0
    while not decompressor.eof and into.tell() <= most:
        packed = b""
        if (not limit or decompressor.needs_input) and not (packed := data[at : at + codec.step]):
            raise MalformedError(f"the {codec.name} stream is cut short", at)
        try:
            piece = decompressor.decompress(packed, *limit)
        except error_type as error:
            raise MalformedError(f"the {codec.name} stream is damaged", at) from error
        budget.count_unpacked(len(piece), at)
        into.write(piece)
        at += len(packed)
    return at - len(decompressor.unused_data or b"")


def too_large(most: int, at: int) -> LimitError:
    return LimitError(f"the contents unpack to more than the limit of {most >> 20:,} MiB", at)


def first_bytes(codec: Codec, data: Bytes, budget: Budget) -> bytes:
    """The start of what a stream holds. Empty if it is no such stream."""
    contents = BytesIO()
    try:
        unpack_stream(codec._replace(step=512), data, budget, contents, most=4)
    except MalformedError:
        return b""
    return contents.getvalue()


def is_zlib(data: Bytes) -> bool:
    """Whether a file is a zlib stream. Its two bytes of magic also start many other files."""
    try:
        zlib.decompressobj().decompress(data[: 1 << 12], 1 << 16)
    except zlib.error:
        return False
    return True


class _GzipHeader(NamedTuple):
    date: str
    name: str
    comment: str
    system: str
    extra: bytes


class _Unpacked(NamedTuple):
    contents: bytes
    headers: list[_GzipHeader]
    unread: list[bytes]


def _unpack(data: Bytes, budget: Budget) -> _Unpacked:
    """A file may be several streams in a row, whose contents are joined."""
    codec, contents, most = codec_of(data), BytesIO(), most_unpacked(len(data))
    headers, unread = [], []
    at = 0
    while at < len(data):
        budget.check(at)
        head = data[at : at + 8]
        if codec in (ZSTD, LZ4) and head[0] >> 4 == 5 and head[1:4] == _SKIPPABLE:
            end = at + 8 + int.from_bytes(head[4:], "little")
            unread.append(whole(Window(data, at, end)))
        elif head.startswith(codec.magic) and (at == 0 or codec is not ZLIB):
            end = at + unpack_stream(codec, Window(data, at, len(data)), budget, contents, most)
            if contents.tell() > most:
                raise too_large(most, at)
            if codec is GZIP:
                headers.append(_gzip_header(data[at : min(end, at + _MAX_GZIP_HEADER)]))
        else:
            end = len(data)
            unread.append(whole(Window(data, at, end)))
        at = end
    return _Unpacked(contents.getvalue(), headers, unread)


def _gzip_header(data: bytes) -> _GzipHeader:
    """The fields of RFC 1952, from a stream that zlib has accepted."""
    flags, seconds, system, rest = data[3], int.from_bytes(data[4:8], "little"), data[9], data[10:]
    extra = name = comment = b""
    if flags & 4:
        end = 2 + int.from_bytes(rest[:2], "little")
        extra, rest = rest[2:end], rest[end:]
    if flags & 8:
        name, _, rest = rest.partition(b"\0")
    if flags & 16:
        comment = rest.partition(b"\0")[0]
    return _GzipHeader(date(seconds), escaped(name), escaped(comment), str(system), extra)


def stream_members(data: Bytes, budget: Budget) -> Iterator[tuple[str, Bytes]]:
    unpacked = _unpack(data, budget)
    yield "", unpacked.contents
    if any(stretch.strip(b"\0") for stretch in unpacked.unread):
        raise MalformedError("some bytes lie outside the compressed stream", 0)


def compare_streams(a: Bytes, b: Bytes, *, budget: Budget, explain: Explain) -> Comparison:
    part = codec_of(a).name
    left, right = _unpack(a, budget), _unpack(b, budget)
    inner = conclude((), ())
    if left.contents != right.contents:
        inner = explain(left.contents, right.contents)
    own = list(_compare_headers(left.headers, right.headers))
    extras = ([header.extra for header in side.headers] for side in (left, right))
    own += compare_unread(next(extras), next(extras), part, "extra fields of the gzip header")
    own += compare_unread(left.unread, right.unread, part, f"bytes outside the {part} stream")
    if inner.identical and not own:
        summary = f"the same contents, compressed differently: {len(a):,} → {len(b):,} bytes"
        key = Kind.ENCODING, Impact.ENCODING, part, "COMPRESSION"
        own.append(Finding(*key, 1, summary, clues=(Clue.COMPRESSION,)))
    sizes = len(left.contents), len(right.contents)
    parts = inner.parts or (Part("contents", part_status(()), *sizes),)
    return conclude([*parts, Part(part, part_status(own), len(a), len(b))], [*inner.findings, *own])


def _compare_headers(a: list[_GzipHeader], b: list[_GzipHeader]) -> Iterator[Finding]:
    for field, what, clues in (
        ("date", "date", (Clue.DATE,)),
        ("name", "file name", (Clue.PATH,)),
        ("comment", "comment", ()),
        ("system", "code for the operating system", ()),
    ):
        old, new = (", ".join(dict.fromkeys(getattr(h, field) for h in side)) for side in (a, b))
        if old != new:
            change = contrasted(old or "none", new or "none")
            summary = f"the {what} in the gzip header differs: {change}"
            key = Kind.CHANGED, Impact.DEBUG, "gzip", field.upper()
            yield Finding(*key, 1, summary, rows=(Row(old, new),), clues=clues)
