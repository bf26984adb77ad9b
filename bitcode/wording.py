"""The small phrases that summaries are made of."""

from collections.abc import Iterable
from os.path import commonprefix


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(items: Iterable[str], most: int = 4, separator: str = ", ") -> str:
    """The first few distinct items, and how many are left out."""
    distinct = list(dict.fromkeys(items))
    rest = f" and {len(distinct) - most:,} more" if len(distinct) > most else ""
    return separator.join(distinct[:most]) + rest


def clipped(text: str, most: int = 80, around: int = 0) -> str:
    """At most about `most` characters of the text, chosen to include position `around`."""
    start = max(0, min(around - most // 3, len(text) - most))
    return "…" * (start > 0) + text[start : start + most] + "…" * (start + most < len(text))


def contrasted(a: str, b: str) -> str:
    """`a → b`, each clipped so that the first place where they differ shows."""
    at = len(commonprefix([a, b]))  # noqa: RUF071
    return f"{clipped(a, around=at)} → {clipped(b, around=at)}"


def decoded(data: bytes) -> str:
    """Bytes from an artifact as text."""
    return data.decode("utf-8", "backslashreplace")


def escaped(name: bytes) -> str:
    """A name as text that no other name gives, for when names are what is compared."""
    return decoded(name.replace(b"\\x", b"\\x5cx"))
