"""The public routes of the API, with the bodies that they take and give."""

from datetime import datetime
from typing import Annotated, Any

from fastapi import APIRouter, Header, Query, Request, Response
from fastapi.responses import FileResponse
from pydantic import BaseModel, ConfigDict, Field
from starlette.concurrency import run_in_threadpool

from app.attestation.statement import MEDIA_TYPE
from app.history.changes import JobChanges
from app.inputs.spec.document import Label
from app.model.baseline import Baseline
from app.model.outputs import DIGEST, bundle_name
from app.model.report import BuildReport, JobState, ReportDocument, Summary
from app.reports.forms import FORMS, Format
from app.reports.note_text import worded_build
from app.service import changes, comparisons, fleet, jobs, publishing, queries, signing, trees
from app.service.api import transfers
from app.service.api.access import AnyToken, ReadsProject, ServiceDep, Text, WritesProject
from app.service.api.errors import documented
from app.service.context import NotFoundError, RefusalError
from app.service.store.tables import TokenKind
from bitcode.comparison import Comparison, Impact
from workers.model.results import Verdict
from workers.sources.archive import MAX_FILES
from workers.sources.listing import Listing
from workers.sources.withheld import MARK_PATTERN, MAX_MARKS

Limit = Annotated[int, Query(ge=1, le=1000)]

_NEXT = "Pass it as `after` for the next page. Null on the last."


class Accepted(BaseModel):
    id: str
    url: str = Field(description="Its page on the dashboard.")


_jobs = APIRouter(prefix="/jobs", tags=["jobs"])

_SPEC = {
    "type": "string",
    "contentMediaType": "application/json",
    "contentSchema": {"$ref": "#/components/schemas/JobSpec"},
    "description": "The job spec, as a field or a file.",
}


class JobPage(BaseModel):
    jobs: list[Summary]
    next: str | None = Field(description=_NEXT)


@_jobs.post(
    "",
    status_code=202,
    responses=documented(400, 404, 409, 413, 429, 507),
    openapi_extra=transfers.multipart_body(
        spec=_SPEC,
        sources=transfers.FILE,
        optional={"shipped": transfers.FILE, "tree": {"type": "string"}},
    ),
)
async def submit_job(
    request: Request,
    service: ServiceDep,
    project: WritesProject,
    idempotency_key: Annotated[str | None, Header(max_length=255)] = None,
) -> Accepted:
    """`sources` is a tar, tar.gz or zip. A request repeated with its key gets the same job.

    With `against_shipped`, the archive `shipped` holds each shipped file at its output's path.
    With `tree`, an id from `POST /trees`, `sources` holds only the files that were missing.
    """
    async with transfers.form_of(request) as form:
        spec, sources = await transfers.spec_part(form), transfers.file_part(form, "sources")
        shipped = transfers.file_part(form, "shipped").file if "shipped" in form else None
        tree = str(form["tree"]) if "tree" in form else None
        job_id = await run_in_threadpool(
            jobs.accept, service, project, spec, sources.file, idempotency_key, shipped, tree
        )
    return Accepted(id=job_id, url=queries.job_url(service, job_id))


@_jobs.post(
    "/published",
    status_code=201,
    responses=documented(400, 409, 413, 507),
    openapi_extra=transfers.multipart_body(
        spec={"type": "string", "description": "The job spec without `builds`."},
        report=transfers.FILE,
        files=transfers.FILE,
    ),
)
async def publish_job(
    request: Request,
    service: ServiceDep,
    project: WritesProject,
    idempotency_key: Annotated[str | None, Header(max_length=255)] = None,
) -> Accepted:
    """Stores a job that its client ran. It is marked `published`, never signed and no evidence.

    `report` is as `check --format json` writes it. `files` is an archive of the outputs that
    differ and the bundles, each named by its SHA-256.
    """
    async with transfers.form_of(request) as form:
        spec = await transfers.spec_part(form)
        report, files = (transfers.file_part(form, name).file for name in ("report", "files"))
        job_id = await run_in_threadpool(
            publishing.accept, service, project, spec, report, files, idempotency_key
        )
    return Accepted(id=job_id, url=queries.job_url(service, job_id))


@_jobs.get("", responses=documented(404))
def list_jobs(
    service: ServiceDep,
    project: ReadsProject,
    state: JobState | None = None,
    passed: bool | None = None,
    branch: Text = None,
    commit: Text = None,
    after: Text = None,
    limit: Limit = 50,
) -> JobPage:
    """Newest first."""
    wanted = queries.JobFilter(state, passed, branch, commit)
    with service.database.reading() as session:
        found = queries.list_jobs(session, project, wanted, after=after, limit=limit + 1)
        page = [queries.summary_of(service, session, job) for job in found[:limit]]
    return JobPage(jobs=page, next=page[-1].id if len(found) > limit else None)


@_jobs.get("/{job_id}", responses=documented(404))
def get_job(service: ServiceDep, project: ReadsProject, job_id: str) -> Summary:
    with service.database.reading() as session:
        return queries.summary_of(service, session, queries.get_job(session, project, job_id))


