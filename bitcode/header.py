"""Reads a shader that is written as a C array, as by `dxc -Fh` or `glslang --vn`."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from bitcode.budget import Budget
from bitcode.comparison import (
    Comparison,
    Explain,
    Finding,
    FindingOutline,
    Impact,
    Kind,
    Part,
    conclude,
    part_status,
)
from bitcode.errors import LimitError, MalformedError
from bitcode.slices import Bytes
from bitcode.text import compare_text, normalised
from bitcode.wording import decoded

MAX_BYTES = 128 << 20

_ARRAY = re.compile(r"\]\s*+=\s*+\{([\s,0-9a-fA-FxX]*+)\}", re.ASCII)
# SPIR-V may be written in words, and with no declaration around them.
_WORDS = re.compile(r"\b(0x07230203,[\s,0-9a-fA-Fx]*+)", re.ASCII)
_AS_TEXT = (FindingOutline(Kind.CHANGED, Impact.UNKNOWN, "LINE", "text"),)
_CONDITIONAL = re.compile(r"^[ \t]*+#[ \t]*+(if|el|endif)", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class CHeader:
    comment: str
    """What stands between a leading `#if 0` and its `#endif`."""
    declaration: str
    """The rest, without the array's items."""
    payload: bytes
    in_words: bool


def read_header(data: bytes) -> CHeader:
    if len(data) > MAX_BYTES:
        raise LimitError("the header passes the limit of 128 MiB", MAX_BYTES)
    text = normalised(decoded(data))
    start = _comment_end(text)
    array = _ARRAY.search(text, start) or _WORDS.search(text, start)
    if array is None:
        raise MalformedError("the header has no array of bytes", start)
    width = 4 if _WORDS.match(array[1].lstrip()) else 1
    items = re.finditer(r"([^,]*+),", array[1].rstrip().removesuffix(",") + ",")
    try:
        payload = b"".join(int(item[1], 0).to_bytes(width, "little") for item in items)
    except (ValueError, OverflowError) as error:
        message = "the header's array holds something other than bytes"
        raise MalformedError(message, array.start()) from error
    # Text in the array could be another header, and so on without end.
    if 0 not in payload:
        raise MalformedError("the header's array holds no compiled shader", array.start())
    return CHeader(
        text[:start], text[start : array.start(1)] + text[array.end(1) :], payload, width == 4
    )


def compare_headers(a: bytes, b: bytes, *, budget: Budget, explain: Explain) -> Comparison:
    left, right = read_header(a), read_header(b)
    inner = conclude((), ())
    if left.payload != right.payload:
        inner = explain(left.payload, right.payload)
    around = list(_compare_text(left, right))
    if (inner.identical and not around) or (b"\r\n" in a) != (b"\r\n" in b):
        summary = "the header has other line endings, or its array is spaced differently"
        around.append(Finding(Kind.ENCODING, Impact.ENCODING, "text", "LAYOUT", 1, summary))
    parts = inner.parts or (Part("array", part_status(()), len(left.payload), len(right.payload)),)
    findings = [*inner.findings, *around]
    if left.in_words and right.in_words:
        findings = [replace(finding, formerly=_AS_TEXT) for finding in findings]
    return conclude([*parts, Part("text", part_status(around))], findings)


def header_payload(data: bytes) -> bytes:
    return read_header(data).payload


def _comment_end(text: str) -> int:
    """Where the preprocessor stops skipping. A listing can quote source, directives and all."""
    depth = 0
    for directive in _CONDITIONAL.finditer(text) if text.startswith("#if 0\n") else ():
        depth += {"if": 1, "el": 0, "endif": -1}[directive[1]]
        if depth == 0:
            return directive.end()
        if depth == 1 and directive[1] == "el":
            break
    return 0


def _compare_text(left: CHeader, right: CHeader) -> Iterator[Finding]:
    spacing_only = left.declaration.split() == right.declaration.split()
    yield from compare_text(
        left.declaration,
        right.declaration,
        part="text",
        record="DECLARATION",
        name="the array's declaration",
        impact=Impact.ENCODING if spacing_only and _is_bare(left, right) else Impact.CODE,
    )
    for finding in compare_text(
        left.comment,
        right.comment,
        part="text",
        record="COMMENT",
        name="the listing in the comment",
        impact=Impact.DEBUG,
    ):
        if left.payload == right.payload:
            yield finding
        else:
            summary = "the listing in the comment follows from the array, which differs"
            yield Finding(
                Kind.DERIVED, Impact.ENCODING, "text", "COMMENT", 1, summary, rows=finding.rows
            )


def _is_bare(*headers: CHeader) -> bool:
    """Whether there is no directive, comment or string, in which spacing would matter."""
    return not any(re.search(r"[#/\"'\\]", header.declaration) for header in headers)


def is_header(data: Bytes) -> bool:
    shape = (
        rb"(?=[^\0]*+\Z).*?\]\s*+=\s*+\{\s*+(?:0x44,\s*+0x58|68,\s*+88|0x03,\s*+0x02|0x07230203),"
        rb"|(?=[^\0]*+\Z)(?:\s*+//[^\n]*+)*+\s*+\{?+0x07230203,"
    )
    return len(data) <= MAX_BYTES and bool(re.match(shape, data[:], re.DOTALL))


def header_members(data: bytes, budget: Budget) -> Iterator[tuple[str, bytes]]:
    yield "", header_payload(data)
