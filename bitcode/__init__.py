"""What is in an artifact and how two differ: bytes in, plain data out, no I/O.

A format's code is imported when a file of that format is first met.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from bitcode.comparison import (
    Clue,
    Comparison,
    Finding,
    Impact,
    Kind,
    Location,
    Part,
    PartStatus,
    Row,
    merge,
)
from bitcode.errors import BitcodeError, LimitError, MalformedError
from bitcode.formats import compare, has_debug_info, inspect, lint, lint_facts, unpack

if TYPE_CHECKING:
    from bitcode.inspection import HeldFile, Inspection, Lint, LintFacts, ProbeChecksum, Section

__all__ = [
    "BitcodeError",
    "Clue",
    "Comparison",
    "Finding",
    "HeldFile",
    "Impact",
    "Inspection",
    "Kind",
    "LimitError",
    "Lint",
    "LintFacts",
    "Location",
    "MalformedError",
    "Part",
    "PartStatus",
    "ProbeChecksum",
    "Row",
    "Section",
    "compare",
    "has_debug_info",
    "inspect",
    "lint",
    "lint_facts",
    "merge",
    "unpack",
]


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Imports the classes of `inspect` on first use, since `diff` must start quickly."""
        if name not in __all__:
            raise AttributeError(f"module 'bitcode' has no attribute {name!r}")
        return getattr(import_module("bitcode.inspection"), name)
