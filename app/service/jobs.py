"""Accepts, cancels and reruns jobs."""

import hashlib
import logging
from collections.abc import Container, Sequence
from contextlib import ExitStack
from typing import IO, NamedTuple

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from app.inputs.spec.document import JobOptions
from app.inputs.spec.expand import expand
from app.inputs.spec.parse import parse_json
from app.job import tally
from app.model.report import JobState
from app.service import fleet, trees
from app.service.batches import StoredJob, check_room
from app.service.context import RefusalError, Service
from app.service.problems import backdate
from app.service.queries import get_job, reruns_of
from app.service.store.blobs import Staged
from app.service.store.database import insert_many
from app.service.store.tables import Batch, BuildRow, JobRow, now
from workers.errors import TroubleError
from workers.model.request import Build
from workers.sources import archive
from workers.sources.listing import Listing

log = logging.getLogger(__name__)


class Archives(NamedTuple):
    """The digests of a job's stored archives, and that of the files in its sources."""

    sources: str
    shipped: str | None
    tree: str | None
    listing: str | None = None
    packs: list[str] | None = None


def accept(
    service: Service,
    project_id: int,
    spec: bytes,
    sources: IO[bytes],
    key: str | None = None,
    shipped: IO[bytes] | None = None,
    tree_id: str | None = None,
) -> str:
    """Gives the id of the new job, or of the one that the same request made before.

    Given the id of an announced tree, `sources` holds only the contents that were missing.
    """
    try:
        document = parse_json(spec)
        builds = expand(document, most=service.settings.max_builds)
    except TroubleError as error:
        raise RefusalError(422, "bad_spec", str(error)) from error
    if document.against_shipped and shipped is None:
        raise RefusalError(422, "bad_spec", "`against_shipped` needs the archive `shipped`")
    if shipped is not None and not document.against_shipped:
        raise RefusalError(422, "bad_spec", "the archive `shipped` needs `against_shipped`")
    with ExitStack() as stack:
        staged = stack.enter_context(service.blobs.stage(sources))
        release = None if shipped is None else stack.enter_context(service.blobs.stage(shipped))
        sent = _verified(staged)
        listing = trees.required(service, project_id, tree_id) if tree_id is not None else None
        index = listing.index() if listing else sent.index
        tree = index.digest
        digests = tree + (_shipped_digest(release, index.files, builds) if release else "")
        request = hashlib.sha256(digests.encode() + spec).hexdigest()
        archives = Archives(staged.digest, release.digest if release else None, tree)
        with service.changing(project_id) as session:
            if key and (earlier := repeated(session, project_id, key, request)):
                return earlier
            if listing:
                listing = trees.complete(service, session, project_id, listing, staged, sent.sizes)
                stored = trees.store(service, session, project_id, listing)
                packs = sorted({*listing.packs.values()})
                archives = archives._replace(sources=stored, listing=stored, packs=packs)
            elif document.reuse:
                whole = Listing.of(sent.index)
                archives = archives._replace(
                    listing=trees.store(service, session, project_id, whole)
                )
            job = _create(service, session, project_id, document.options(), builds, archives)
            job.idempotency_key, job.request_digest = key, request
            for each in filter(None, [None if listing else staged, release]):
                service.blobs.keep(session, project_id, each)
    log.info("accepted a job of %d builds", len(builds), extra={"job": job.id})
    return job.id


def rerun(service: Service, project_id: int, job_id: str, seen: int | None = None) -> str:
    """Makes a new job of the same builds and sources, which reuses no runs.

    A caller who has `seen` fewer reruns than there are gets the latest, as after a double click.
    """
    with service.changing(project_id) as session:
        old = get_job(session, project_id, job_id)
        if seen is not None and len(made := reruns_of(session, old)) > seen:
            return made[-1]
        renew_sources(service, session, old)
        definitions = select(BuildRow.definition).where(BuildRow.job_id == old.id)
        builds = session.scalars(definitions.order_by(BuildRow.number)).all()
        options = old.options.model_copy(update={"reuse": False})
        if options.baseline:
            before = filter(None, (state.baseline for state in StoredJob(session, old).builds()))
            baseline = options.baseline.model_copy(update={"builds": list(before)})
            options = options.model_copy(update={"baseline": baseline})
        archives = Archives(
            old.sources, old.shipped, old.summary.sources_digest, old.listing, old.packs
        )
        job = _create(service, session, project_id, options, builds, archives)
        job.rerun_of = old.id
        job.summary = job.summary.model_copy(update={"rerun_of": old.id})
    log.info("accepted a rerun of %s", job_id, extra={"job": job.id})
    return job.id


