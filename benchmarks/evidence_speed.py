"""A job in which one source in a hundred has changed, against the first job of the same builds."""

import json
import os
import random
import shlex
import socket
import socketserver
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from app.client.evidence import EvidenceFolder
from app.planner.memory import BuildKeys, EvidenceRecord, in_chunks, short_digest
from benchmarks import audit_speed
from benchmarks.figure import Figure
from tests.support.servers import Postgres, Redis, Stack
from tests.support.tools import EXAMPLES, SHADERAUDIT, newest
from workers.model.request import AuditOptions, Build

SMALL, LARGE = 10_000, 100_000
TREE_FILES, TREE_BYTES = 10_000, 200_000_000
CHECK = [SHADERAUDIT, "check", "commands.txt", "--evidence", "../evidence"]
SUBMIT = [SHADERAUDIT, "submit", "commands.txt", "--reuse"]
# A process starts with its parent's peak of memory, so a small one stands between.
MEASURED = [
    sys.executable,
    "-Sc",
    "import os, sys; *_, u = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0); "
    "print(u.ru_utime + u.ru_stime, u.ru_maxrss)",
]


class Cost(NamedTuple):
    wall: float
    processor: float


def processor_seconds() -> float:
    """Adds up the time of all processes beneath this one, servers among them, ended or not."""
    children: dict[int, list[int]] = {}
    ticks = {}
    for file in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            fields = file.read_bytes().rpartition(b")")[2].split()
            children.setdefault(int(fields[1]), []).append(pid := int(file.parent.name))
            ticks[pid] = sum(map(int, fields[11:15]))
    found = children.get(os.getpid(), [])
    for pid in found:
        found += children.get(pid, [])
    ended = os.times()
    running = sum(ticks[pid] for pid in found) / os.sysconf("SC_CLK_TCK")
    return running + ended.children_user + ended.children_system


def cost(work: Callable[[], object]) -> Cost:
    before, start = processor_seconds(), time.perf_counter()
    work()
    return Cost(time.perf_counter() - start, processor_seconds() - before)


def both(work: str, peer: str, ours: Cost, theirs: Cost, target: float) -> Iterator[Figure]:
    for kind, mine, other in zip(Cost._fields, ours, theirs, strict=True):
        yield Figure(f"{work}, {kind} time", peer, mine, other, "s", target)


def sources(scratch: Path, program: str, write: Callable[[Path], list[str]]) -> Path:
    (folder := scratch / "src").mkdir(parents=True)
    audit_speed.write_commands(folder, program, write(folder))
    return folder


def change_one_in_a_hundred(folder: Path, pattern: str = "[0-9]*") -> int:
    chosen = sorted(folder.glob(pattern))[::100]
    for file in chosen:
        file.write_text(file.read_text() + "\nstatic const int Changed = 1;\n")
    return len(chosen)


def cold_and_warm(command: list[str], folder: Path, env: dict[str, str]) -> tuple[Cost, Cost]:
    def job() -> None:
        audit_speed.timed([*command, "--report", "../report.json"], folder, env)

    cold, changed, warm = cost(job), change_one_in_a_hundred(folder), cost(job)
    report = json.loads((folder.parent / "report.json").read_bytes())
    assert (report["run_count"], report["reused"]) == (2 * changed, report["total"] - changed)
    return cold, warm


def checked_shaders(scratch: Path) -> Iterator[Figure]:
    cold, warm = cold_and_warm(CHECK, sources(scratch, "dxc", audit_speed.shader_builds), {})
    yield from both("Shaders through `check --evidence`", "the first job", warm, cold, 0.05)


def submitted_shaders(scratch: Path) -> Iterator[Figure]:
    folder = sources(scratch, "dxc", audit_speed.shader_builds)
    with Postgres(fsync=True) as postgres, Redis(scratch) as redis:
        urls = {"database_url": postgres.new_database(), "broker_url": redis.url}
        with Stack(scratch / "service", **urls) as stack:
            env = stack.env | {"SHADERAUDIT_TOKEN": stack.token()}
            cold, warm = cold_and_warm(SUBMIT, folder, env)
    yield from both("Shaders through `submit --reuse`", "the first job", warm, cold, 0.1)


def checked_c_files(scratch: Path) -> Iterator[Figure]:
    clang = newest("clang")
    folder = sources(scratch, Path(clang).name, audit_speed.c_builds)
    before = cost(lambda: audit_speed.bare_run([clang], folder))
    cold, warm = cold_and_warm(CHECK, folder, {})
    after = cost(lambda: audit_speed.bare_run([clang], folder))
    bare = Cost(before.wall + after.wall, before.processor + after.processor)
    yield from both("C files through `check --evidence`", "the first job", warm, cold, 0.05)
    yield from both("That first job", "xargs", cold, bare, 1.25)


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
    folder, draw = sources(scratch, "dxc", audit_speed.shader_builds), random.Random(1)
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
            audit_speed.timed([*SUBMIT, "--no-wait"], folder, env)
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
    audit_speed.timed([*CHECK, "--report", "../report.json"], folder)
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
        said = subprocess.check_output([*MEASURED, *CHECK], cwd=folder, text=True)
        assert f"{size:,} builds in 0 runs" in said
        usages.append([*map(float, said.split()[-2:])])
    work, peer = f"`check --evidence` of {LARGE:,} reused builds", f"{SMALL:,} builds"
    yield Figure(work, peer, *(seconds for seconds, _ in usages), "s", 12)
    yield Figure("Its memory", peer, *(peak / 1024 for _, peak in usages), "MB", 12)


def figures(scratch: Path) -> Iterator[Figure]:
    for part in (checked_shaders, submitted_shaders, checked_c_files, uploads, deciding):
        yield from part(scratch / part.__name__)
