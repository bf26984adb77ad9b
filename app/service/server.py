"""Puts the API and the dashboard together, and runs them with their threads and a worker."""

import asyncio
import gc
import logging
import os
import secrets
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from importlib.metadata import version
from typing import Any
from urllib.parse import urlsplit

import uvicorn
from fastapi import FastAPI
from sqlalchemy import delete, select, update
from sqlalchemy.exc import IntegrityError

from app.inputs.spec.document import JobSpec
from app.service import background, fleet, home, tokens
from app.service.api import errors, monitoring, routes, workers
from app.service.api.access import Gate
from app.service.context import Service, open_service
from app.service.dashboard.site import add_site
from app.service.dispatch import Dispatcher
from app.service.store.tables import Batch, BatchState, Token, TokenKind, Worker, now
from workers.errors import TroubleError
from workers.executors.choose import choose_executor
from workers.settings import Settings
from workers.tasks.presence import unidentified
from workers.toolchains.registry import load_toolchains

log = logging.getLogger(__name__)
_SERVER_ONLY = ("SHADERAUDIT_DATABASE_URL", "SHADERAUDIT_STORAGE_URL", "AWS_")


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
    app.state.metrics = monitoring.make_registry(service)
    app.add_middleware(Gate, service=service)
    app.add_middleware(monitoring.Timing, registry=app.state.metrics)
    errors.install(app)
    app.include_router(monitoring.router)
    for router in (*routes.ROUTERS, workers.router):
        app.include_router(
            router, prefix="/api/v1", responses=errors.documented(401, 403, 422, 503)
        )
    add_site(app)
    return app


class EmbeddedWorker:
    """The worker that `serve` runs beside the API, as a child process."""

    def __init__(self, service: Service, worker_id: str, url: str, broker_url: str) -> None:
        self._service = service
        self._sandbox = choose_executor(required=True).name
        self._secret = secrets.token_hex(24)
        self._stopping = threading.Event()
        self._starting = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._environment = {
            **{k: v for k, v in os.environ.items() if not k.startswith(_SERVER_ONLY)},
            "SHADERAUDIT_URL": url,
            "SHADERAUDIT_BROKER_URL": broker_url,
            "SHADERAUDIT_WORKER_TOKEN": self._secret,
            # The API is on this machine, which the machine's proxy may not be able to reach.
            "no_proxy": "*",
        }
        self.id = worker_id

    def start(self, predecessor: str) -> None:
        """`predecessor` is the id of the last embedded worker on this home, which has ended."""
        self._enrol(predecessor)
        threading.Thread(target=self._supervise, daemon=True).start()

    def stop(self) -> None:
        with self._starting:
            self._stopping.set()
        if self._process:
            self._process.terminate()
            self._process.wait()

    def _enrol(self, predecessor: str) -> None:
        """Replaces the embedded workers that have ended, so that a first job finds toolchains."""
        embedded = (Token.kind == TokenKind.WORKER, Token.name == tokens.EMBEDDED)
        with self._service.database.writing() as session:
            # Other servers of this database have workers too, each with a token of its own.
            others = {w.id for w in fleet.heard_workers(self._service, session)} - {predecessor}
            old = Worker.token_id.in_(select(Token.id).where(*embedded)), Worker.id.not_in(others)
            session.execute(
                update(Batch)
                .where(Batch.worker_id.in_(select(Worker.id).where(*old)))
                .values(state=BatchState.SENT, lease=None, deadline=now())
            )
            session.execute(delete(Worker).where(*old))
            session.execute(
                delete(Token).where(*embedded, Token.id.not_in(select(Worker.token_id)))
            )
            session.add(
                Worker(
                    id=self.id,
                    token_id=tokens.add_worker_token(session, self._secret, tokens.EMBEDDED).id,
                    host=socket.gethostname(),
                    sandbox=self._sandbox,
                    slots=0,
                    toolchains=unidentified(load_toolchains()),
                )
            )

    def _supervise(self) -> None:
        command = [sys.executable, "-P", "-m", "app.cli", "worker", "--embedded", self.id]
        while True:
            with self._starting:
                if self._stopping.is_set():
                    return
                # It ends when its stdin closes. A session of its own keeps Ctrl-C from it, so
                # that it can hand in its work before the API goes.
                self._process = subprocess.Popen(
                    command, env=self._environment, stdin=subprocess.PIPE, start_new_session=True
                )
            with self._process as process:
                status = process.wait()
            if not self._stopping.wait(1):
                log.error("the embedded worker ended with status %d; starting another", status)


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
        # Each full collection would otherwise search all that the imports made, for 0.1 s.
        gc.freeze()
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
