"""Signs each project's finished jobs with a key of its own, and changes those keys.

Keys live in the database, so that every API server signs alike and one backup holds them.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from sqlalchemy import or_, select, update
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session

from app.attestation.signatures import PrivateKey, limited_to
from app.attestation.statement import attest
from app.model.report import JobState
from app.service.context import RefusalError, Service
from app.service.queries import report_of
from app.service.store.tables import Project, SigningKey, now
from workers.errors import TroubleError


def attestation_of(service: Service, project_id: int, job_id: str) -> Iterator[str]:
    """Gives the lines of a job's attestation, signed with its project's present key."""
    report = report_of(service, project_id, job_id)
    if report.summary.state is not JobState.DONE:
        message = f"only a finished job is attested, and this one is {report.summary.state}"
        raise RefusalError(409, "no_result", message)
    if report.summary.published:
        message = "its client ran this job, and the service signs only what its own workers saw"
        raise RefusalError(409, "published", message)
    pem = all_keys(service, project_id)[0].private_pem or ""
    return attest(report, PrivateKey.from_pem(pem.encode()))


def all_keys(service: Service, project_id: int) -> Sequence[SigningKey]:
    """Lists a project's keys, with the one that signs first. That one is made on first use."""
    while True:
        with service.database.reading() as session:
            keys = _keys(session, project_id)
        if _can_sign(keys):
            return keys
        # Another server may be giving the same number to another project's key.
        with suppress(IntegrityError), service.changing(project_id) as session:
            if not _can_sign(_keys(session, project_id)):
                _add(session, project_id, PrivateKey.generate())


def trusted_keys(service: Service, project_id: int) -> list[SigningKey]:
    return [key for key in all_keys(service, project_id) if not key.revoked_at]


def key_file(service: Service, project_ids: Sequence[int]) -> str:
    """Gives the projects' trusted keys in PEM form. cosign reads only the first, which signs.

    A key is labelled with its project wherever it could otherwise vouch for another one.
    """
    with service.database.reading() as session:
        names = {each: session.get_one(Project, each).name for each in project_ids}
    return "".join(
        key.public_pem if key.project and len(names) == 1 else limited_to(name, key.public_pem)
        for project_id, name in names.items()
        for key in trusted_keys(service, project_id)
    )


def rotate(service: Service, project_id: int, key: PrivateKey) -> None:
    """Signs with `key` from now on. Earlier keys are still offered, but can sign nothing more."""
    with service.changing(project_id) as session:
        if session.scalar(select(SigningKey).filter_by(key_id=key.public.id)):
            raise TroubleError("the service has had this key before: give it a new one")
        session.execute(
            update(SigningKey).filter_by(project_id=project_id).values(private_pem=None)
        )
        _add(session, project_id, key)
    service.database.erase_old_pages()


def revoke(service: Service, number: int) -> SigningKey:
    """Stops offering an earlier key, such as one that has leaked."""
    with service.database.writing() as session:
        key = session.get(SigningKey, number)
        if key is None:
            raise TroubleError(f"there is no key {number}: see `shaderaudit key list`")
        if key.private_pem:
            raise TroubleError(f"key {number} still signs: run `shaderaudit key rotate` first")
        key.revoked_at = key.revoked_at or now()
    return key


def _can_sign(keys: Sequence[SigningKey]) -> bool:
    return bool(keys and keys[0].private_pem)


def _keys(session: Session, project_id: int) -> Sequence[SigningKey]:
    its_own_or_shared = or_(SigningKey.project_id == project_id, SigningKey.project_id.is_(None))
    newest_first = SigningKey.number.desc()
    return session.scalars(select(SigningKey).where(its_own_or_shared).order_by(newest_first)).all()


def _add(session: Session, project_id: int, key: PrivateKey) -> None:
    halves = {"key_id": key.public.id, "public_pem": key.public.pem(), "private_pem": key.pem()}
    session.add(SigningKey(number=SigningKey.next_number(session), project_id=project_id, **halves))
