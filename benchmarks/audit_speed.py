"""Auditing 2,503 builds, against running their compiler commands twice and hashing the outputs."""

import os
import shlex
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.figure import Figure
from tests.support.servers import Postgres, Redis, Stack
from tests.support.tools import SHADERAUDIT, dxc_library, newest
from workers.compilers import dxc_driver as driver

BUILDS = 2503
CPUS = len(os.sched_getaffinity(0))

SHADERS = {
    "ps_6_0": """
Texture2D<float4> Scene; SamplerState Linear;
float4 main(float2 uv : TEXCOORD) : SV_Target {{
    float4 sum = 0;
    [unroll] for (int i = 0; i < {size}; i++) sum += Scene.Sample(Linear, uv + i * {n}e-5);
    return sum / (1 + sum);
}}""",
    "vs_6_0": """
cbuffer Bones {{ float4x4 Pose[16]; }};
float4 main(float4 p : POSITION, uint4 bone : BONE) : SV_Position {{
    for (int i = 0; i < {size}; i++) p = mul(Pose[bone[i & 3]], p) + {n};
    return p;
}}""",
    "cs_6_2": """
RWStructuredBuffer<uint> Data; groupshared uint Tile[64];
[numthreads(64, 1, 1)] void main(uint id : SV_GroupIndex) {{
    Tile[id] = Data[id] ^ {n};
    for (uint i = 1; i <= {size}; i++) {{
        GroupMemoryBarrierWithGroupSync();
        Tile[id] += Tile[(id + i) & 63];
    }}
    Data[id] = Tile[id];
}}""",
}
C_FILE = """
float filter{n}(const float *p, int count) {{
    float sum = {n};
    for (int i = {size}; i < count; i++) sum += (p[i] - p[i - {size}]) * 0.5f;
    return sum;
}}"""


def shader_builds(folder: Path) -> list[str]:
    lines = []
    for n in range(BUILDS):
        profile = list(SHADERS)[n % len(SHADERS)]
        (folder / f"{n}.hlsl").write_text(SHADERS[profile].format(n=n, size=1 + n % 11))
        debug = "-Zi -Qembed_debug" if n % 2 else ""
        lines.append(f"-T {profile} -E main {debug} {n}.hlsl -Fo out/{n}.dxil")
    return lines


def c_builds(folder: Path) -> list[str]:
    for n in range(BUILDS):
        (folder / f"{n}.c").write_text(C_FILE.format(n=n, size=1 + n % 11))
    return [f"-O2 -c -emit-llvm {n}.c -o out/{n}.bc" for n in range(BUILDS)]


def timed(command: list[str], folder: Path, env: dict[str, str] | None = None) -> float:
    start = time.perf_counter()
    done = subprocess.run(command, cwd=folder, env=os.environ | (env or {}), capture_output=True)
    if done.returncode:
        raise SystemExit(f"{shlex.join(command)} failed:\n{(done.stdout + done.stderr).decode()}")
    return time.perf_counter() - start


def bare_run(compiler: list[str], folder: Path) -> float:
    once = f"xargs -P{CPUS} -L1 {shlex.join(compiler)} < ../arguments.txt && sha256sum out/*"
    (folder / "out").mkdir()
    seconds = timed(["sh", "-c", once], folder)
    subprocess.run(["rm", "-r", folder / "out"], check=True)
    return seconds


def write_commands(folder: Path, name: str, lines: list[str]) -> None:
    (folder.parent / "arguments.txt").write_text("".join(f"{line}\n" for line in lines))
    (folder / "commands.txt").write_text("".join(f"{name} {line}\n" for line in lines))


def figures(scratch: Path) -> Iterator[Figure]:
    """The peer runs once before ours and once after, so a drifting machine favours neither."""
    folder = scratch / "shaders" / "src"
    folder.mkdir(parents=True)
    write_commands(folder, "dxc", shader_builds(folder))
    dxc = [sys.executable, "-I", "-S", driver.__file__, str(dxc_library())]
    with Postgres(fsync=True) as postgres, Redis(scratch) as redis:
        urls = {"database_url": postgres.new_database(), "broker_url": redis.url}
        with Stack(scratch / "service", **urls) as stack:
            env = stack.env | {"SHADERAUDIT_TOKEN": stack.token()}
            before = bare_run(dxc, folder)
            ours = timed([SHADERAUDIT, "submit", "commands.txt"], folder, env)
    theirs = before + bare_run(dxc, folder)
    yield Figure(f"{BUILDS:,} shaders through `submit`", "xargs", ours, theirs, "s", 1.2)

    folder = scratch / "c" / "src"
    folder.mkdir(parents=True)
    clang = newest("clang")
    write_commands(folder, Path(clang).name, c_builds(folder))
    before = bare_run([clang], folder)
    ours = timed([SHADERAUDIT, "check", "commands.txt"], folder)
    theirs = before + bare_run([clang], folder)
    yield Figure(f"{BUILDS:,} C files through `check`", "xargs", ours, theirs, "s", 1.15)