def renew_sources(service: Service, session: Session, job: JobRow) -> None:
    """Keeps a job's files for more work on them, or refuses if the service does not have them."""
    if job.summary.published:
        raise RefusalError(409, "published", "its client ran this job, and sent no sources")
    if not all(service.blobs.has(job.project_id, digest) for digest in job.stored_files):
        raise RefusalError(410, "expired", "this job's sources have expired: submit it again")
    for digest in job.stored_files:
        service.blobs.renew(session, job.project_id, digest)


def cancel(service: Service, project_id: int, job_id: str) -> None:
    """Drops the work that is left. The results so far stay."""
    with service.changing(project_id) as session:
        job = get_job(session, project_id, job_id)
        if job.state is JobState.DONE:
            raise RefusalError(409, "finished", "this job has already finished")
        session.execute(delete(Batch).where(Batch.job_id == job.id))
        job.state, job.finished_at = JobState.CANCELLED, job.finished_at or now()
        job.summary = job.summary.model_copy(
            update={"state": job.state, "finished_at": job.finished_at, "confirming": 0}
        )
        backdate(session, job)
    log.info("cancelled a job", extra={"job": job_id})


def _verified(staged: Staged) -> archive.ArchiveContents:
    try:
        return archive.read(staged.path, None)
    except archive.ArchiveError as error:
        raise trees.refusal(error) from error


def _shipped_digest(release: Staged, sources: Container[str], builds: Sequence[Build]) -> str:
    shipped = _verified(release).index
    # A file that ships may also be an input of a later command in a recorded build.
    needed = {path for build in builds if build.recorded for path in build.recorded.reads}
    if seen := next((path for path in shipped.files.keys() - needed if path in sources), None):
        message = f"{seen} is among both the sources and the shipped files, which no build may see"
        raise RefusalError(422, "bad_archive", message)
    return shipped.digest


def repeated(session: Session, project_id: int, key: str, request: str) -> str | None:
    """Gives the id of the job that an earlier request with this key made, if any."""
    job = session.scalar(
        select(JobRow).where(JobRow.project_id == project_id, JobRow.idempotency_key == key)
    )
    if job and job.request_digest != request:
        message = "this Idempotency-Key was used for another spec or other sources"
        raise RefusalError(409, "key_reused", message)
    return job.id if job else None


def _create(
    service: Service,
    session: Session,
    project_id: int,
    options: JobOptions,
    builds: Sequence[Build],
    archives: Archives,
) -> JobRow:
    fleet.check_toolchains(session, {name for build in builds for name in build.toolchains})
    check_room(session, service.settings, project_id, len(builds))
    job = add_job(session, project_id, options, builds, archives)
    StoredJob(session, job).advance(service)
    return job


def add_job(
    session: Session,
    project_id: int,
    options: JobOptions,
    builds: Sequence[Build],
    archives: Archives,
) -> JobRow:
    """Stores a job and its builds, and plans no work."""
    created, before = now(), {}
    if options.baseline:
        # Every batch reads the job's options, so the baseline's builds go to the builds' own rows.
        before = {build.name: build.model_dump_json() for build in options.baseline.builds}
        baseline = options.baseline.model_copy(update={"builds": []})
        options = options.model_copy(update={"baseline": baseline})
    summary = tally.start(options, len(builds), created)
    summary.sources_digest = archives.tree
    job = JobRow(
        project_id=project_id,
        state=JobState.QUEUED,
        branch=options.branch,
        commit=options.commit,
        options=options,
        summary=summary,
        sources=archives.sources,
        shipped=archives.shipped,
        listing=archives.listing,
        packs=archives.packs,
        created_at=created,
    )
    session.add(job)
    session.flush()
    rows = (
        {
            "job_id": job.id,
            "number": number,
            "name": build.name,
            "folded": build.name.casefold(),
            "needs": " ".join(build.toolchains),
            "definition": build.model_dump_json(),
            "baseline": before.get(build.name),
        }
        for number, build in enumerate(builds, 1)
    )
    insert_many(session, BuildRow.__tablename__, rows)
    return job
