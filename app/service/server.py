"""Puts the API and the dashboard together, and runs them with their threads and a worker."""

import asyncio
import secrets
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from importlib.metadata import version
from typing import Any
from urllib.parse import urlsplit

import uvicorn
from fastapi import FastAPI
from sqlalchemy.exc import IntegrityError

from app.inputs.spec.document import JobSpec
from app.service import background, home, tokens
from app.service.api import errors, metrics
from app.service.api.access import Gate
from app.service.api.routes import (
    attestations,
    baselines,
    builds,
    comparisons,
    jobs,
    operation,
    trees,
    workers,
)
from app.service.context import Service, open_service
from app.service.dashboard.site import add_site
from app.service.dispatch import Dispatcher
from app.service.embedded import EmbeddedWorker
from workers.errors import TroubleError
from workers.settings import Settings


class _Application(FastAPI):
    def openapi(self) -> dict[str, Any]:
        """Adds the spec's schema, which travels inside a multipart body."""
        document = super().openapi()
        spec = JobSpec.model_json_schema(ref_template="#/components/schemas/{model}")
        schemas = document["components"]["schemas"]
        schemas.update(spec.pop("$defs") | schemas, JobSpec=spec)
        return document


def create_app(service: Service, dispatcher: Dispatcher) -> FastAPI:
    app = _Application(
        title="shaderaudit",
        version=version("shaderaudit"),
        openapi_url="/api/v1/openapi.json",
        # These pages load their scripts from a CDN.
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.service = service
    app.state.dispatcher = dispatcher
    app.state.metrics = metrics.make_registry(service)
    app.add_middleware(Gate, service=service)
    app.add_middleware(metrics.Timing, registry=app.state.metrics)
    errors.install(app)
    app.include_router(operation.router)
    for router in (
        jobs.router,
        trees.router,
        baselines.router,
        builds.router,
        attestations.router,
        comparisons.router,
        workers.router,
    ):
        app.include_router(
            router, prefix="/api/v1", responses=errors.documented(401, 403, 422, 503)
        )
    add_site(app)
    return app


class _Server(uvicorn.Server):
    worker: EmbeddedWorker | None = None

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        if self.worker:
            await asyncio.to_thread(self.worker.stop)
        await super().shutdown(sockets)


def run_server(
    settings: Settings, host: str, port: int, *, with_worker: bool, announce: Callable[[str], None]
) -> None:
    # The port comes first: a second `serve` must fail before it disturbs the first one's data.
    listener = _listen(host, port)
    near = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    url = f"http://{f'[{near}]' if ':' in near else near}:{listener.getsockname()[1]}"
    settings.public_url = (settings.public_url or url).rstrip("/")
    if any(urlsplit(settings.public_url)[2:]):
        raise TroubleError(
            "SHADERAUDIT_PUBLIC_URL cannot have a path, since pages link from the top of their "
            "host: give the service a host name or a port of its own"
        )
    with ExitStack() as locks:
        locks.enter_context(home.serving(settings.home))
        worker_id = f"embedded-{secrets.token_hex(4)}"
        last = locks.enter_context(home.embedding(settings.home, worker_id)) if with_worker else ""
        service = _open(settings)
        dispatcher = Dispatcher(service, settings.broker)
        server = _Server(_config(create_app(service, dispatcher)))
        if not settings.broker_url:
            # kombu creates its SQLite tables at first use, which two processes must not race for.
            dispatcher.broker.ping()
        if with_worker:
            server.worker = EmbeddedWorker(service, worker_id, url, settings.broker)
            server.worker.start(predecessor=last)
        announce(settings.public_url)
        # uvicorn raises the signal again once it has shut down.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: sys.exit(0))
        with background.running(service, dispatcher):
            server.run([listener])


def _open(settings: Settings) -> Service:
    service = open_service(settings)
    service.blobs.storage.check()
    if settings.worker_token:
        # Another server that is starting may add the same token first.
        with suppress(IntegrityError), service.database.writing() as session:
            secret = settings.worker_token.get_secret_value()
            tokens.install_worker_token(session, secret, "(SHADERAUDIT_WORKER_TOKEN)")
    return service


def _config(app: FastAPI) -> uvicorn.Config:
    return uvicorn.Config(
        app,
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_graceful_shutdown=5,
        timeout_keep_alive=75,
    )


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise TroubleError(f"cannot listen on {host}, port {port}: {error.strerror}") from error
    # asyncio sets this only on sockets of its own making; without it, answers wait 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