@_jobs.get(
    "/{job_id}/report",
    response_model=ReportDocument,
    responses={
        200: {"content": {form.media_type.partition(";")[0]: {} for form in FORMS.values()}},
        **documented(404),
    },
)
def get_report(
    service: ServiceDep, project: ReadsProject, job_id: str, format: Format = Format.JSON
) -> Response:
    """The report so far, streamed."""
    return transfers.report_response(queries.report_of(service, project, job_id), format)


@_jobs.get("/{job_id}/changes", responses=documented(404))
def get_changes(
    service: ServiceDep, project: ReadsProject, job_id: str, since: Text = None
) -> JobChanges:
    """What is new, fixed or has other outputs `since` a job, a branch or a commit.

    By default that is the job's baseline, or else each build's previous result.
    """
    return changes.job_changes(service, project, job_id, since)


@_jobs.post("/{job_id}/cancel", responses=documented(404, 409))
def cancel_job(service: ServiceDep, project: WritesProject, job_id: str) -> Summary:
    jobs.cancel(service, project, job_id)
    return get_job(service, project, job_id)


@_jobs.post("/{job_id}/rerun", status_code=202, responses=documented(404, 409, 410, 429, 507))
def rerun_job(service: ServiceDep, project: WritesProject, job_id: str) -> Accepted:
    """Makes a new job of the same builds and sources."""
    new_id = jobs.rerun(service, project, job_id)
    return Accepted(id=new_id, url=queries.job_url(service, new_id))


_trees = APIRouter(prefix="/trees", tags=["trees"], route_class=transfers.MeasuredRoute)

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


@_trees.get("/latest")
def latest_tree(service: ServiceDep, project: WritesProject) -> LatestTree:
    """The tree of the project's last job, to use as a `base`."""
    digest, listing = trees.latest(service, project)
    files = listing.files.items() if listing else ()
    # JSON cannot carry a name that is not UTF-8, as an archive can.
    whole = all(path.encode(errors="replace").decode() == path for path, _ in files)
    return LatestTree(id=digest, files=dict(files)) if whole else LatestTree(id=None, files={})


@_trees.post("", responses=documented(400, 404, 413, 507))
def announce_tree(service: ServiceDep, project: WritesProject, tree: TreeChanges) -> AnnouncedTree:
    before = trees.required(service, project, tree.base).files if tree.base else {}
    removed = set(tree.removed)
    files = {path: digest for path, digest in before.items() if path not in removed} | tree.files
    listing = Listing(files, tree.folders, {}, tree.links, tree.executables, tree.withheld)
    digest, missing = trees.announce(service, project, listing)
    return AnnouncedTree(id=digest, missing=missing)


_baselines = APIRouter(tags=["jobs"], route_class=transfers.MeasuredRoute)


class BaselineWanted(BaseModel):
    branch: Label
    names: list[Label] = Field(
        [],
        max_length=1_000_000,
        fail_fast=True,
        description="Builds whose latest result is wanted even if it is of an older commit.",
    )


@_baselines.post("/baseline", responses=documented(400, 413))
def get_baseline(service: ServiceDep, project: ReadsProject, wanted: BaselineWanted) -> Baseline:
    """The latest result of each build of a branch, for a spec's `baseline`. It changes nothing."""
    return changes.baseline_of(service, project, wanted.branch, wanted.names)


_builds = APIRouter(tags=["builds"], responses=documented(404))

_BYTES: dict[int | str, dict[str, Any]] = {
    200: {"content": {"application/octet-stream": {"schema": transfers.FILE}}}
}


class BuildEntry(BaseModel):
    """A build in a list. All but `number` and `name` are null until it has a result."""

    model_config = ConfigDict(from_attributes=True)

    number: int
    name: str
    verdict: Verdict | None
    impact: Impact | None
    problem: str | None
    passed: bool | None
    waived: bool | None
    run_count: int | None


class BuildPage(BaseModel):
    builds: list[BuildEntry]
    next: int | None = Field(description=_NEXT)


@_builds.get("/jobs/{job_id}/builds")
def list_builds(
    service: ServiceDep,
    project: ReadsProject,
    job_id: str,
    verdict: Verdict | None = None,
    impact: Impact | None = None,
    problem: Text = None,
    passed: bool | None = None,
    search: Text = None,
    after: Annotated[int, Query(ge=0, le=1_000_000_000)] = 0,
    limit: Limit = 100,
) -> BuildPage:
    """In the spec's order. `search` is part of a name."""
    wanted = queries.BuildFilter(verdict, impact, problem, passed, search)
    with service.database.reading() as session:
        job = queries.get_job(session, project, job_id)
        found = queries.list_builds(session, job, wanted, after=after, limit=limit + 1)
        page = [BuildEntry.model_validate(row) for row in found[:limit]]
    return BuildPage(builds=page, next=page[-1].number if len(found) > limit else None)


