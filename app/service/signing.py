"""Signs finished jobs with the service's own key, and changes that key.

Keys live in the database, so that every API server signs alike and one backup holds them.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from sqlalchemy import select, update
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session

from app.attestation.signatures import PrivateKey
from app.attestation.statement import attest
from app.model.report import JobState
from app.service.context import RefusalError, Service
from app.service.queries import report_of
from app.service.store.tables import SigningKey, now
from workers.errors import TroubleError


def attestation_of(service: Service, project_id: int, job_id: str) -> Iterator[str]:
    """Gives the lines of a job's attestation, signed with today's key."""
    report = report_of(service, project_id, job_id)
    if report.summary.state is not JobState.DONE:
        message = f"only a finished job is attested, and this one is {report.summary.state}"
        raise RefusalError(409, "no_result", message)
    if report.summary.published:
        message = "its client ran this job, and the service signs only what its own workers saw"
        raise RefusalError(409, "published", message)
    pem = all_keys(service)[0].private_pem or ""
    return attest(report, PrivateKey.from_pem(pem.encode()))


def all_keys(service: Service) -> Sequence[SigningKey]:
    """Lists the keys, the one that signs first. A service that has none makes one."""
    with service.database.reading() as session:
        if keys := _keys(session):
            return keys
    # Of two servers that both make key 1, one fails, and uses the other's.
    with suppress(IntegrityError), service.database.writing() as session:
        _add(session, 1, PrivateKey.generate())
    with service.database.reading() as session:
        return _keys(session)


def trusted_keys(service: Service) -> list[SigningKey]:
    return [key for key in all_keys(service) if not key.revoked_at]


def rotate(service: Service, key: PrivateKey) -> None:
    """Signs with `key` from now on. Earlier keys are still offered, but can sign nothing more."""
    try:
        with service.database.writing() as session:
            number = max((old.number for old in _keys(session)), default=0) + 1
            session.execute(update(SigningKey).values(private_pem=None))
            _add(session, number, key)
    except IntegrityError:
        raise TroubleError("the service has had this key before: give it a new one") from None


def revoke(service: Service, number: int) -> None:
    """Stops offering an earlier key, such as one that has leaked."""
    with service.database.writing() as session:
        key = session.get(SigningKey, number)
        if key is None:
            raise TroubleError(f"there is no key {number}: see `shaderaudit key list`")
        if key.private_pem:
            raise TroubleError(f"key {number} still signs: run `shaderaudit key rotate` first")
        key.revoked_at = key.revoked_at or now()


def _keys(session: Session) -> Sequence[SigningKey]:
    return session.scalars(select(SigningKey).order_by(SigningKey.number.desc())).all()


def _add(session: Session, number: int, key: PrivateKey) -> None:
    public = key.public
    session.add(
        SigningKey(number=number, key_id=public.id, public_pem=public.pem(), private_pem=key.pem())
    )
