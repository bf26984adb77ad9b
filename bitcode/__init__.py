"""What is in an artifact and how two differ: bytes in, plain data out, no I/O.

A format's code is imported when a file of that format is first met.
"""

from bitcode.comparison import (
    Comparison,
    Finding,
    FindingOutline,
    Impact,
    Kind,
    Location,
    Part,
    PartStatus,
    Row,
    merge,
)
from bitcode.errors import BitcodeError, LimitError, MalformedError
from bitcode.formats import compare, has_debug_info, inspect, lint, lint_facts
from bitcode.inspection import Inspection, Lint, LintFacts, ProbeChecksum, Section

__all__ = [
    "BitcodeError",
    "Comparison",
    "Finding",
    "FindingOutline",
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
]
