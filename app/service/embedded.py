"""The worker that `serve` runs beside the API, as a child process."""

import logging
import os
import secrets
import socket
import subprocess
import sys
import threading

from sqlalchemy import delete, select, update

from app.service import fleet, tokens
from app.service.context import Service
from app.service.store.tables import Batch, BatchState, Token, TokenKind, Worker, now
from workers.executors.choose import choose_executor
from workers.tasks.presence import unidentified
from workers.toolchains.registry import load_toolchains

log = logging.getLogger(__name__)

_SERVER_ONLY = ("SHADERAUDIT_DATABASE_URL", "SHADERAUDIT_STORAGE_URL", "AWS_")


class EmbeddedWorker:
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
        """Takes the place of those that have ended, so that the first job finds its toolchains."""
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
