"""What the planner may ask about earlier jobs, whether a folder or the service remembers them."""

import hashlib
import json
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from itertools import islice
from typing import NamedTuple, Protocol, TypeVar

from workers.model.evidence import Evidence
from workers.model.request import AuditOptions, Build
from workers.sources.index import SourceIndex

AT_ONCE = 500
"""How many builds are looked up together."""

_NO_PART_OF_IDENTITY = {"runs", "timeout", "lint", "keep_outputs"}

T = TypeVar("T")


class Candidate(NamedTuple):
    """Evidence that holds for a job's sources. Whether it does for the machine is still open."""

    match: str
    id: str
    setup: str


class EvidenceRecord(NamedTuple):
    """One identity's evidence, with the digests by which a store finds it."""

    key: str
    """From `BuildKeys`."""
    evidence: Evidence

    @property
    def id(self) -> str:
        return short_digest(self.key, self.evidence.inputs or "")

    @property
    def match(self) -> str:
        assert self.evidence.reads
        return short_digest(self.key, self.evidence.reads.found)

    @property
    def read_list(self) -> str:
        """Gives its reads of the sources as JSON. Most versions of a build share one such list."""
        assert self.evidence.reads
        return json.dumps(self.evidence.reads.sources, separators=(",", ":"))


class EvidenceStore(Protocol):
    """One project's evidence. Finding a build's costs the same however many versions it has had."""

    def read_lists(self, keys: Collection[str]) -> Iterable[tuple[str, str]]:
        """Gives each distinct `read_list` of these builds, after its key."""

    def candidates(self, matches: Collection[str]) -> Iterable[Candidate]:
        """Lists the records that have one of these matches, the last used first."""

    def load(self, ids: Collection[str]) -> dict[str, Evidence]:
        """Gives those of the records that exist, and keeps them and their files from expiring."""

    def put(self, records: Sequence[EvidenceRecord]) -> None:
        """Adds records, or replaces those that have their ids."""

    def exclusive(self) -> AbstractContextManager[object]:
        """Keeps other jobs from writing between a `load` and a `put`."""


@dataclass(frozen=True, slots=True)
class Memory:
    """A job's access to evidence."""

    store: EvidenceStore
    job_id: str
    definitions: Callable[[Sequence[int]], Sequence[Build]]
    """Gives the builds that have these numbers."""
    sources: Callable[[], SourceIndex | None]


class BuildKeys:
    """Digests what a job asks of a build, which unlike its identity is known before any run.

    Another release may explain a difference otherwise, so each has keys of its own.
    """

    def __init__(self, options: AuditOptions) -> None:
        names = AuditOptions.model_fields.keys() - _NO_PART_OF_IDENTITY
        asked = options.model_dump(mode="json", include=names) | {"vary": sorted({*options.vary})}
        self._shared = json.dumps([_release(), asked], sort_keys=True)

    def of(self, build: Build) -> str:
        against = build.against and (build.against.toolchain, build.against.flags)
        own = build.steps, build.directory, sorted(build.env.items()), against
        return short_digest(self._shared, json.dumps(own))


def short_digest(first: str, second: str) -> str:
    return hashlib.sha256(f"{first}\0{second}".encode()).hexdigest()[:40]


def in_chunks(items: Iterable[T], size: int = AT_ONCE) -> Iterator[list[T]]:
    rest = iter(items)
    while chunk := list(islice(rest, size)):
        yield chunk


@cache
def _release() -> str:
    return metadata.version("shaderaudit")
