"""Compares generated C, C++ and Rust sources that hold files as arrays, as from `xxd -i`.

A source is split into its comments, its arrays and the rest of its code. We have no file name
to go by, so a text counts as such a source only if it could hardly be in another language: in
Python or a shell script, `//` starts no comment and spacing matters.
"""

import re
from array import array
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from bitcode.alignment import Pair, moved, pair_pieces
from bitcode.budget import MAX_INSPECTION_SECONDS, Budget
from bitcode.comparison import (
    Clue,
    Comparison,
    Explain,
    Finding,
    Impact,
    Kind,
    Part,
    Pending,
    Row,
    conclude,
    part_status,
    ready,
)
from bitcode.errors import MalformedError
from bitcode.packs import SHADER_MAGICS
from bitcode.ranges import compare_bytes
from bitcode.slices import CHUNK, Bytes, chunks
from bitcode.tally import Tally, compare_members
from bitcode.text import compare_text, is_text, normalised, with_clues
from bitcode.wording import decoded

MAX_BYTES = 128 << 20
MIN_ITEMS = 8
"""A shorter list of numbers is left in the code."""

# Two patterns that start with a literal are searched much faster than one with a choice.
_SIGNS_OF_AN_ARRAY = (
    re.compile(rb",\s*+-?\d\w*+,\s*+-?\d"),
    re.compile(rb"\\(?:x\w\w|\d{1,3})\\[x\d]"),
)
_CONDITIONAL = re.compile(r"^[ \t]*+#[ \t]*+(if|el|endif)", re.MULTILINE)
_ESCAPES = r'"(?:\\x[0-9a-fA-F]{2}|\\[0-3]?[0-7]{1,2}|\\\n)++"'
_COMMENT_OR_LITERAL = re.compile(
    r"(?=[/\"'<])(?:"
    r"(?P<comment>//[^\r\n]*+|/\*.*?(?:\*/|\Z))"
    r'|(?<=R)"(?P<fence>[^\s()\\]{0,16})\(.*?(?:\)(?P=fence)"|\Z)'  # C++'s raw string
    r'|(?<=\br)"[^"]*+"?|(?<=\bbr)"[^"]*+"?|(?<=r#)".*?(?:"#|\Z)|(?<=r##)".*?(?:"##|\Z)'  # Rust's
    rf"|(?P<escapes>{_ESCAPES}(?:\s*+{_ESCAPES})*+)"
    r'|(?P<string>"(?:[^"\\]|\\.)*+"?)'
    r"|'(?:[^'\\]|\\.[^'\n]{0,8})'"
    r"|(?:(?<=include )|(?<=include))<[^>\n]*+>?)",
    re.DOTALL,
)
# A literal's text is put out of the reach of the later steps. Decoded bytes have no surrogates.
_HIDE = {ord(letter): 0xD800 + ord(letter) for letter in " \t\n{}[]#\\`$;"}
_SHOW = {hidden: letter for letter, hidden in _HIDE.items()}
_UNSURE_COMMENT = re.compile(r"/\*.*?/\*(?!/\Z)|(?:\\|\?\?/)[ \t]*+(?:\n|\Z)", re.DOTALL)
"""C and Rust disagree on where these end: one that nests, and one with a line that continues."""
_UNSURE = "`"
"""Marks the code as unreadable, since neither language has this character."""
_NOT_C_OR_RUST = re.compile(
    r"^[ \t]*+#(?![ \t]*+(?:if|el|endif|define|undef|include|embed|pragma|line|error|warning|\d"
    r'|$)|!?\[)|[`$]|"""|\\(?!\n)|r###|^package\s',
    re.MULTILINE,
)

