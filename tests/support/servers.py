"""Real processes on free loopback ports: Redis, PostgreSQL, the API and workers."""

import io
import json
import os
import pwd
import secrets
import shutil
import signal
import socket
import subprocess
import tarfile
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import httpx
import psycopg
import redis
from sqlalchemy import URL

from app.service import tokens
from app.service.store.database import Database
from app.service.store.tables import TokenKind
from tests.support.tools import SHADERAUDIT, lacking, tool

WORKER_TOKEN = secrets.token_hex(16)


def free_port():
    """A port below the range that outgoing connections use, so a restart can have it again."""
    while True:
        port = 10_000 + secrets.randbelow(20_000)
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port


def until(condition, what, seconds=120):
    """Polls until `condition` gives something true, and gives that."""
    start = time.monotonic()
    while (waited := time.monotonic() - start) < seconds:
        with suppress(httpx.TransportError, redis.ConnectionError, psycopg.OperationalError):
            if found := condition():
                return found
        time.sleep(0.05 + waited / 50)
    raise AssertionError(f"gave up waiting for {what}")


def tar_of(files):
    """A tar.gz of {name: text or bytes}."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, content in files.items():
            data = content.encode() if isinstance(content, str) else content
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return packed.getvalue()


class Server:
    """A process that can be killed and started again at the same address."""

    def __init__(self, command, log, **options):
        self.command, self.log, self.options = command, log, options
        self.process = None

    def start(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                self.command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, **self.options
            )
        return self

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        return self.process.wait(60)

    def kill(self):
        self.stop(signal.SIGKILL)


class Redis(Server):
    def __init__(self, folder):
        port, password = free_port(), secrets.token_hex(8)
        self.url = f"redis://:{password}@127.0.0.1:{port}/0"
        self.client = redis.Redis.from_url(self.url)
        settings = ["--bind", "127.0.0.1", "--port", str(port), "--requirepass", password]
        command = [tool("redis-server"), *settings, "--save", "", "--dir", folder]
        super().__init__(command, folder / "redis.log")

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()

    def start(self):
        super().start()
        until(self.client.ping, "Redis")
        return self


class Postgres(Server):
    def __init__(self, *, fsync=False):
        found = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")) or lacking("PostgreSQL")
        self.bin = found[-1].parent
        self.folder = Path(tempfile.mkdtemp(prefix="shaderaudit-postgres-"))
        self.port = free_port()
        options = {"cwd": self.folder}
        if os.geteuid() == 0:
            user = pwd.getpwnam("postgres")
            os.chown(self.folder, user.pw_uid, user.pw_gid)
            options |= {"user": user.pw_uid, "group": user.pw_gid}
        data = ["-D", self.folder / "data"]
        setup = ["-U", "test", "-A", "trust", "-E", "UTF8", "--locale=C.UTF-8", "--no-sync"]
        subprocess.run([found[-1], *data, *setup], check=True, capture_output=True, **options)
        settings = ["-h", "127.0.0.1", "-p", str(self.port), "-k", "", *([] if fsync else ["-F"])]
        super().__init__([self.bin / "postgres", *data, *settings], self.folder / "log", **options)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop(signal.SIGQUIT)
        shutil.rmtree(self.folder)

    def start(self):
        super().start()
        until(lambda: self._execute("SELECT 1"), "PostgreSQL")
        return self

    def new_database(self):
        name = f"test_{secrets.token_hex(4)}"
        self._execute(f"CREATE DATABASE {name}")
        return self._url(name)

    def _url(self, name):
        return f"postgresql://test@127.0.0.1:{self.port}/{name}"

    def _execute(self, statement):
        with psycopg.connect(self._url("postgres"), autocommit=True) as connection:
            return connection.execute(statement).statusmessage


class Stack:
    """`shaderaudit serve`, with settings such as `database_url=...` or `lease_seconds=3`."""

    def __init__(self, folder, *, embedded=True, **settings):
        self.folder = Path(folder)
        self.home = self.folder / "home"
        self.home.mkdir(parents=True, exist_ok=True)
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        settings = {"home": self.home, "url": self.url, "worker_token": WORKER_TOKEN, **settings}
        self.env = {f"SHADERAUDIT_{name.upper()}": str(value) for name, value in settings.items()}
        command = [
            SHADERAUDIT,
            "serve",
            "--port",
            str(port),
            *([] if embedded else ["--no-worker"]),
        ]
        self.api = Server(command, self.folder / "api.log", env=os.environ | self.env)
        self.workers = []
        sqlite = URL.create("sqlite", database=str(self.home / "shaderaudit.sqlite"))
        self.database = Database(settings.get("database_url") or sqlite)
        self.project = "game"
        self._clients = {}

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for server in [*self.workers, self.api]:
            server.kill()
            print(server.log.name, server.log.read_text()[-8000:], sep="\n")
        self.database.engine.dispose()

    def start(self):
        """Starts the API, or starts it again after `stack.api.kill()`."""
        self.api.start()

        def healthy():
            assert self.api.process.poll() is None, self.api.log.read_text()
            return self.client("").get("/healthz").is_success

        until(healthy, "the API")

    def add_worker(self, slots=2, prefix=(), **env):
        """Does what `start_worker` does, and waits until the worker is ready."""
        worker = self.start_worker(slots, prefix, **env)

        def ready():
            assert worker.process.poll() is None, worker.log.read_text()
            return "worker ready" in worker.log.read_text()

        until(ready, "a worker")
        return worker

    def start_worker(self, slots=2, prefix=(), **env):
        """One more worker, started by the command `prefix` if any. It gets no database URL."""
        shared = {k: v for k, v in self.env.items() if k != "SHADERAUDIT_DATABASE_URL"}
        worker = Server(
            [*prefix, SHADERAUDIT, "worker", "--slots", str(slots)],
            self.folder / f"worker{len(self.workers)}.log",
            env=os.environ | shared | env,
        )
        self.workers.append(worker.start())
        return worker

    def use_project(self, name):
        """Changes the project that requests go to by default."""
        self.project = name
        self._clients.pop(None, None)

    def token(self, project=None, kind=TokenKind.WRITE):
        with self.database.writing() as session:
            owner = None if kind is TokenKind.WORKER else project or self.project
            return tokens.create(session, kind, owner)

    def client(self, token=None):
        """An HTTP client with that token: by default one of `self.project`, or none for ""."""
        if token not in self._clients:
            secret = self.token() if token is None else token
            headers = {"Authorization": f"Bearer {secret}"} if secret else {}
            self._clients[token] = httpx.Client(base_url=self.url, headers=headers, timeout=120)
        return self._clients[token]

    def post_job(self, spec, files, token=None, headers=None):
        sources = files if isinstance(files, bytes) else tar_of(files)
        return self.client(token).post(
            "/api/v1/jobs",
            files={"spec": ("spec.json", json.dumps(spec)), "sources": ("sources", sources)},
            headers=headers,
        )

    def submit(self, spec, files, token=None):
        """Posts a spec with {name: content}, and gives the job's id."""
        response = self.post_job(spec, files, token)
        assert response.status_code == 202, response.text
        return response.json()["id"]

    def status(self, job, token=None):
        return self.client(token).get(f"/api/v1/jobs/{job}").json()

    def wait(self, job, token=None, seconds=180):
        """Gives the report, once the job and its diagnosis are done."""

        def settled():
            status = self.status(job, token)
            return status.get("state") in ("done", "cancelled") and not status["diagnosing"]

        until(settled, f"job {job}", seconds)
        return self.client(token).get(f"/api/v1/jobs/{job}/report").json()
