"""The result of looking inside artifacts, as plain data."""

from dataclasses import dataclass

from bitcode.comparison import member_name
from bitcode.slices import Bytes, digest, whole

STREAM_FORMATS = ("gzip", "xz", "bzip2", "zstd", "lz4", "zlib")


@dataclass(frozen=True, slots=True)
class Section:
    """A part, a block or a member, with the kinds of record that it holds directly."""

    name: str
    size: int
    record_counts: tuple[tuple[str, int], ...] = ()
    sections: tuple["Section", ...] = ()
    records: tuple[str, ...] = ()
    """Each record, decoded. Filled only on request."""
    format: str = ""
    """The format of a file within the file. Empty for a part or a block."""
    error: str = ""
    """Why such a file could not be read whole."""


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


@dataclass(frozen=True, slots=True)
class HeldFile:
    """A file or a shader that lies inside another, or the outermost file itself."""

    member: tuple[str, ...]
    """Its names from the outermost in. They are only ever labels: each may be any path."""
    depth: int
    """0 for the outermost file. What a compressed stream holds is deeper, but has no other name."""
    format: str
    contents: Bytes
    error: str = ""
    """Why we could not account for all that it holds."""

    @property
    def name(self) -> str:
        return member_name(self.member)

    @property
    def data(self) -> bytes:
        """The contents in memory. Raises LimitError past 1 GiB."""
        return whole(self.contents)

    @property
    def sha256(self) -> str:
        return digest(self.contents).hex()

    @property
    def is_shader(self) -> bool:
        return self.format in ("dxbc", "pdb", "spirv", "bitcode")

    @property
    def is_archive(self) -> bool:
        """Whether its members are all that it carries, as is not so of a program or a pack."""
        return self.format in ("zip", "tar", "archive", *STREAM_FORMATS)