_NUMBERS = re.compile(r"([{\[]|\A|\n)[ \t\n\\]*+(-?\d[ \t-\r,0-9\\a-fA-FxXuUlLi_-]*+)", re.ASCII)
_HEX_BYTES = re.compile(r"(?:[ \t\n]*+0x[0-9a-fA-F][0-9a-fA-F],)*+")
_AS_HEX_WORDS = str.maketrans("x,", "0 ")
_STRIDE = 4096
_DECLARATIONS = tuple(
    re.compile(shape + r"\s*+\Z")
    for shape in (
        r"\b(?P<name>\w++)\s*+(?:\[[^\]]*+\]\s*+)++(?:\w++(?:\([^=;]*\))?\s*+)?=?\s*+(?:\"\")?\{",
        r"\b(?:array|vector)\s*+<[^;=]*>\s*+(?P<name>\w++)\s*+=?\s*+\{\{?",
        r"\b(?:const|static|let)\s++(?:mut\s++)?(?P<name>\w++)\s*+:[^=]*\[[^=]*+=\s*+[&*]?"
        r"(?:\w++\s*+[!(]\s*+)?(?:\[|b\"\"\{)",
    )
)
_ANY_NAME = re.compile(r"\b(\w++)\W{0,40}\Z")
_WIDTHS = {
    1: r"char|byte|u?int8(?:_t)?|[ui]8",
    2: r"short|word|u?int16(?:_t)?|[ui]16",
    8: r"u?int64(?:_t)?|[ui]64",
    4: r"u?int|dword|u?int32(?:_t)?|[ui]32",
}
_ITEM_CODES = {1: "B", 2: "H", 4: "I", 8: "Q"}
_SUFFIX = re.compile(r"(?:_?[ui](?:8|16|32|64)|[uUlL]{1,3})\Z")
_LENGTH_SUFFIX = re.compile(r"_?(?:len|length|size|sz|count)\Z", re.IGNORECASE)


class _Values(dict[str, int]):
    """The value of each item's text. An array of bytes has few different ones."""

    def __missing__(self, item: str) -> int:
        try:
            value = int(item, 0)
        except ValueError:
            value = int(_SUFFIX.sub("", item.strip()), 0)
        self[item] = value - (1 << 64) if 1 << 63 <= value < 1 << 64 else value
        return self[item]


@dataclass(frozen=True)
class _Array:
    name: str
    items: str
    """The text between its brackets."""
    is_declared: bool
    """Whether it has a declaration that only C, C++ or Rust would have."""
    opener: str
    declared_width: int | None

    @property
    def count(self) -> int:
        return self.items.count(",") + 1

    @property
    def holds_shader(self) -> bool:
        start = replace(self, items=",".join(self.items[:400].split(",")[:4]))
        return bool(start.contents and start.contents[0].startswith(SHADER_MAGICS))

    @cached_property
    def contents(self) -> tuple[bytes, str] | None:
        """The bytes, and the type of item that they were made with. None if we cannot read them."""
        if self.declared_width in (None, 1) and (data := self._hex_bytes()):
            return data, _ITEM_CODES[1]
        values = array("q")
        try:
            for piece in self._pieces():
                values.extend(map(_Values().__getitem__, piece.split(",")))
            least, most = min(values), max(values)
            largest = max(most, -least)
            width = self.declared_width or (1 if largest < 256 else 4 if largest < 1 << 32 else 8)
            code = _ITEM_CODES[width].lower() if least < 0 else _ITEM_CODES[width]
            return array(code, values).tobytes(), code
        except (ValueError, OverflowError):
            return None

    def _pieces(self) -> Iterator[str]:
        """The items, about a megabyte at a time."""
        at = 0
        while at <= len(self.items):
            end = self.items.find(",", at + CHUNK)
            end = len(self.items) if end < 0 else end
            yield self.items[at:end]
            at = end + 1

    def _hex_bytes(self) -> bytes | None:
        """The contents if each item is written as `0x1f`, as in most large arrays."""
        data = []
        for piece in self._pieces():
            if not _HEX_BYTES.fullmatch(piece + ","):
                return None
            data.append(bytes.fromhex(piece.translate(_AS_HEX_WORDS))[1::2])
        return b"".join(data)