@_builds.get("/jobs/{job_id}/builds/{number}", responses=documented(409))
def get_build(service: ServiceDep, project: ReadsProject, job_id: str, number: int) -> BuildReport:
    """Its runs, logs, findings and diagnosis."""
    with service.database.reading() as session:
        row = queries.get_build(session, queries.get_job(session, project, job_id), number)
    if row.report is None:
        raise RefusalError(409, "no_result", "this build has no result yet")
    return worded_build(row.report)


@_builds.get(
    "/jobs/{job_id}/builds/{number}/bundle",
    response_class=FileResponse,
    responses=_BYTES | documented(409),
)
def get_bundle(service: ServiceDep, project: ReadsProject, job_id: str, number: int) -> Response:
    """A zip for `shaderaudit replay` and for the compiler's tracker."""
    diagnosis = get_build(service, project, job_id, number).diagnosis
    if diagnosis is None or diagnosis.bundle is None:
        raise NotFoundError("bundle: only a few builds of each problem are diagnosed")
    return transfers.file_response(service, project, diagnosis.bundle, bundle_name(job_id, number))


@_builds.get("/artifacts/{digest}", response_class=FileResponse, responses=_BYTES)
def get_artifact(service: ServiceDep, project: ReadsProject, digest: str) -> Response:
    """An output of one of the two runs that a build's `comparison` names."""
    return transfers.file_response(service, project, digest)


_attestations = APIRouter(tags=["attestations"])


class KeyEntry(BaseModel):
    id: str = Field(description="Its OpenSSH fingerprint, which envelopes give as `keyid`.")
    pem: str
    created_at: datetime


class KeyList(BaseModel):
    keys: list[KeyEntry]


@_attestations.get(
    "/jobs/{job_id}/attestation",
    response_class=Response,
    responses={200: {"content": {MEDIA_TYPE: {}}}, **documented(404, 409)},
)
def get_attestation(service: ServiceDep, project: ReadsProject, job_id: str) -> Response:
    """A line for each build that was proved reproducible: an in-toto statement, in DSSE."""
    return transfers.attestation_response(service, project, job_id)


@_attestations.get("/keys")
def list_keys(service: ServiceDep, project: ReadsProject) -> KeyList:
    """The key that signs for this project now, then those that once did and are not revoked."""
    keys = signing.trusted_keys(service, project)
    return KeyList(
        keys=[KeyEntry(id=k.key_id, pem=k.public_pem, created_at=k.created_at) for k in keys]
    )


@_attestations.get(
    "/keys.pem",
    response_class=Response,
    responses={200: {"content": {"application/x-pem-file": {}}}},
)
def get_keys_file(service: ServiceDep, project: ReadsProject) -> Response:
    """The same keys as one file, for `shaderaudit verify --key`."""
    return transfers.keys_response(service, project)


_comparisons = APIRouter(prefix="/comparisons", tags=["comparisons"])


class ComparedFile(BaseModel):
    name: str
    digest: str


class ComparisonStatus(BaseModel):
    id: str
    state: JobState
    waiting_for: str | None
    a: ComparedFile
    b: ComparedFile
    comparison: Comparison | None


@_comparisons.post(
    "",
    status_code=202,
    responses=documented(400, 413, 429, 507),
    openapi_extra=transfers.multipart_body(a=transfers.FILE, b=transfers.FILE),
)
async def submit_comparison(
    request: Request, service: ServiceDep, project: WritesProject
) -> Accepted:
    async with transfers.form_of(request) as form:
        a, b = (transfers.file_part(form, side) for side in "ab")
        files = (a.filename or "", a.file), (b.filename or "", b.file)
        new_id = await run_in_threadpool(comparisons.accept, service, project, *files)
    return Accepted(id=new_id, url=f"{service.settings.public_url}/comparisons/{new_id}")


@_comparisons.get("/{comparison_id}", responses=documented(404))
def get_comparison(
    service: ServiceDep, project: ReadsProject, comparison_id: str
) -> ComparisonStatus:
    with service.database.reading() as session:
        row = comparisons.get_comparison(session, project, comparison_id)
        waiting_for = None if row.result else fleet.why_waiting(service, session, [""])
    return ComparisonStatus(
        id=row.id,
        state=JobState.DONE if row.result else JobState.QUEUED,
        waiting_for=waiting_for,
        a=ComparedFile(name=row.name_a, digest=row.digest_a),
        b=ComparedFile(name=row.name_b, digest=row.digest_b),
        comparison=row.result,
    )


_access = APIRouter(tags=["operation"])


class Access(BaseModel):
    project: str
    can_write: bool = Field(description="False for a read-only token.")


@_access.get("/token")
async def get_access(token: AnyToken, project: ReadsProject) -> Access:
    """The project that this request is about, and whether its token may change it."""
    name = next(name for name, each in token.projects.items() if each == project)
    return Access(project=name, can_write=token.kind is TokenKind.WRITE)


ROUTERS = (_access, _jobs, _trees, _baselines, _builds, _attestations, _comparisons)
