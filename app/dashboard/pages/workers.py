"""The workers and their toolchains. All projects share them, so their work is not shown."""

from fastapi import APIRouter, Request, Response

from app.api.dependencies import ServiceDep
from app.dashboard.guard import SignedInRoute
from app.dashboard.responses import page
from app.service import fleet, queries

router = APIRouter(route_class=SignedInRoute)


@router.get("/workers")
def workers_page(request: Request, service: ServiceDep) -> Response:
    with service.database.reading() as session:
        workers = sorted(queries.list_workers(session), key=lambda each: (each.host, each.id))
    running = [worker for worker in workers if fleet.is_live(service, worker)]
    digests: dict[str, set[str]] = {}
    for toolchain in (each for worker in running for each in worker.toolchains):
        digests.setdefault(toolchain.name, set()).add(toolchain.digest)
    return page(
        request,
        "workers.html",
        running=running,
        gone=[worker for worker in workers if worker not in running],
        uneven=sorted(name for name, seen in digests.items() if len(seen) > 1),
        public_url=service.settings.public_url,
    )
