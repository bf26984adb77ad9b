"""The bundle: a zip that shows a difference again on another machine. One that is read is hostile.

bundle.json     the Manifest
report.md       a bug report
sources/        what the build reads
outputs/a, b    what the two sides wrote
"""

import json
import re
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BaseModel, Field, ValidationError

from workers.diagnosis.experiment import Trial
from workers.errors import TroubleError
from workers.model.conditions import Conditions, Factor, Variation
from workers.model.request import SOURCE_ROOT, RootPath, Variables
from workers.model.results import Output, ToolchainId
from workers.sources.archive import ArchiveError, unpack

MANIFEST = "bundle.json"
SOURCES = "sources"
MAX_BYTES = 512 << 20
"""The limit on the sources and outputs of a bundle that we write, before compression."""
_MAX_MANIFEST_BYTES = 16 << 20

Members = Iterable[tuple[str, Iterable[bytes]]]


class BundleError(TroubleError):
    pass


class BundleSide(BaseModel):
    """How one of the two runs was made, and what it gave."""

    seed: int | None = Field(None, ge=0, lt=2**63)
    other_allocator: bool = False
    pinned_clock: bool = False
    vary: list[Variation] = []
    same_process: bool = False
    digest: str | None = Field(description="Covers all its outputs; null if it did not compile.")
    outputs: list[Output]

    @classmethod
    def of(cls, trial: Trial) -> Self:
        how = trial.conditions
        return cls(
            seed=how.seed,
            other_allocator=how.other_allocator,
            pinned_clock=how.pinned_clock,
            vary=sorted(how.variations),
            same_process=how.same_process,
            digest=trial.digest,
            outputs=trial.attempt.run.outputs,
        )

    def conditions(self) -> Conditions:
        return Conditions(
            seed=self.seed,
            other_allocator=self.other_allocator,
            pinned_clock=self.pinned_clock,
            variations=frozenset(self.vary),
            same_process=self.same_process,
        )


class Manifest(BaseModel):
    format: Literal["shaderaudit-bundle"] = "shaderaudit-bundle"
    version: Literal[1] = 1
    name: str
    steps: list[Annotated[list[str], Field(min_length=1)]] = Field(min_length=1, max_length=32)
    step: int = Field(ge=1, description="The first step whose outputs differ.")
    directory: str
    env: Variables = {}
    root_at: RootPath = SOURCE_ROOT
    ignore_outputs: tuple[str, ...] = ()
    timeout: int = Field(ge=1, le=3600)
    toolchains: list[ToolchainId]
    platform: str
    tree: str = Field(description="The digest of the sources that these were taken from.")
    heap_context: str = Field(description="Seeds give the same outputs where this is the same.")
    factors: list[Factor]
    first_pass: str | None
    pinned: bool = Field(description="Whether each side gives its output every time.")
    a: BundleSide
    b: BundleSide
    discloses: list[str] = Field(description="Every variable, source and output in the bundle.")


def source_members(root: Path, names: Iterable[str]) -> Members:
    """A name that ends in `/` is a folder."""
    yield f"{SOURCES}/", ()
    for name in names:
        yield f"{SOURCES}/{name}", () if name.endswith("/") else [(root / name).read_bytes()]


def output_members(side: str, trial: Trial) -> Iterator[tuple[str, Iterable[bytes]]]:
    for output in trial.attempt.run.outputs:
        # The compiler may have chosen the name.
        name = re.sub(r"[^\w.-]", "_", f"{output.label}-{output.path.rpartition('/')[2][-50:]}")
        yield f"outputs/{side}/{name}", trial.attempt.files[output.label].pieces()


def write_zip(path: Path, members: Members) -> None:
    """The same members give the same bytes."""
    room = MAX_BYTES
    with zipfile.ZipFile(path, "w") as archive:
        for name, pieces in members:
            if re.search("[\ud800-\udfff]", name):
                raise BundleError(f"A zip cannot hold the name {name!a}, which is not UTF-8.")
            entry = zipfile.ZipInfo(name, (2000, 1, 1, 0, 0, 0))
            entry.compress_type = zipfile.ZIP_DEFLATED
            entry.external_attr = (0o40755 if entry.is_dir() else 0o100644) << 16
            with archive.open(entry, "w") as file:
                for piece in pieces:
                    if (room := room - file.write(piece)) < 0:
                        raise BundleError(f"It would hold more than {MAX_BYTES >> 20} MiB.")


def read_bundle(path: Path, folder: Path) -> Manifest:
    """Unpacks it into `folder`, whose SOURCES are then fit for a JobContext."""
    if not zipfile.is_zipfile(path):
        cause = "is not a bundle, which is a zip file" if path.exists() else "does not exist"
        raise BundleError(f"{path} {cause}")
    try:
        unpack(path, folder)
    except ArchiveError as error:
        raise BundleError(f"{path} is not a usable bundle: {error}") from None
    file = folder / MANIFEST
    if not file.is_file() or not (folder / SOURCES).is_dir():
        raise BundleError(f"{path} is not a bundle: it lacks {MANIFEST} or {SOURCES}/")
    if file.stat().st_size > _MAX_MANIFEST_BYTES:
        raise BundleError(f"{MANIFEST} in {path} is larger than {_MAX_MANIFEST_BYTES >> 20} MiB")
    try:
        manifest = Manifest.model_validate_json(file.read_bytes())
    except ValidationError as error:
        problem = error.errors()[0]
        if problem["loc"] == ("version",):
            version = json.dumps(problem["input"])[:20]
            raise BundleError(f"{path} is of version {version}: upgrade shaderaudit") from None
        where = ".".join(map(str, problem["loc"]))
        raise BundleError(f"{MANIFEST} in {path} is damaged: {where} {problem['msg']}") from None
    if manifest.step > len(manifest.steps):
        raise BundleError(f"{MANIFEST} in {path} is damaged: it has no step {manifest.step}")
    return manifest
