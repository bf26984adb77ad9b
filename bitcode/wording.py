"""The small phrases that summaries are made of."""

import math
import struct
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress

_CHUNK = 4096


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(items: Iterable[str], most: int = 4, separator: str = ", ") -> str:
    """The first few distinct items, and how many are left out."""
    distinct = list(dict.fromkeys(items))
    rest = f" and {len(distinct) - most:,} more" if len(distinct) > most else ""
    return separator.join(distinct[:most]) + rest


def link_contents(target: bytes) -> bytes:
    """What a symbolic link is compared and digested as.

    The target's name alone would equal the plain file that git or unzip leaves in a link's place.
    """
    return b"(a link to %b)" % target


def clipped(text: str, most: int = 80, around: int = 0) -> str:
    """At most about `most` characters of the text, chosen to include position `around`."""
    start = max(0, min(around - most // 3, len(text) - most))
    return "…" * (start > 0) + text[start : start + most] + "…" * (start + most < len(text))


def clipped_pair(a: str, b: str, most: int = 80) -> tuple[str, str]:
    """Both texts, clipped so that the first place where they differ shows."""
    at = common_prefix(a, b)
    return clipped(a, most, at), clipped(b, most, at)


def contrasted(a: str, b: str) -> str:
    """`a → b`, with long texts clipped to where they differ."""
    return " → ".join(clipped_pair(a, b))


def common_prefix(a: Sequence[object], b: Sequence[object]) -> int:
    """How many items agree from the start."""
    shortest = min(len(a), len(b))
    at = 0
    while at + _CHUNK <= shortest and a[at : at + _CHUNK] == b[at : at + _CHUNK]:
        at += _CHUNK
    while at < shortest and a[at] == b[at]:
        at += 1
    return at


def shortest_decimal(data: bytes, layout: str) -> str | None:
    """The shortest decimal that packs to these bytes in that `struct` layout; None for a NaN."""
    (value,) = struct.unpack(layout, data)
    if math.isnan(value):
        return None
    for digits in range(1, 18):
        with suppress(OverflowError):
            if struct.pack(layout, rounded := float(f"{value:.{digits}g}")) == data:
                return repr(rounded)
    return None


def date(seconds: float) -> str:
    """A time since 1970. Tools that are told to store no date write 0."""
    if not 0 < seconds < 1 << 36:
        return str(seconds)
    fraction = f"{seconds % 1:.6f}".lstrip("01").rstrip("0.")
    return time.strftime(f"%Y-%m-%d %H:%M:%S{fraction} UTC", time.gmtime(seconds))


def decoded(data: bytes) -> str:
    """Bytes from an artifact as text."""
    return data.decode("utf-8", "backslashreplace")


def escaped(name: bytes) -> str:
    """A name as text that no other name gives, for when names are what is compared."""
    return decoded(name.replace(b"\\x", b"\\x5cx"))
