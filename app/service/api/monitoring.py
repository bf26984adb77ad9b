"""Health, readiness and Prometheus metrics. They cover the whole service, and name no project."""

import time
from collections.abc import Iterator

from fastapi import APIRouter, Request, Response
from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Histogram,
    ProcessCollector,
    generate_latest,
)
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from pydantic import BaseModel
from sqlalchemy import func, select
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.model.report import JobState
from app.service import fleet
from app.service.api.access import AnyToken, ServiceDep
from app.service.api.errors import documented
from app.service.background import OUTAGES
from app.service.context import RefusalError, Service
from app.service.store.tables import (
    Batch,
    BatchState,
    BlobRow,
    DeliveryState,
    JobRow,
    OutboxMessage,
    now,
)

router = APIRouter(tags=["operation"])


class Health(BaseModel):
    status: str = "ok"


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


class StoreCollector(Collector):
    """Reads the database at each scrape, so the figures outlive a restart."""

    def __init__(self, service: Service) -> None:
        self._service = service

    def collect(self) -> Iterator[Metric]:
        by_state = [
            ("jobs", "Jobs.", JobState, JobRow.state, func.count()),
            ("queued_builds", "Builds in batches.", BatchState, Batch.state, func.sum(Batch.size)),
            ("slack_messages", "Alerts.", DeliveryState, OutboxMessage.state, func.count()),
        ]
        with self._service.database.reading() as session:
            for name, about, states, column, measure in by_state:
                found = dict(session.execute(select(column, measure).group_by(column)).all())
                family = GaugeMetricFamily(f"shaderaudit_{name}", about, labels=["state"])
                for state in states:
                    family.add_metric([state.value], found.get(state, 0))
                yield family
            workers = fleet.live_workers(self._service, session)
            stored = session.scalar(select(func.sum(BlobRow.size)))
            oldest = session.scalar(
                select(func.min(JobRow.created_at)).where(
                    JobRow.state.in_([JobState.QUEUED, JobState.RUNNING])
                )
            )
        age = (now() - oldest).total_seconds() if oldest else 0
        for name, about, value in [
            ("workers", "Live workers.", len(workers)),
            ("worker_slots", "Their slots.", sum(worker.slots for worker in workers)),
            ("stored_bytes", "Sources, artifacts and bundles.", float(stored or 0)),
            ("oldest_job_seconds", "The age of the oldest unfinished job.", age),
        ]:
            yield GaugeMetricFamily(f"shaderaudit_{name}", about, value)


def make_registry(service: Service) -> CollectorRegistry:
    registry = CollectorRegistry()
    registry.register(StoreCollector(service))
    ProcessCollector(registry=registry)
    return registry


class Timing:
    """Times each request until its answer starts, by the name of its route."""

    def __init__(self, app: ASGIApp, registry: CollectorRegistry) -> None:
        self._app = app
        self._seconds = Histogram(
            "shaderaudit_request_seconds", "Time to answer.", ["route", "status"], registry=registry
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start, answered = time.perf_counter(), False

        def observe(status: int) -> None:
            route = getattr(scope.get("route"), "name", "none")
            self._seconds.labels(route, status).observe(time.perf_counter() - start)

        async def timed(message: Message) -> None:
            nonlocal answered
            if message["type"] == "http.response.start":
                answered = True
                observe(message["status"])
            await send(message)

        try:
            await self._app(scope, receive, timed)
        except Exception:
            # Starlette answers an unexpected error from outside all middleware.
            if not answered:
                observe(500)
            raise