@dataclass(frozen=True)
class _Source:
    listing: str
    """What stands between a leading `#if 0` and its `#endif`, where dxc and fxc put a listing."""
    comments: str
    code: str
    """The rest, without the arrays' items."""
    arrays: list[_Array]
    has_crlf: bool

    @property
    def is_c_or_rust(self) -> bool:
        return not _NOT_C_OR_RUST.search(self.code) and any(
            each.is_declared
            or (each.opener != "[" and each.holds_shader)
            or (each.opener == "" and each.items.startswith("0x"))
            for each in self.arrays
        )


def _read(data: Bytes, budget: Budget) -> _Source:
    text = decoded(data[:])
    has_crlf, text = "\r" in text and "\r\n" in text, normalised(text)
    start = _listing_end(text)
    comments = []

    def set_aside(found: re.Match[str]) -> str:
        budget.check()
        if found["comment"] and not _UNSURE_COMMENT.search(found[0]):
            comments.append(found[0])
            return " "
        if found["escapes"] and found[0].count("\\") >= MIN_ITEMS:
            escapes = "".join(found[0].split('"')[1::2])
            values = escapes.encode().decode("unicode_escape").encode("latin-1")
            return '""{' + ",".join(map(str, values)) + "}"
        # After a doubtful comment or a stray quote we cannot tell comments from code.
        is_unsure = found["comment"] or "\n" in (found["string"] or "").replace("\\\n", "")
        return found[0].translate(_HIDE) + _UNSURE * bool(is_unsure)

    code = _with_replaced_literals(text[start:], set_aside)
    arrays, pieces, at = [], [], 0
    for found in _NUMBERS.finditer(code):
        opener, items = found[1].strip(), found[2].replace("\\\n", "").rstrip().removesuffix(",")
        closer = code[found.end() : found.end() + 1]
        if (opener + closer) in ("{}", "[]", "") and items.count(",") + 1 >= MIN_ITEMS:
            budget.count_members(1)
            before = code[max(at, found.start() - 300) : found.start()]
            arrays.append(_declared(before + opener, opener, items))
            pieces.append(code[at : found.start()] + found[1] + "…")
            at = found.end()
    return _Source(text[:start], "\n".join(comments), "".join(pieces) + code[at:], arrays, has_crlf)


def _with_replaced_literals(text: str, replacement: Callable[[re.Match[str]], str]) -> str:
    """Replaces each comment and literal, and passes quickly over the arrays, which have none."""
    pieces: list[str] = []
    done = at = 0
    while at < len(text):
        if not any(map(text[at : at + _STRIDE].__contains__, "/\"'<")):
            at += _STRIDE
        elif found := _COMMENT_OR_LITERAL.search(text, at):
            pieces += text[done : found.start()], replacement(found)
            done = at = found.end()
        else:
            break
    return "".join([*pieces, text[done:]])


def _listing_end(text: str) -> int:
    """Where the preprocessor stops skipping. A listing can quote source, directives and all."""
    depth = 0
    for directive in _CONDITIONAL.finditer(text) if text.startswith("#if 0\n") else ():
        depth += {"if": 1, "el": 0, "endif": -1}[directive[1]]
        if depth == 0:
            return directive.end()
        if depth == 1 and directive[1] == "el":
            break
    return 0


def _declared(before: str, opener: str, items: str) -> _Array:
    """The array, with what the text before it says of its name and type."""
    found = next(filter(None, (shape.search(before) for shape in _DECLARATIONS)), None)
    if not found:
        name = _ANY_NAME.search(before) if opener else None
        return _Array(name[1] if name else "", items, False, opener, None)
    statement = re.split(r"[;{}\n]", before[: found.start()])[-1] + found[0]
    types = statement.replace(found["name"], " ")
    widths = (n for n, words in _WIDTHS.items() if re.search(rf"\b(?:{words})\b", types, re.I))
    return _Array(found["name"], items, True, opener, next(widths, None))


