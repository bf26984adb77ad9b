"""Health, readiness, metrics, and what a token allows."""

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from sqlalchemy import select

from app.service.api.access import AnyToken, ReadsProject, ServiceDep
from app.service.api.errors import documented
from app.service.api.schemas import Access, Health
from app.service.background import OUTAGES
from app.service.context import RefusalError
from app.service.store.tables import TokenKind

router = APIRouter(tags=["operation"])


@router.head("/healthz", include_in_schema=False)
@router.get("/healthz")
async def health() -> Health:
    """The process answers."""
    return Health()


@router.head("/readyz", include_in_schema=False)
@router.get("/readyz", responses=documented(503))
def readiness(request: Request, service: ServiceDep) -> Health:
    """The database, the broker and the file storage answer too, and the disk has room."""
    with service.database.reading() as session:
        session.execute(select(1))
    if service.disk_is_full():
        raise RefusalError(503, "disk_full", "the server's disk is full", 30)
    service.blobs.storage.check()
    try:
        request.app.state.dispatcher.broker.ping()
    except OUTAGES as error:
        raise RefusalError(503, "unavailable", "the broker is unavailable for now", 2) from error
    return Health()


@router.get(
    "/metrics",
    response_class=Response,
    responses={200: {"content": {"text/plain": {}}}, **documented(401, 503)},
)
def metrics(request: Request, _: AnyToken) -> Response:
    """For Prometheus, with a token of any kind."""
    return Response(generate_latest(request.app.state.metrics), media_type=CONTENT_TYPE_LATEST)


@router.get("/api/v1/token", responses=documented(401, 403, 422, 503))
async def get_access(token: AnyToken, project: ReadsProject) -> Access:
    """The project that this request is about, and whether its token may change it."""
    name = next(name for name, each in token.projects.items() if each == project)
    return Access(project=name, can_write=token.kind is TokenKind.WRITE)
