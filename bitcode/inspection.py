"""The result of looking inside artifacts, as plain data."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Section:
    """A part or a block, with the kinds of record that it holds directly."""

    name: str
    size: int
    record_counts: tuple[tuple[str, int], ...] = ()
    sections: tuple["Section", ...] = ()
    records: tuple[str, ...] = ()
    """Each record, decoded. Filled only on request."""


@dataclass(frozen=True, slots=True)
class ProbeChecksum:
    """One function's entry in `llvm.pseudo_probe_desc`."""

    function: str
    guid: str
    checksum: str


@dataclass(frozen=True, slots=True)
class Lint:
    rule: str
    summary: str
    paths: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class LintFacts:
    """What the lints need of one file: small enough to collect from a whole job."""

    path: str
    lints: tuple[Lint, ...] = ()
    """What is wrong with this file alone."""
    probes: tuple[ProbeChecksum, ...] = ()


@dataclass(frozen=True, slots=True)
class Inspection:
    """What one artifact holds. `record_count` counts data records outside BLOCKINFO."""

    path: str
    format: str
    record_count: int
    sections: tuple[Section, ...]
    facts: LintFacts