def is_source(data: Bytes) -> bool:
    signs = (sign.search(chunk) for chunk in chunks(data) for sign in _SIGNS_OF_AN_ARRAY)
    if len(data) > MAX_BYTES or not any(signs):
        return False
    return is_text(data) and _read(data, Budget(MAX_INSPECTION_SECONDS)).is_c_or_rust


def source_members(data: Bytes, budget: Budget) -> Iterator[tuple[str, bytes]]:
    for number, each in enumerate(_read(data, budget).arrays):
        if each.contents:
            yield _label(each, number), each.contents[0]


def only_shader(data: Bytes) -> bytes | None:
    """The shader in a header such as `dxc -Fh` writes, which holds no other array."""
    arrays = _read(data, Budget(MAX_INSPECTION_SECONDS)).arrays
    if len(arrays) != 1 or not arrays[0].holds_shader:
        return None
    if not arrays[0].contents:
        raise MalformedError("the header's array holds something other than bytes", 0)
    return arrays[0].contents[0]


def _label(each: _Array, number: int) -> str:
    return each.name or f"array {number + 1}"


def compare_sources(a: Bytes, b: Bytes, *, budget: Budget, explain: Explain) -> Comparison:
    left, right = _read(a, budget), _read(b, budget)
    pairs = _pair(left.arrays, right.arrays)

    def start(pair: Pair) -> Pending:
        x, y = left.arrays[pair[0]], right.arrays[pair[1]]
        return ready(_compare_arrays(_label(x, pair[0]), x, y, explain))

    differing = [(i, j) for i, j in pairs if left.arrays[i].items != right.arrays[j].items]
    inner = compare_members(differing, start, budget, "array")
    around = _compare_lists(left.arrays, right.arrays, pairs)
    around += _compare_code(left, right, are_moved=any(f.kind is Kind.PERMUTED for f in around))
    # The number of a line is part of the program if it asks for it.
    counts_lines = re.search(r"__LINE__|\bline!|source_location", left.code)
    harmless = list(_compare_comments(left, right, arrays_differ=bool(inner)))
    if not (inner or around or harmless) or left.has_crlf != right.has_crlf:
        summary = "the source has other line endings, or is spaced differently"
        harmless.append(Finding(Kind.ENCODING, Impact.ENCODING, "text", "LAYOUT", 1, summary))
    around += [replace(f, impact=Impact.CODE) for f in harmless] if counts_lines else harmless
    parts = [Part("array", part_status(inner)), Part("text", part_status(around))]
    return conclude(parts, [*inner, *around])


def _pair(a: Sequence[_Array], b: Sequence[_Array]) -> list[Pair]:
    in_place = [each.name for each in a] == [each.name for each in b]
    if in_place and Counter((x.name, x.items) for x in a) != Counter((y.name, y.items) for y in b):
        return [(number, number) for number in range(len(a))]
    keys = (lambda x: (x.name, x.items), lambda x: x.name, lambda x: x.items)
    pairing = pair_pieces(a, b, lambda each: each.name, keys)
    return pairing.pairs or [(0, 0)] * (len(a) == len(b) == 1)


def _compare_arrays(name: str, x: _Array, y: _Array, explain: Explain) -> list[Finding]:
    if not x.contents or not y.contents:
        old, new = x.items.encode(), y.items.encode()
        reason = "the array holds something other than numbers of its type; in its text"
        found = compare_bytes(old, new, part="array", impact=Impact.UNKNOWN, reason=reason)
        return [found.inside(name)]
    (old, old_type), (new, new_type) = x.contents, y.contents
    findings = explain.member(name, old, new)
    # Text, and bytes in no format of ours, are the program's own data, which is code.
    unknown = {f.part for f in findings if f.impact is Impact.UNKNOWN and f.member == (name,)}
    if unknown & {"file", "pack"}:
        findings, old, new = explain.embedded(name, old, new)
        if old != new:
            reason = "the data differs"
            found = compare_bytes(old, new, part="array", impact=Impact.CODE, reason=reason)
            findings.append(found.inside(name))
    findings = [replace(f, impact=Impact.CODE) if f.record == "LINE" else f for f in findings]
    if old_type != new_type:
        summary = "the numbers have another size or sign"
        findings.append(
            Finding(Kind.CHANGED, Impact.CODE, "array", "TYPE", 1, summary).inside(name)
        )
    return findings


