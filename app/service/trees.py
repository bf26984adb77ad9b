"""Lets a client name its sources by digest, and upload only the contents that its project lacks.

Each upload is stored whole, as a pack. Rows of `source_files` are the project's own, and are made
only from contents that we hashed, so that knowing a digest gives no access to anything.
"""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

from sqlalchemy import delete, insert, select
from sqlalchemy.orm import Session

from app.history.evidence_store import in_chunks
from app.service.context import NotFoundError, RefusalError, Service
from app.service.store.blobs import Staged
from app.service.store.tables import BlobRow, JobRow, SourceFileRow
from workers.sources import archive
from workers.sources.listing import Listing

MAX_PACKS = 200
"""A new worker must fetch all of a job's packs, so files in any further ones are sent again."""
_MAX_WASTE = 16 << 20
_LEAST_USEFUL_SHARE = 1 / 16


def load(service: Service, project_id: int, digest: str | None) -> Listing | None:
    stored = service.blobs.get(project_id, digest) if digest else None
    if stored is None:
        return None
    try:
        return Listing.decode(
            stored.read_bytes() if isinstance(stored, Path) else b"".join(stored.chunks)
        )
    except (archive.ArchiveError, FileNotFoundError):
        return None


def required(service: Service, project_id: int, digest: str) -> Listing:
    if service.owns(project_id, digest) and (listing := load(service, project_id, digest)):
        return listing
    raise NotFoundError("tree")


def store(service: Service, session: Session, project_id: int, listing: Listing) -> str:
    with service.blobs.stage([listing.encode()]) as staged:
        service.blobs.keep(session, project_id, staged)
        return staged.digest


def latest(service: Service, project_id: int) -> tuple[str | None, Listing | None]:
    """Gives the tree of the project's last job that has one, to which a client sends changes."""
    listed = select(JobRow.listing).where(JobRow.project_id == project_id, JobRow.listing != "")
    with service.database.reading() as session:
        digest = session.scalar(listed.order_by(JobRow.created_at.desc()).limit(1))
    listing = load(service, project_id, digest)
    return (digest, listing) if listing else (None, None)


def announce(service: Service, project_id: int, listing: Listing) -> tuple[str, list[str]]:
    """Stores a tree's listing, and gives its id and the digests that are to be uploaded."""
    try:
        archive.check_names(listing.index())
    except archive.ArchiveError as error:
        raise refusal(error) from error
    digests = set(listing.files.values())
    with service.database.reading() as session:
        held = _held(session, project_id, digests)
        useful = Counter[str]()
        for pack, size in held.values():
            useful[pack] += size
        worthwhile = {
            pack
            for pack, size in useful.most_common(MAX_PACKS)
            if _is_worth_fetching(session.get(BlobRow, (project_id, pack)), size)
            and service.blobs.has(project_id, pack)
        }
    with service.changing(project_id) as session:
        tree = store(service, session, project_id, listing)
    return tree, sorted(d for d in digests if d not in held or held[d][0] not in worthwhile)


def complete(
    service: Service,
    session: Session,
    project_id: int,
    listing: Listing,
    upload: Staged,
    sizes: Mapping[str, int],
) -> Listing:
    """Finds every file's pack, or refuses the job. `sizes` gives what the upload holds."""
    digests = set(listing.files.values())
    sent = {digest: (upload.digest, sizes[digest]) for digest in digests & sizes.keys()}
    held = _held(session, project_id, digests - sent.keys()) | sent
    if lacking := [path for path, digest in listing.files.items() if digest not in held]:
        message = f"{len(lacking):,} of the tree's files were not uploaded, such as {lacking[0]!r}"
        raise RefusalError(409, "missing_files", message)
    if sum(held[digest][1] for digest in listing.files.values()) > archive.MAX_BYTES:
        message = f"the tree is past the limit of {archive.MAX_BYTES >> 30} GiB"
        raise RefusalError(413, "bad_archive", message)
    if sent:
        service.blobs.keep(session, project_id, upload)
        session.flush()
    connection, owner = session.connection(), {"project_id": project_id}
    for some in in_chunks(sent):
        older = delete(SourceFileRow).filter_by(**owner).where(SourceFileRow.digest.in_(some))
        connection.execute(older)
        rows = [{"digest": digest, "size": sizes[digest]} for digest in some]
        connection.execute(insert(SourceFileRow).values(**owner, pack=upload.digest), rows)
    for pack in {pack for pack, _ in held.values()}:
        service.blobs.renew(session, project_id, pack)
    return replace(listing, packs={digest: pack for digest, (pack, _) in held.items()})


def refusal(error: archive.ArchiveError) -> RefusalError:
    status = 413 if isinstance(error, archive.ArchiveTooLargeError) else 422
    return RefusalError(status, "bad_archive", str(error))


def _held(
    session: Session, project_id: int, digests: Collection[str]
) -> dict[str, tuple[str, int]]:
    row = SourceFileRow
    query = select(row.digest, row.pack, row.size).filter_by(project_id=project_id)
    found = (session.execute(query.where(row.digest.in_(some))) for some in in_chunks(digests))
    return {digest: (pack, size) for rows in found for digest, pack, size in rows}


def _is_worth_fetching(pack: BlobRow | None, useful: int) -> bool:
    """A job of a few files must not make each worker fetch a whole engine."""
    return pack is not None and pack.size <= max(_MAX_WASTE, useful / _LEAST_USEFUL_SHARE)
