"""Builds the images and runs docker-compose.yml with Podman, in a network namespace of its own."""

import hashlib
import json
import os
import secrets
import shutil
import ssl
import subprocess
import threading
from contextlib import contextmanager
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

from tests.support.containers import output_of, podman
from tests.support.servers import Server, tar_of, until
from tests.support.tools import ROOT, dxc_library, tool
from workers.compilers import dxc_driver as driver

BASE, SERVERS = "localhost/debian", "localhost/servers"
SECRETS = ("POSTGRES_PASSWORD", "REDIS_PASSWORD", "SHADERAUDIT_WORKER_TOKEN")


def make_base_images(folder):
    """Stand-ins for the three images that would be pulled, from Debian's packages."""
    root = folder / "debian"
    output_of(tool("debootstrap"), "--variant=minbase", "trixie", root)
    for package in root.glob("var/cache/apt/archives/*.deb"):
        package.unlink()
    # pip in a build must trust what pip trusts here, such as a company's proxy.
    shutil.copy(ssl.get_default_verify_paths().cafile, root / "etc/trusted.pem")
    output_of("tar", "-C", root, "-cf", folder / "debian.tar", ".")
    settings = [f"PATH={os.defpath}:/usr/sbin", "PIP_CERT=/etc/trusted.pem"]
    podman("import", *(f"--change=ENV {each}" for each in settings), folder / "debian.tar", BASE)
    _build(SERVERS, {"context": Path(__file__).with_name("images"), "args": {"BASE_IMAGE": BASE}})


def _build(image, build):
    """On this machine's network, since the engine's namespace reaches no package."""
    options = [f"--build-arg={k}={v}" for k, v in build["args"].items() if v is not None]
    options += [f"--target={build['target']}"] if "target" in build else []
    podman(
        *("build", "--layers", "--network=host", "--pull=never", f"--tag={image}"),
        *(*options, build["context"]),
    )


@contextmanager
def dxc_release(folder):
    """Offers DXC 1.8, laid out as Microsoft's releases are. Gives the build arguments for it."""
    library = "sys.argv[0].replace('/bin/dxc', '/lib/libdxcompiler.so')"
    program = f"#!/usr/bin/python3 -IS\nimport sys; sys.argv.insert(1, {library})\n"
    program += Path(driver.__file__).read_text()
    archive = tar_of({"bin/dxc": program, "lib/libdxcompiler.so": dxc_library().read_bytes()})
    (folder / "dxc.tar.gz").write_bytes(archive)
    handler = partial(SimpleHTTPRequestHandler, directory=folder)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield {
                "DXC_VERSION": "1.8",
                "DXC_URL": f"http://127.0.0.1:{server.server_port}/dxc.tar.gz",
                "DXC_SHA256": hashlib.sha256(archive).hexdigest(),
            }
        finally:
            server.shutdown()


class Compose:
    """`docker compose`, with a .env made from .env.example as the manual says."""

    def __init__(self, folder, **settings):
        self.socket, self.env_file = folder / "socket", folder / "env"
        self.settings = {
            **{name: secrets.token_hex(24) for name in SECRETS},
            "BASE_IMAGE": BASE,
            "POSTGRES_IMAGE": SERVERS,
            "REDIS_IMAGE": SERVERS,
            "UNMASK_PROC": "unmask=ALL",
            **settings,
        }
        lines = "".join(f"{name}={value}\n" for name, value in self.settings.items())
        self.env_file.write_text((ROOT / ".env.example").read_text() + lines)
        service = [tool("podman"), "system", "service", "--time=0", f"unix://{self.socket}"]
        self._engine = Server(["unshare", "--net", *service], folder / "engine.log")
        self._done = threading.Event()
        self._checker = threading.Thread(target=self._run_health_checks)

    def __enter__(self):
        # Podman has one DNS server for the machine, which cannot serve two namespaces.
        in_use = list(Path("/run/containers/networks/aardvark-dns").glob("*.pid"))
        assert not in_use, f"stop the other Podman containers that {in_use[0]} serves"
        self._engine.start()
        until(self.socket.exists, "Podman's socket")
        self.inside = ["nsenter", f"--net=/proc/{self._engine.process.pid}/ns/net"]
        output_of(*self.inside, tool("ip"), "link", "set", "lo", "up")
        self._checker.start()
        return self

    def __exit__(self, *_):
        self._done.set()
        self._checker.join()
        try:
            print(self("logs", "--tail=40"))
            self("down", "--volumes")
        finally:
            self._engine.stop()

    def __call__(self, *args):
        return output_of(*self.command(self.env_file), *args, stdin=subprocess.DEVNULL)

    def command(self, env_file):
        engine = ["env", f"DOCKER_HOST=unix://{self.socket}", tool("docker-compose")]
        return [*engine, "--project-directory", ROOT, "--env-file", env_file]

    def build(self):
        for service in json.loads(self("config", "--format=json"))["services"].values():
            if "build" in service:
                _build(service["image"], {"args": {}, **service["build"]})

    def up(self, *args):
        self("up", "--no-build", "--pull=never", "--wait", "--wait-timeout=240", *args)

    def inspect(self, service):
        return json.loads(podman("inspect", *self("ps", "--quiet", service).split()))

    def _run_health_checks(self):
        """Podman leaves these to systemd's timers, and there may be no systemd."""
        engine = [*self.inside, tool("podman")]
        while not self._done.wait(2):
            for container in output_of(
                *engine, "ps", "--quiet", "--filter=health=starting"
            ).split():
                subprocess.run([*engine, "healthcheck", "run", container], capture_output=True)