def _compare_lists(a: Sequence[_Array], b: Sequence[_Array], pairs: list[Pair]) -> list[Finding]:
    tally = Tally()
    for side, kind, letter, paired in (
        (a, Kind.REMOVED, "A", {i for i, _ in pairs}),
        (b, Kind.ADDED, "B", {j for _, j in pairs}),
    ):
        for name in (_label(each, n) for n, each in enumerate(side) if n not in paired):
            tally.add(
                (kind, Impact.CODE, "text", "ARRAY"), f"arrays only in {letter}", name, name=name
            )
    for i, j in moved(pairs):
        name, key = _label(a[i], i), (Kind.PERMUTED, Impact.CODE, "text", "ARRAY")
        row = Row(name, name, i, j)
        tally.add(key, "arrays in another order", name, row, name=name, clue=Clue.ORDER)
    return tally.findings()


def _compare_code(a: _Source, b: _Source, *, are_moved: bool) -> list[Finding]:
    if _significant(a.code) == _significant(b.code):
        return []
    old, new = (_significant(_without_lengths(side)) for side in (a, b))
    if old == new:
        summary = "the stated lengths follow from the arrays, which differ"
        return [Finding(Kind.DERIVED, Impact.ENCODING, "text", "LENGTH", 1, summary)]
    texts = ["\n".join(_lines(_without_lengths(side))).translate(_SHOW) for side in (a, b)]
    findings = compare_text(
        texts[0],
        texts[1],
        part="text",
        record="DECLARATION",
        name="the code outside the arrays",
        impact=Impact.CODE,
        is_source=False,
    )
    return [
        with_clues(finding, *texts)
        for finding in findings
        if not (are_moved and finding.kind is Kind.PERMUTED)
    ]


def _lines(code: str) -> list[str]:
    """The lines with their spacing evened out. A blank one is dropped unless it ends a macro."""
    lines = [re.sub(r"[ \t]+", " ", line).strip(" ") for line in code.split("\n")]
    return [line for at, line in enumerate(lines) if line or lines[at - 1].endswith("\\")]


def _significant(code: str) -> str:
    """Where a line ends matters only to the preprocessor."""
    return ("\n" if "#" in code or "\\" in code else " ").join(_lines(code))


def _without_lengths(source: _Source) -> str:
    """The code with a word for each number that gives the length of an array named on its line."""
    arrays = {each.name.lower(): each for each in source.arrays if each.name}
    lines = []
    for line in source.code.split("\n"):
        words = re.findall(r"\w+", line.lower())
        named = (arrays.get(word) or arrays.get(_LENGTH_SUFFIX.sub("", word)) for word in words)
        if each := next(filter(None, named), None):
            line = re.sub(rf"\b{each.count}(?=[uUlL]*\b)", "<its length>", line)
            size = each.count * (each.declared_width or 1)
            line = re.sub(rf"\b{size}(?=[uUlL]*\b)", "<its size>", line)
        lines.append(line)
    return "\n".join(lines)


def _compare_comments(a: _Source, b: _Source, *, arrays_differ: bool) -> Iterator[Finding]:
    for old, new, name in (
        (a.listing, b.listing, "the listing in the comment"),
        (a.comments, b.comments, "the text of the comments"),
    ):
        findings = compare_text(
            old, new, part="text", record="COMMENT", name=name, impact=Impact.DEBUG, is_source=False
        )
        if findings and arrays_differ and old is a.listing:
            summary = f"{name} follows from the array, which differs"
            key = Kind.DERIVED, Impact.ENCODING, "text", "COMMENT"
            yield Finding(*key, 1, summary, rows=findings[0].rows)
        else:
            yield from (with_clues(f, old, new) for f in findings)
