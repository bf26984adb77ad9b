"""Tells formats apart, and hands each artifact to the code that reads it."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

from bitcode.budget import MAX_INSPECTION_SECONDS, Budget
from bitcode.comparison import (
    Comparison,
    Embedded,
    Finding,
    NameAt,
    Pending,
    Start,
    conclude,
    ready,
)
from bitcode.errors import BitcodeError, LimitError, MalformedError
from bitcode.ranges import by_bytes, explained_or_by_bytes
from bitcode.slices import CHUNK, Bytes, equal, whole

if TYPE_CHECKING:
    from bitcode.inspection import HeldFile, Inspection, Lint, LintFacts, Section

MAX_NESTING = 12

_HEAD = 4096
_SHADERS = ("dxbc", "spirv", "bitcode")
_SHADER_MAGICS = (b"DXBC", b"BC\xc0\xde", b"\x03\x02\x23\x07", b"\x07\x23\x02\x03")
_SEARCH = "packs.shader_members"
_imported = cache(import_module)


class FileFormat(NamedTuple):
    """The functions are named, not imported, so that a run loads only the formats it meets."""

    id: str
    name: str
    signature: bytes
    """A regular expression that matches at the start of the file."""
    compare: str = ""
    inspect: str = ""
    lint_facts: str = ""
    has_debug_info: str = ""
    hint: str = ""
    members: str = ""
    """For a format that holds other files, the function that gives each with its name.
    Its `compare` is then given `explain` to compare them with."""
    payload: str = ""
    """For a wrapper, the function that gives the one artifact inside, if there is just one."""
    confirm: str = ""
    """A function that must accept the file too, where the signature cannot tell."""
    in_slices: bool = False
    """Whether its functions take any `Bytes`. Others are given the whole file in memory."""


def _stream(name: str, signature: bytes, confirm: str = "") -> FileFormat:
    return FileFormat(
        name,
        f"compressed with {name}",
        signature,
        "compression.compare_streams",
        members="compression.stream_members",
        confirm=confirm,
        in_slices=True,
    )


def _archive(id: str, name: str, signature: bytes) -> FileFormat:
    compare, members = "archive.compare.compare_archives", "archive.compare.archive_members"
    return FileFormat(id, name, signature, compare, members=members, in_slices=True)


def _object(id_: str, name: str, signature: bytes, confirm: str = "") -> FileFormat:
    return FileFormat(
        id_,
        name,
        signature,
        "objects.compare.compare_objects",
        "objects.inspect.inspect_object",
        members="objects.inspect.object_members",
        confirm=confirm,
        in_slices=True,
    )


FORMATS = (
    # Tar comes first: it starts with a member's name, which may look like any other signature.
    _archive("tar", "a tar file", rb".{257}ustar(?:\x0000|  \0)"),
    FileFormat(
        "dxbc",
        "a DXBC container",
        # What -Fre writes starts with its first part.
        rb"DXBC|STAT.{12}DXIL",
        "dxbc.compare.compare_containers",
        "dxbc.inspect.inspect_container",
        "dxbc.inspect.container_lint_facts",
        "dxbc.inspect.container_has_debug_info",
    ),
    FileFormat(
        "pdb",
        "a PDB",
        rb"Microsoft C/C\+\+ MSF 7\.00\r\n\x1aDS\0\0\0",
        "dxbc.compare.compare_pdbs",
        "dxbc.inspect.inspect_pdb",
        "dxbc.inspect.pdb_lint_facts",
        "dxbc.inspect.pdb_has_debug_info",
    ),
    FileFormat(
        "bitcode",
        "LLVM bitcode",
        rb"BC\xc0\xde|\xde\xc0\x17\x0b",
        "llvm.compare.compare_bitcode",
        "llvm.inspect.inspect_bitcode",
        "llvm.lints.lint_facts",
        "llvm.inspect.has_debug_info",
    ),
    FileFormat(
        "spirv",
        "SPIR-V",
        rb"\x03\x02\x23\x07|\x07\x23\x02\x03",
        "spirv.compare.compare_spirv",
        "spirv.inspect.inspect_spirv",
        has_debug_info="spirv.inspect.has_debug_info",
    ),
    _object("elf", "an ELF file", rb"\x7fELF"),
    _object("pe", "a Windows program or DLL", rb"MZ", confirm="objects.inspect.is_pe"),
    _object(
        "coff",
        "a COFF object file",
        # x86, x64, ARM and three kinds of ARM64; then /bigobj, and a member of an import library.
        rb"(?:\x4c\x01|\x64\x86|\xc4\x01|\x64\xaa|[\x41\x4e]\xa6).{14}\0\0"
        rb"|\0\0\xff\xff(?:\x02\0.{6}\xc7\xa1\xba\xd1|\0\0.{8}\0\0.{4}[^\0]+\0[^\0]+\0)",
    ),
    _object("mach-o", "a Mach-O file", rb"[\xce\xcf]\xfa\xed\xfe"),
    # A Java class starts alike, and has a version of 45 or more where this has its count.
    _object(
        "universal", "a universal Mach-O file", rb"\xca\xfe\xba[\xbe\xbf]\0\0\0[\x01-\x1f]"
    )._replace(members="objects.inspect.universal_members"),
    _archive("archive", "an archive", rb"!<arch>\n")._replace(inspect="archive.ar.inspect_ar"),
    _archive("offload-bundle", "an offload bundle", rb"__CLANG_OFFLOAD_BUNDLE__"),
    # A Python application starts with the line that runs it.
    _archive("zip", "a zip", rb"(?:#![^\n]*+\n)?PK\x03\x04|PK\x05\x06"),
    FileFormat(
        "thin-archive",
        "a thin archive",
        rb"!<thin>\n(?=.*\0)",
        hint="compare the files that it names",
    ),
    _stream("gzip", rb"\x1f\x8b\x08"),
    _stream("xz", rb"\xfd7zXZ\0"),
    _stream("bzip2", rb"BZh[1-9](?:1AY&SY|\x17rE8P\x90)"),
    # pzstd starts with a frame that decoders skip.
    _stream("zstd", rb"(?:\x50\x2a\x4d\x18\x04\0\0\0.{4})?\x28\xb5\x2f\xfd"),
    _stream("lz4", rb"\x04\x22\x4d\x18"),
    _stream("zlib", rb"\x78(?:[\x01\x9c\xda]|\x5e(?![\t-~]*\Z))", "compression.is_zlib"),
    FileFormat(
        "source",
        "a source with arrays",
        rb"[^\0]++\Z",
        "arrays.compare_sources",
        members="arrays.source_members",
        payload="arrays.only_shader",
        confirm="arrays.is_source",
        in_slices=True,
    ),
    FileFormat(
        "shader-hash",
        "a shader hash",
        rb"[\0\1]\0\0\0.{16}\Z",
        hint="compare the shaders to see why",
    ),
    FileFormat("empty", "empty", rb"\Z"),
    FileFormat(
        "text",
        "text",
        rb"[^\0]*+\Z",
        "text.compare_text_files",
        confirm="text.is_text",
        in_slices=True,
    ),
    FileFormat(
        "unknown",
        "in no known format",
        rb"",
        "packs.compare_packs",
        members=_SEARCH,
        in_slices=True,
    ),
)
_UNKNOWN = FORMATS[-1]


def identify(data: Bytes) -> FileFormat:
    head = data[:_HEAD]
    found = next(
        found
        for found in FORMATS
        if _matcher(found.signature)(head) and (not found.confirm or _load(found.confirm)(data))
    )
    return _UNKNOWN if _is_first_of_several(data, found) else found


@cache
def _matcher(signature: bytes) -> Callable[[bytes], object]:
    return re.compile(signature, re.DOTALL).match


def _is_first_of_several(data: Bytes, found: FileFormat) -> bool:
    """Whether what starts as a shader is a pack of several, whose table is last or absent."""
    is_whole = found.id == "dxbc" and int.from_bytes(data[24:28], "little") >= len(data)
    if is_whole or found.id not in _SHADERS:
        return False
    # Most shaders hold no second magic number, and so need not be measured.
    if len(data) <= CHUNK and not any(map(data[24:].__contains__, _SHADER_MAGICS)):
        return False
    starts_pack: bool = _load("packs.starts_with_two_shaders")(data)
    return starts_pack


def compare(a: Bytes, b: Bytes, *, seconds: float = 60, start: Start | None = None) -> Comparison:
    """How B differs from A. What cannot be explained within `seconds` has impact `unknown`.

    With `start`, the shaders in an archive or a pack are handed to it, to be compared side by side.
    """
    if equal(a, b):
        return conclude((), ())
    try:
        return explain(a, b, budget=Budget(seconds, len(a) + len(b)), start=start)
    except BitcodeError as error:
        return by_bytes(a, b, str(error))
    except Exception as error:  # The bytes differ: a fault in our reading must not hide that.
        return by_bytes(a, b, f"the comparison failed with {error!r}")


def explain(
    a: Bytes, b: Bytes, *, budget: Budget, depth: int = 0, start: Start | None = None
) -> Comparison:
    """Compares unequal artifacts, and raises BitcodeError where `compare` would fall back."""
    _check_depth(depth)
    found, other = identify(a), identify(b)
    if {found.id, other.id} == {"source", "text"}:
        found = other = found if found.id == "text" else other
    if found is not other:
        return by_bytes(a, b, f"A is {found.name} and B is {other.name}")
    if not found.compare:
        return by_bytes(a, b, _undecoded(found))
    inner = {"explain": _Inside(budget, depth + 1, start)} if found.members else {}
    sides = _readable(a, found), _readable(b, found)
    try:
        comparison: Comparison = _load(found.compare)(*sides, budget=budget, **inner)
    except MalformedError as error:
        if found is _UNKNOWN or not inner:
            raise
        # It may be a pack that starts with that signature by chance.
        searched = _load(_UNKNOWN.compare)(a, b, budget=budget, **inner)
        if not (shaders := [finding for finding in searched.findings if finding.member]):
            raise
        unread = by_bytes(a, b, str(error))
        return conclude(unread.parts, [*unread.findings, *shaders])
    return comparison if comparison.findings else by_bytes(a, b, "no record differs")


@dataclass(frozen=True, slots=True)
class _Inside:
    """Compares the members of a file, and knows how deeply they are nested. See `Explain`."""

    budget: Budget
    depth: int
    elsewhere: Start | None = None

    def __call__(self, a: Bytes, b: Bytes) -> Comparison:
        return explain(a, b, budget=self.budget, depth=self.depth, start=self.elsewhere)

    def member(self, name: str, a: Bytes, b: Bytes) -> list[Finding]:
        if equal(a, b):
            return []
        findings = explained_or_by_bytes(lambda: self(a, b).findings, a, b, part="file")
        return [finding.inside(name) for finding in findings]

    def start(self, name: str, a: Bytes, b: Bytes) -> Pending:
        # What holds files stays here, where all that is unpacked counts against one budget.
        if self.elsewhere and max(len(a), len(b)) <= CHUNK and identify(a).id in _SHADERS:
            return self.elsewhere(
                partial(_Inside(self.budget, self.depth).member, name, a[:], b[:])
            )
        return ready(self.member(name, a, b))

    def embedded(
        self, name: str, a: bytes, b: bytes, names: tuple[NameAt, NameAt] | None = None
    ) -> Embedded:
        found: Embedded = _load("packs.compare_embedded")(name, a, b, names, self.budget, self)
        return found


def unpack(data: Bytes, *, seconds: float = 600) -> Iterator[HeldFile]:
    """The file itself, then every file and shader in it, to any depth.

    It raises LimitError once it has unpacked too much or run out of time.
    """
    return _unpack((), data, Budget(seconds, len(data)), 0)


def _unpack(member: tuple[str, ...], data: Bytes, budget: Budget, depth: int) -> Iterator[HeldFile]:
    from bitcode.inspection import HeldFile

    _check_depth(depth)
    try:
        found = identify(data)
    except MalformedError as error:  # A member of a zip is unpacked when it is first read.
        yield HeldFile(member, depth, "unknown", b"", str(error))
        return
    members, fault = _members(data, found, budget)
    yield HeldFile(member, depth, found.id, data, str(fault or ""))
    for name, inner in _drained(members):
        yield from _unpack((*member, name) if name else member, inner, budget, depth + 1)


def _members(
    data: Bytes, found: FileFormat, budget: Budget
) -> tuple[deque[tuple[str, Bytes]], MalformedError | None]:
    """The members that could be found, and what is wrong with the file that holds them."""
    members: deque[tuple[str, Bytes]] = deque()
    try:
        members += _load(found.members)(_readable(data, found), budget) if found.members else ()
    except MalformedError as error:
        return members or deque(_load(_SEARCH)(data, budget)), error
    return members, None


def _drained(members: deque[tuple[str, Bytes]]) -> Iterator[tuple[str, Bytes]]:
    """Lets go of each member in turn, since it keeps its contents once it is unpacked."""
    while members:
        yield members.popleft()


def inspect(data: Bytes, path: str = "", *, records: bool = False) -> Inspection:
    """What an artifact holds, with every record decoded if `records`. Raises BitcodeError."""
    return _inspect(data, path, records, Budget(MAX_INSPECTION_SECONDS, len(data)), 0)


def _inspect(data: Bytes, path: str, records: bool, budget: Budget, depth: int) -> Inspection:
    from bitcode.inspection import Inspection, LintFacts

    _check_depth(depth)
    found = identify(data)
    if found.payload and (payload := _load(found.payload)(data)):
        inner = _inspect(payload, path, records, budget, depth + 1)
        return replace(inner, format=f"{inner.format}-header")
    members, fault = _members(data, found, budget)
    if fault and not members:
        raise fault
    if [name for name, _ in members] == [""]:
        with suppress(MalformedError):
            inner = _inspect(members[0][1], path, records, budget, depth + 1)
            return replace(inner, format=f"{inner.format}-{found.id}")
    if found.inspect:
        own: Inspection = _load(found.inspect)(_readable(data, found), path, records=records)
    elif members or (found.members and found.id != "unknown"):
        own = Inspection(
            path, "pack" if found.id == "unknown" else found.id, 0, (), LintFacts(path)
        )
    else:
        raise MalformedError(_undecoded(found), 0)
    # An archive lists its members itself, with their symbols.
    listed = {(each.name, each.size): number for number, each in enumerate(own.sections)}
    sections = list(own.sections)
    for name, inner_data in _drained(members):
        section = _list_member(name or "contents", inner_data, records, budget, depth + 1)
        if (number := listed.pop((name, section.size), None)) is None:
            sections.append(section)
        else:
            sections[number] = replace(
                sections[number], format=section.format, sections=section.sections
            )
    return replace(own, sections=tuple(sections))


def _list_member(name: str, data: Bytes, records: bool, budget: Budget, depth: int) -> Section:
    """A member and the members in it. Only with `records` is it decoded any further."""
    from bitcode.inspection import Section

    _check_depth(depth)
    try:
        found = identify(data)
        if records and found.inspect:
            inner = _inspect(data, name, records, budget, depth).sections
            return Section(name, len(data), sections=inner, format=found.id)
    except MalformedError as error:
        return Section(name, len(data), format="unknown", error=str(error))
    members, fault = _members(data, found, budget)
    inner = tuple(
        _list_member(label or "contents", each, records, budget, depth + 1)
        for label, each in _drained(members)
    )
    return Section(name, len(data), sections=inner, format=found.id, error=str(fault or ""))


def _check_depth(depth: int) -> None:
    if depth > MAX_NESTING:
        raise LimitError(f"files lie more than {MAX_NESTING} deep inside each other", 0)


def _readable(data: Bytes, found: FileFormat) -> Bytes:
    return data if found.in_slices else whole(data)


def lint_facts(data: bytes, path: str = "") -> LintFacts:
    """What `lint` needs of one file. Empty if no lint applies, or if the file cannot be read."""
    try:
        return read_lint_facts(data, path)
    except BitcodeError:
        return read_lint_facts(b"", path)


def read_lint_facts(data: bytes, path: str) -> LintFacts:
    """Does what `lint_facts` does, but raises BitcodeError for a file that cannot be read."""
    data = _unwrapped(data)
    function = identify(data).lint_facts
    facts: LintFacts = (
        _load(function)(data, path) if function else _load("inspection.LintFacts")(path)
    )
    return facts


def lint(facts: Iterable[LintFacts]) -> tuple[Lint, ...]:
    """What is wrong with each file, and with the files taken together."""
    lints: tuple[Lint, ...] = _load("llvm.lints.lint")(facts)
    return lints


def has_debug_info(data: bytes) -> bool:
    """Whether the artifact is known to carry debug info."""
    with suppress(BitcodeError):
        data = _unwrapped(data)
        if function := identify(data).has_debug_info:
            return bool(_load(function)(data))
    return False


def _unwrapped(data: bytes) -> bytes:
    function = identify(data).payload
    return (function and _load(function)(data)) or data


def _load(function: str) -> Any:
    module, _, name = function.rpartition(".")
    return getattr(_imported(f"bitcode.{module}"), name)


def _undecoded(found: FileFormat) -> str:
    return f"the file is {found.name}" + (f": {found.hint}" if found.hint else "")
