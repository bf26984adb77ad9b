"""The result of comparing two artifacts, as plain data."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import NamedTuple, Protocol

from bitcode.slices import Bytes

MAX_ROWS = 200
"""A finding keeps this many rows; its `count` still counts every record."""


class Impact(StrEnum):
    """How much a difference matters, in rising order."""

    NONE = "none"
    ENCODING = "encoding"
    DEBUG = "debug"
    CODE = "code"
    UNKNOWN = "unknown"

    @property
    def rank(self) -> int:
        """Order impacts by this: `<` on the members compares their spelling."""
        return _RANKS[self]


_RANKS = {impact: rank for rank, impact in enumerate(Impact)}


def worst(impacts: Iterable[Impact]) -> Impact:
    return max(impacts, key=_RANKS.__getitem__, default=Impact.NONE)


class Kind(StrEnum):
    """What happened to the records of a finding."""

    PERMUTED = "permuted"
    RENUMBERED = "renumbered"
    RENAMED = "renamed"
    CHANGED = "changed"
    ADDED = "added"
    REMOVED = "removed"
    ENCODING = "encoding"
    DERIVED = "derived"
    UNEXPLAINED = "unexplained"


class Clue(StrEnum):
    """What a difference is, or looks like. Remedies are chosen by this."""

    DATE = "date"
    OWNER = "owner"
    PERMISSIONS = "permissions"
    ORDER = "order"
    PATH = "path"
    UUID = "uuid"
    COMPRESSION = "compression"
    BUILD_ID = "build_id"
    INODE = "inode"
    SEED = "seed"
    UNIT_ID = "unit_id"
    SOURCE = "source"


class PartStatus(StrEnum):
    IDENTICAL = "identical"
    DIFFERENT = "different"
    DERIVED = "derived"
    ADDED = "added"
    REMOVED = "removed"


@dataclass(frozen=True, slots=True)
class Row:
    """One record, decoded, as it stands on each side; None where a side lacks it.

    In a `permuted` finding the indexes are the record's positions in one sequence, and rows
    that stayed in place give context. In a `renumbered` finding they are its two ids.
    """

    a: str | None
    b: str | None
    a_index: int | None = None
    b_index: int | None = None
    context: bool = False

    def __reduce__(self) -> tuple[object, ...]:
        """Rows pass between processes in their thousands, and a dataclass pickles slowly."""
        return Row, (self.a, self.b, self.a_index, self.b_index, self.context)


@dataclass(frozen=True, slots=True)
class Location:
    """A source line, as the artifact's debug info names it. `file` is never a path to open."""

    file: str
    line: int
    text: str | None = None
    """The line itself, where it is known."""


@dataclass(frozen=True, slots=True)
class Finding:
    """One group of records that differ in the same way."""

    kind: Kind
    impact: Impact
    part: str
    record: str
    """The kind of record, such as `DEBUG_LOC` or `OpConstant`. Never an id or a user's name."""
    count: int
    summary: str
    """One sentence in the user's names that can be read without the other fields."""
    output: str = ""
    """Which of a build's outputs (or a folder's files) this is about; empty for a lone pair."""
    names: tuple[str, ...] = ()
    """The variables, symbols or attributes concerned."""
    functions: tuple[str, ...] = ()
    locations: tuple[Location, ...] = ()
    rows: tuple[Row, ...] = ()
    affects_later_steps: bool = False
    """The code is equal, yet a back end or linker that reads this file may give other output."""
    member: tuple[str, ...] = ()
    """The file within a file that this is about, by its names from the outermost in."""
    also_in: tuple[str, ...] = ()
    """The other members that differ in the same way, where there are too many to show each."""
    clues: tuple[Clue, ...] = ()

    @property
    def summary_in_member(self) -> str:
        """The summary, for a reader who has been told the member already."""
        return self.summary.removeprefix(_lead(self.member))

    def inside(self, name: str) -> "Finding":
        """The same finding, as the file that holds this one under that name reports it."""
        member = (name, *self.member)
        return replace(
            self,
            member=member,
            summary=_lead(member) + self.summary_in_member,
            also_in=tuple(member_name((name, other)) for other in self.also_in),
        )


def member_name(member: Iterable[str]) -> str:
    """Such as `game.zip > shaders.pak > sky.dxil`."""
    return " > ".join(member)


def _lead(member: tuple[str, ...]) -> str:
    return f"in {member_name(member)}: " if member else ""


@dataclass(frozen=True, slots=True)
class Part:
    """A piece of a container. A file that is no container has one part for each of its sections."""

    name: str
    status: PartStatus
    size_a: int | None = None
    size_b: int | None = None
    output: str = ""


@dataclass(frozen=True, slots=True)
class Comparison:
    """How artifact B differs from artifact A. Findings come worst first."""

    identical: bool
    impact: Impact
    parts: tuple[Part, ...] = ()
    findings: tuple[Finding, ...] = ()

    @property
    def affects_later_steps(self) -> bool:
        """Whether any finding can change what a back end or a linker makes of the artifact."""
        return any(finding.affects_later_steps for finding in self.findings)


NameAt = Callable[[int], str]
"""Gives the name of what lies at an offset, such as a symbol's, or an empty one."""


class Embedded(NamedTuple):
    """How the shaders in two ranges differ, and the ranges with those shaders zeroed."""

    findings: list[Finding]
    a: bytes
    b: bytes


Pending = Callable[[], list[Finding]]
"""Gives findings, and waits for them if need be."""

Start = Callable[[Pending], Pending]
"""Starts some work, which can be pickled, perhaps in another process."""


def ready(findings: list[Finding]) -> Pending:
    return lambda: findings


class Explain(Protocol):
    """Compares what lies inside two files. A format that holds other files is given one."""

    def __call__(self, a: Bytes, b: Bytes) -> Comparison:
        """Compares two unequal files in whatever format they are. Raises BitcodeError."""

    def member(self, name: str, a: Bytes, b: Bytes) -> list[Finding]:
        """The findings about two files, as a member of that name. Unreadable ones are `unknown`."""

    def start(self, name: str, a: Bytes, b: Bytes) -> Pending:
        """Does what `member` does, but may leave it to another process."""

    def embedded(
        self, name: str, a: bytes, b: bytes, names: tuple[NameAt, NameAt] | None = None
    ) -> Embedded:
        """Compares the shaders in two ranges, and leaves the other bytes to the caller.

        A shader that `names` has no name for is called after the range.
        """


def conclude(parts: Iterable[Part], findings: Iterable[Finding]) -> Comparison:
    """The comparison that these findings amount to: identical if there are none."""
    ordered = sorted(findings, key=lambda f: (-f.impact.rank, f.kind is Kind.DERIVED))
    return Comparison(not ordered, worst(f.impact for f in ordered), tuple(parts), tuple(ordered))


def part_status(findings: Iterable[Finding]) -> PartStatus:
    """The status of a part that both sides have, given its findings."""
    kinds = {finding.kind for finding in findings}
    if not kinds:
        return PartStatus.IDENTICAL
    return PartStatus.DERIVED if kinds == {Kind.DERIVED} else PartStatus.DIFFERENT


def merge(named: Iterable[tuple[str, Comparison]]) -> Comparison:
    """One comparison for several outputs, whose parts and findings say which they are about."""
    parts: list[Part] = []
    findings: list[Finding] = []
    for output, comparison in named:
        parts += (replace(part, output=output) for part in comparison.parts)
        findings += (replace(finding, output=output) for finding in comparison.findings)
    return conclude(parts, findings)
