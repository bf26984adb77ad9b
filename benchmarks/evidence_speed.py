"""What reuse costs at scale: the second upload of a large tree, and deciding for many builds."""

import json
import random
import shlex
import socket
import socketserver
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from app.client.evidence_folder import EvidenceFolder
from app.history.evidence import BuildKeys
from app.history.evidence_store import EvidenceRecord, in_chunks, short_digest
from benchmarks.audit_speed import (
    CHECK,
    SUBMIT,
    change_one_in_a_hundred,
    shader_builds,
    sources,
    timed,
)
from benchmarks.figure import Figure
from benchmarks.usage import usage_of
from tests.support.servers import Stack
from tests.support.tools import EXAMPLES
from workers.model.request import AuditOptions, Build

SMALL, LARGE = 10_000, 100_000
TREE_FILES, TREE_BYTES = 10_000, 200_000_000


class CountingProxy(socketserver.ThreadingTCPServer):
    """Passes connections on to a port of this machine, and counts the bytes that go there."""

    daemon_threads = True

    def __init__(self, port: int) -> None:
        super().__init__(("127.0.0.1", 0), socketserver.BaseRequestHandler)
        self.port, self.sent = port, 0
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def finish_request(self, client, address) -> None:
        def answer() -> None:
            with suppress(OSError):
                while data := server.recv(1 << 16):
                    client.sendall(data)
                client.shutdown(socket.SHUT_RDWR)

        with socket.create_connection(("127.0.0.1", self.port)) as server:
            threading.Thread(target=answer, daemon=True).start()
            while data := client.recv(1 << 16):
                self.sent += len(data)
                server.sendall(data)


def uploads(scratch: Path) -> Iterator[Figure]:
    """The headers are lines drawn from a pool, so that they compress about as real code does."""
    folder, draw = sources(scratch, "dxc", shader_builds), random.Random(1)
    lines = [f"static const float4 weight{draw.getrandbits(30)} = {n};\n" for n in range(500)]
    count = TREE_BYTES // TREE_FILES * len(lines) // len("".join(lines))
    for number in range(TREE_FILES):
        (folder / f"{number}.hlsli").write_text("".join(draw.choices(lines, k=count)))
    sizes = []
    with Stack(scratch / "service", embedded=False) as stack:
        proxy = CountingProxy(int(stack.url.rpartition(":")[2]))
        url = f"http://127.0.0.1:{proxy.server_address[1]}"
        env = {"SHADERAUDIT_URL": url, "SHADERAUDIT_TOKEN": stack.token()}
        for _ in range(2):
            timed([*SUBMIT, "--no-wait"], folder, env)
            sizes.append(proxy.sent / 1e6 - sum(sizes))
            change_one_in_a_hundred(folder, "*.hlsl")
            change_one_in_a_hundred(folder, "*.hlsli")
        proxy.shutdown()
    work = f"Bytes uploaded for a {TREE_BYTES // 10**6} MB tree"
    yield Figure(work, "the first upload", sizes[1], sizes[0], "MB", 0.03)


def with_copied_evidence(scratch: Path, size: int) -> Path:
    """Compiling that many would take an hour, so the first build's evidence is filed for all."""
    steps = [("dxc", "-T", "ps_6_0", f"-DWHITE={n + 1}", "tonemap.hlsl") for n in range(size)]
    (folder := scratch / "src").mkdir(parents=True)
    (folder / "tonemap.hlsl").write_bytes((EXAMPLES / "tonemap.hlsl").read_bytes())
    (folder / "commands.txt").write_text(shlex.join(steps[0]))
    timed([*CHECK, "--report", "../report.json"], folder)
    [first] = json.loads((scratch / "report.json").read_bytes())["builds"]
    keys = [*map(BuildKeys(AuditOptions()).of, (Build(name="", steps=[s]) for s in steps))]
    with EvidenceFolder(scratch / "evidence", scratch) as store, store.exclusive():
        [evidence] = store.load([short_digest(keys[0], first["inputs"])]).values()
        for some in in_chunks(keys):
            store.put([EvidenceRecord(key, evidence) for key in some])
    (folder / "commands.txt").write_text("\n".join(map(shlex.join, steps)))
    return folder


def deciding(scratch: Path) -> Iterator[Figure]:
    usages = []
    for size in (LARGE, SMALL):
        folder = with_copied_evidence(scratch / str(size), size)
        usages.append(usage_of(*CHECK, folder=folder, expected=f"{size:,} builds with no new run"))
    work, peer = f"`check --evidence` of {LARGE:,} reused builds", f"{SMALL:,} builds"
    yield Figure(work, peer, *(seconds for seconds, _ in usages), "s", 12)
    yield Figure("Its memory", peer, *(peak for _, peak in usages), "MB", 12)


def figures(scratch: Path) -> Iterator[Figure]:
    for part in (uploads, deciding):
        yield from part(scratch / part.__name__)
