"""Trees: name a job's sources by digest, and learn which of them are to be uploaded."""

from typing import Annotated

from fastapi import APIRouter
from pydantic import BaseModel, Field

from app.model.outputs import DIGEST
from app.service import trees
from app.service.api.access import ServiceDep, WritesProject
from app.service.api.errors import documented
from app.service.api.transfers import MeasuredRoute
from workers.sources.archive import MAX_FILES
from workers.sources.listing import Listing
from workers.sources.withheld import MARK_PATTERN, MAX_MARKS

router = APIRouter(prefix="/trees", tags=["trees"], route_class=MeasuredRoute)

_Digest = Annotated[str, Field(pattern=DIGEST)]


class LatestTree(BaseModel):
    id: str | None = Field(description="Null if the project has none.")
    files: dict[str, str] = Field(description="Each file's SHA-256, by its path.")


class TreeChanges(BaseModel):
    base: _Digest | None = Field(None, description="A tree whose files this one has too.")
    files: dict[str, _Digest] = Field(
        {}, max_length=MAX_FILES, description="The SHA-256 of each file that is new or changed."
    )
    removed: list[str] = Field([], max_length=MAX_FILES, fail_fast=True)
    folders: list[str] = Field(
        [], max_length=MAX_FILES, fail_fast=True, description="All that must exist even if empty."
    )
    links: dict[str, str] = Field(
        {}, max_length=MAX_FILES, description="Each symbolic link's target, a relative path."
    )
    executables: list[str] = Field(
        [], max_length=MAX_FILES, fail_fast=True, description="All files that may be executed."
    )
    withheld: list[Annotated[str, Field(pattern=MARK_PATTERN)]] = Field(
        [],
        max_length=2 * MAX_MARKS,
        fail_fast=True,
        description="Digests of the names that the client left out. "
        "A build that looks for one is an `error`.",
    )


class AnnouncedTree(BaseModel):
    id: str = Field(description="Pass it as `tree` with the job.")
    missing: list[str] = Field(description="The job's `sources` must hold a file of each digest.")


@router.get("/latest")
def latest_tree(service: ServiceDep, project: WritesProject) -> LatestTree:
    """The tree of the project's last job, to use as a `base`."""
    digest, listing = trees.latest(service, project)
    files = listing.files.items() if listing else ()
    # JSON cannot carry a name that is not UTF-8, as an archive can.
    whole = all(path.encode(errors="replace").decode() == path for path, _ in files)
    return LatestTree(id=digest, files=dict(files)) if whole else LatestTree(id=None, files={})


@router.post("", responses=documented(400, 404, 413, 507))
def announce_tree(service: ServiceDep, project: WritesProject, tree: TreeChanges) -> AnnouncedTree:
    before = trees.required(service, project, tree.base).files if tree.base else {}
    removed = set(tree.removed)
    files = {path: digest for path, digest in before.items() if path not in removed} | tree.files
    listing = Listing(files, tree.folders, {}, tree.links, tree.executables, tree.withheld)
    digest, missing = trees.announce(service, project, listing)
    return AnnouncedTree(id=digest, missing=missing)
