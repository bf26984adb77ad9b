"""The bundle: a zip that shows a difference again on another machine. One that is read is hostile.

bundle.json     the Manifest
report.md       a BugReport, in Markdown
sources/        what the build reads
outputs/a, b    what the two sides wrote
"""

import json
import os
import re
import stat
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import BaseModel, Field, ValidationError

from bitcode.comparison import Comparison
from workers.audit.context import JobContext
from workers.diagnosis.repeats import Subject, Trial, sides_for
from workers.diagnosis.sources import SourcesRead
from workers.errors import TroubleError
from workers.executors.executor import Executor
from workers.model.conditions import Conditions, Factor, Variation
from workers.model.diagnosis import Diagnosis, Reduction, SinglePass
from workers.model.request import SOURCE_ROOT, AuditOptions, Build, RecordedRun, RootPath, Variables
from workers.model.results import Output, ToolchainId
from workers.sources.archive import ArchiveError, unpack
from workers.toolchains.toolchain import Toolchain

MANIFEST = "bundle.json"
REPORT = "report.md"
SOURCES = "sources"
MAX_BYTES = 512 << 20
"""The limit on the sources and outputs of a bundle that we write, before compression."""
_MAX_MANIFEST_BYTES = 16 << 20


class Member(NamedTuple):
    """A file in a zip. A name that ends in `/` is a folder, and a link's content is its target."""

    name: str
    pieces: Iterable[bytes] = ()
    is_executable: bool = False
    is_link: bool = False


class BundleError(TroubleError):
    pass


class BundleSide(BaseModel):
    """How one of the two runs was made, and what it gave."""

    seed: int | None = Field(None, ge=0, lt=2**63)
    other_allocator: bool = False
    pinned_clock: bool = False
    vary: list[Variation] = []
    same_process: bool = False
    pinned_files: bool = True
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
            pinned_files=how.pinned_files,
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
            pinned_files=self.pinned_files,
        )


class Manifest(BaseModel):
    format: Literal["shaderaudit-bundle"] = "shaderaudit-bundle"
    version: Literal[1, 2] = 2
    name: str
    steps: list[Annotated[list[str], Field(min_length=1)]] = Field(min_length=1, max_length=32)
    step: int = Field(ge=1, description="The first step whose outputs differ.")
    directory: str
    env: Variables = {}
    root_at: RootPath = SOURCE_ROOT
    written_at: RootPath | None = Field(None, description="As for a build, if it was recorded.")
    recorded: RecordedRun | None = Field(None, description="Its files in the user's own build.")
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


class BugReport(NamedTuple):
    """What `report.md` tells, in a bundle or in the folder of a reduction."""

    manifest: Manifest | None = None
    """None for a reduction that has no bundle, and then there is no diagnosis to tell of."""
    diagnosis: Diagnosis | None = None
    comparison: Comparison | None = None
    reduction: Reduction | None = None
    single_pass: SinglePass | None = None


ReportWriter = Callable[[BugReport], str]
"""Gives its Markdown. Callers pass in that of `app.reports`, which has all the wording."""


def source_members(root: Path, read: SourcesRead) -> Iterator[Member]:
    yield Member(f"{SOURCES}/")
    for name in read.names:
        path, inside = root / name, f"{SOURCES}/{name}"
        if name.endswith("/"):
            yield Member(inside)
        elif path.is_symlink():
            yield Member(inside, [os.fsencode(os.readlink(path))], is_link=True)
        else:
            is_executable = os.name != "nt" and bool(path.stat().st_mode & stat.S_IXUSR)
            yield Member(inside, [path.read_bytes()], is_executable)
    yield from (Member(f"{SOURCES}/{name}") for name in read.only_listed)


def output_members(side: str, trial: Trial) -> Iterator[Member]:
    for output in trial.attempt.run.outputs:
        # The compiler may have chosen the name.
        name = re.sub(r"[^\w.-]", "_", f"{output.label}-{output.path.rpartition('/')[2][-50:]}")
        yield Member(f"outputs/{side}/{name}", trial.attempt.files[output.label].pieces())


def write_zip(path: Path, members: Iterable[Member | tuple[str, Iterable[bytes]]]) -> None:
    """Writes a zip that is reproducible itself: the same members give the same bytes."""
    room = MAX_BYTES
    with zipfile.ZipFile(path, "w") as archive:
        for name, pieces, is_executable, is_link in (Member(*member) for member in members):
            if re.search("[\ud800-\udfff]", name):
                raise BundleError(f"A zip cannot hold the name {name!a}, which is not UTF-8.")
            entry = zipfile.ZipInfo(name, (2000, 1, 1, 0, 0, 0))
            entry.compress_type = zipfile.ZIP_DEFLATED
            mode = 0o120777 if is_link else 0o100755 if is_executable else 0o100644
            entry.external_attr = (0o40755 if entry.is_dir() else mode) << 16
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
    for side in (manifest.a, manifest.b):
        # In version 1, the variation `time` also changed the dates of files.
        if manifest.version == 1 and Variation.TIME in side.vary:
            side.vary.append(Variation.FILE_DATES)
    return manifest


def open_bundle(
    path: Path,
    scratch: Path,
    toolchains: Mapping[str, Toolchain],
    executor: Executor,
    candidate: Toolchain | None = None,
) -> tuple[Subject, Manifest]:
    """Unpacks it under `scratch`. `candidate` takes the place of the toolchain that differed."""
    manifest = read_bundle(path, folder := scratch / "bundle")
    suspect = manifest.steps[manifest.step - 1][0]
    if not candidate and suspect not in toolchains:
        versions = [t.version for t in manifest.toolchains if t.name == suspect]
        raise BundleError(
            f"the bundle needs {' '.join([suspect, *versions])[:300]}, which is none of "
            f"{', '.join(toolchains)}: name a compiler with --toolchain"
        )
    steps = tuple(map(tuple, manifest.steps))
    build = Build(
        name=manifest.name,
        steps=steps,
        directory=manifest.directory,
        env=manifest.env,
        recorded=manifest.recorded,
        written_at=manifest.written_at,
    )
    options = AuditOptions.model_construct(
        timeout=manifest.timeout, root_at=manifest.root_at, ignore_outputs=manifest.ignore_outputs
    )
    context = JobContext(folder / SOURCES, manifest.tree, toolchains, executor, scratch)
    sides = sides_for(manifest.factors, manifest.a.conditions(), manifest.b.conditions())
    subject = Subject(build, context.with_options(options), options, manifest.step, sides)
    return subject.with_toolchain(candidate) if candidate else subject, manifest
