"""Tells formats apart, and hands each artifact to the code that reads it."""

from __future__ import annotations

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

from bitcode.budget import Budget
from bitcode.comparison import Comparison, Impact, Part, PartStatus, conclude
from bitcode.errors import BitcodeError, LimitError, MalformedError
from bitcode.ranges import compare_bytes

if TYPE_CHECKING:
    from bitcode.inspection import Inspection, Lint, LintFacts

MAX_NESTING = 4


class FileFormat(NamedTuple):
    """The functions are named, not imported, so that a run loads only the formats it meets."""

    name: str
    signature: bytes
    """A regular expression that matches at the start of the file."""
    compare: str = ""
    inspect: str = ""
    lint_facts: str = ""
    has_debug_info: str = ""
    hint: str = ""
    nests: bool = False
    """Whether it holds other files. If so, `compare` is given `explain` to compare them with."""
    payload: str = ""
    """For a wrapper, the function that gives the one artifact inside, which is inspected."""


FORMATS = (
    FileFormat(
        "a DXBC container",
        # What -Fre writes starts with its first part.
        rb"DXBC|STAT.{12}DXIL",
        "dxbc.compare.compare_containers",
        "dxbc.inspect.inspect_container",
        "dxbc.inspect.container_lint_facts",
        "dxbc.inspect.container_has_debug_info",
    ),
    FileFormat(
        "a PDB",
        rb"Microsoft C/C\+\+ MSF 7\.00\r\n\x1aDS\0\0\0",
        "dxbc.compare.compare_pdbs",
        "dxbc.inspect.inspect_pdb",
        "dxbc.inspect.pdb_lint_facts",
        "dxbc.inspect.pdb_has_debug_info",
    ),
    FileFormat(
        "LLVM bitcode",
        rb"BC\xc0\xde|\xde\xc0\x17\x0b",
        "llvm.compare.compare_bitcode",
        "llvm.inspect.inspect_bitcode",
        "llvm.lints.lint_facts",
        "llvm.inspect.has_debug_info",
    ),
    FileFormat(
        "SPIR-V",
        rb"\x03\x02\x23\x07|\x07\x23\x02\x03",
        "spirv.compare.compare_spirv",
        "spirv.inspect.inspect_spirv",
        has_debug_info="spirv.inspect.has_debug_info",
    ),
    FileFormat(
        "an ELF file",
        rb"\x7fELF",
        "elf.compare.compare_objects",
        "elf.inspect.inspect_object",
        nests=True,
    ),
    FileFormat(
        "an archive",
        rb"!<arch>\n",
        "archive.compare.compare_archives",
        "archive.inspect.inspect_archive",
        nests=True,
    ),
    FileFormat(
        "an offload bundle",
        rb"__CLANG_OFFLOAD_BUNDLE__",
        "archive.compare.compare_offload_bundles",
        nests=True,
    ),
    FileFormat("a thin archive", rb"!<thin>\n(?=.*\0)", hint="compare the files that it names"),
    FileFormat(
        "a Mach-O or COFF object file",
        # Mach-O, thin and fat; COFF for x86, x64 and ARM64, and with big section numbers.
        rb"[\xce\xcf]\xfa\xed\xfe|\xca\xfe\xba\xbe"
        rb"|(?:\x4c\x01|\x64\x86|\x64\xaa).{14}\0\0|\0\0\xff\xff\x02\0",
        hint="compile with -emit-llvm to see which records differ",
    ),
    FileFormat(
        "a C header",
        # An array that starts with DXBC or SPIR-V's magic number, in hexadecimal or decimal.
        rb"(?=[^\0]*+\Z).*?\]\s*+=\s*+\{\s*+(?:0x44,\s*+0x58|68,\s*+88|0x03,\s*+0x02|0x07230203),"
        rb"|(?=[^\0]*+\Z)(?:\s*+//[^\n]*+)*+\s*+\{?+0x07230203,",
        "header.compare_headers",
        nests=True,
        payload="header.header_payload",
    ),
    FileFormat("a shader hash", rb"[\0\1]\0\0\0.{16}\Z", hint="compare the shaders to see why"),
    FileFormat("empty", rb"\Z"),
    FileFormat("text", rb"[^\0]*+\Z", "text.compare_text_files"),
    FileFormat("in no known format", rb""),
)


def identify(data: bytes) -> FileFormat:
    return next(found for found in FORMATS if re.match(found.signature, data, re.DOTALL))


def compare(a: bytes, b: bytes, *, seconds: float = 60) -> Comparison:
    """How B differs from A. What cannot be explained within `seconds` has impact `unknown`."""
    if a == b:
        return conclude((), ())
    try:
        return explain(a, b, budget=Budget(seconds))
    except BitcodeError as error:
        return _by_bytes(a, b, str(error))
    except Exception as error:  # The bytes differ: a fault in our reading must not hide that.
        return _by_bytes(a, b, f"the comparison failed with {error!r}")


def explain(a: bytes, b: bytes, *, budget: Budget, depth: int = 0) -> Comparison:
    """Compares unequal artifacts, and raises BitcodeError where `compare` would fall back."""
    if depth > MAX_NESTING:
        raise LimitError(f"files lie more than {MAX_NESTING} deep inside each other", 0)
    found, other = identify(a), identify(b)
    if found is not other:
        return _by_bytes(a, b, f"A is {found.name} and B is {other.name}")
    if not found.compare:
        return _by_bytes(a, b, _undecoded(found))
    inner = {"explain": partial(explain, budget=budget, depth=depth + 1)} if found.nests else {}
    comparison: Comparison = _load(found.compare)(a, b, budget=budget, **inner)
    return comparison if comparison.findings else _by_bytes(a, b, "no record differs")


def inspect(data: bytes, path: str = "", *, records: bool = False) -> Inspection:
    """What an artifact holds, with every record decoded if `records`. Raises BitcodeError."""
    found = identify(data)
    if found.payload:
        inner = inspect(_load(found.payload)(data), path, records=records)
        return replace(inner, format=f"{inner.format}-header")
    if not found.inspect:
        raise MalformedError(_undecoded(found), 0)
    inspection: Inspection = _load(found.inspect)(data, path, records=records)
    return inspection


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
    return _load(function)(data) if function else data


def _load(function: str) -> Any:
    module, _, name = function.rpartition(".")
    return getattr(import_module(f"bitcode.{module}"), name)


def _undecoded(found: FileFormat) -> str:
    return f"the file is {found.name}" + (f": {found.hint}" if found.hint else "")


def _by_bytes(a: bytes, b: bytes, reason: str) -> Comparison:
    finding = compare_bytes(a, b, part="file", impact=Impact.UNKNOWN, reason=reason)
    return conclude([Part("file", PartStatus.DIFFERENT, len(a), len(b))], [finding])
