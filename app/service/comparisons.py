"""Accepts two artifacts that were built elsewhere for a worker to compare, and finds them again."""

from collections.abc import Sequence
from typing import IO

from sqlalchemy import or_, select, tuple_
from sqlalchemy.orm import Session, defer

from app.service.batches import check_room
from app.service.context import NotFoundError, Service
from app.service.store.tables import Batch, BatchKind, ComparisonRow
from bitcode.comparison import Impact

NamedFile = tuple[str, IO[bytes]]
"""A name, which is shown and never used as a path, and the contents."""


def accept(service: Service, project_id: int, a: NamedFile, b: NamedFile) -> str:
    with (
        service.blobs.stage(a[1]) as first,
        service.blobs.stage(b[1]) as second,
        service.changing(project_id) as session,
    ):
        check_room(session, service.settings, project_id, 1)
        row = ComparisonRow(
            project_id=project_id,
            name_a=_label(a[0]) or "a",
            name_b=_label(b[0]) or "b",
            digest_a=first.digest,
            digest_b=second.digest,
        )
        session.add(row)
        session.flush()
        session.add(
            Batch(
                project_id=project_id,
                kind=BatchKind.COMPARE,
                comparison_id=row.id,
                needs="",
                builds=[],
                size=1,
            )
        )
        service.blobs.keep(session, project_id, first)
        service.blobs.keep(session, project_id, second)
    return row.id


def _label(name: str) -> str:
    return name.replace("\0", "")[:255]


def get_comparison(session: Session, project_id: int, comparison_id: str) -> ComparisonRow:
    row = session.get(ComparisonRow, comparison_id) if comparison_id.isalnum() else None
    if row is None or row.project_id != project_id:
        raise NotFoundError("comparison")
    return row


def list_comparisons(
    session: Session,
    project_id: int,
    search: str | None,
    impact: Impact | None,
    *,
    after: str | None,
    limit: int,
) -> Sequence[ComparisonRow]:
    """Lists them newest first, without their results, which can be large."""
    row = ComparisonRow
    query = select(row).filter_by(project_id=project_id).options(defer(row.result))
    if search:
        names = (name.icontains(search, autoescape=True) for name in (row.name_a, row.name_b))
        query = query.where(or_(*names))
    if impact:
        query = query.filter_by(impact=impact)
    if after:
        last = get_comparison(session, project_id, after)
        query = query.where(tuple_(row.created_at, row.id) < (last.created_at, last.id))
    return session.scalars(query.order_by(row.created_at.desc(), row.id.desc()).limit(limit)).all()
