"""Accepts two artifacts that were built elsewhere, for a worker to compare."""

from typing import IO

from app.service.batching import check_room
from app.service.context import Service
from app.service.store.tables import Batch, BatchKind, ComparisonRow

NamedFile = tuple[str, IO[bytes]]
"""The name is only ever shown."""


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
