"""The workers and their toolchains. All projects share them, so their work is not shown."""

from fastapi import APIRouter, Request, Response
from sqlalchemy import select

from app.service import fleet, queries
from app.service.api.access import ServiceDep
from app.service.dashboard.responses import page
from app.service.dashboard.sessions import PROJECT, SignedInRoute, VisitorDep
from app.service.store.tables import Batch

router = APIRouter(prefix=PROJECT, route_class=SignedInRoute)


@router.get("/workers")
def workers_page(request: Request, service: ServiceDep, visitor: VisitorDep) -> Response:
    with service.database.reading() as session:
        workers = sorted(queries.list_workers(session), key=lambda each: (each.host, each.id))
        heard = fleet.heard_workers(service, session)
        queued = select(Batch.needs).filter_by(project_id=visitor.project_id).distinct()
        needs = session.scalars(queued).all()
        waiting_for = fleet.why_waiting(service, session, needs)
    running = [worker for worker in workers if fleet.is_live(service, worker)]
    digests: dict[str, set[str]] = {}
    for toolchain in (each for worker in running for each in worker.toolchains):
        digests.setdefault(toolchain.name, set()).add(toolchain.digest)
    return page(
        request,
        "workers.html",
        running=running,
        unready=[worker for worker in heard if worker not in running],
        gone=[worker for worker in workers if worker not in heard and worker not in running],
        waiting_for=waiting_for,
        missing=fleet.missing_toolchains(heard, needs) if running else [],
        uneven=sorted(name for name, seen in digests.items() if len(seen) > 1),
        public_url=service.settings.public_url,
    )
