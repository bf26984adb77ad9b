"""Auditing 2,503 builds, against running their commands twice and hashing the outputs.

The next job, in which one source in a hundred has changed, is timed against that first one.
"""

import os
import shlex
import subprocess
import time
from collections.abc import Callable, Iterator
from itertools import cycle
from pathlib import Path

from benchmarks.figure import Figure
from tests.support.jobs import SOURCES, many
from tests.support.servers import Postgres, Redis, Stack
from tests.support.tools import SHADERAUDIT, newest, tool

BUILDS = 2503
CPUS = len(os.sched_getaffinity(0))
CHECK = [SHADERAUDIT, "check", "commands.txt", "--evidence", "../evidence"]
SUBMIT = [SHADERAUDIT, "submit", "commands.txt", "--reuse"]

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


def glslang_builds(folder: Path) -> list[str]:
    """The same shaders, for a compiler that is an executable, and so costs `xargs` no Python."""
    shader_builds(folder)
    stages = zip(range(BUILDS), cycle(("frag", "vert", "comp")))
    return [f"-D -V -S {stage} -e main {n}.hlsl -o out/{n}.spv" for n, stage in stages]


def c_builds(folder: Path) -> list[str]:
    for n in range(BUILDS):
        (folder / f"{n}.c").write_text(C_FILE.format(n=n, size=1 + n % 11))
    return [f"-O2 -c -emit-llvm {n}.c -o out/{n}.bc" for n in range(BUILDS)]


def timed(
    command: list[str], folder: Path, env: dict[str, str] | None = None, expected: str = ""
) -> float:
    start = time.perf_counter()
    done = subprocess.run(command, cwd=folder, env=os.environ | (env or {}), capture_output=True)
    if done.returncode or expected.encode() not in done.stdout:
        raise SystemExit(f"{shlex.join(command)} failed:\n{(done.stdout + done.stderr).decode()}")
    return time.perf_counter() - start


def bare_run(compiler: list[str], folder: Path) -> float:
    once = f"xargs -P{CPUS} -L1 {shlex.join(compiler)} < ../arguments.txt && sha256sum out/*"
    (folder / "out").mkdir()
    seconds = timed(["sh", "-c", once], folder)
    subprocess.run(["rm", "-r", folder / "out"], check=True)
    return seconds


def sources(scratch: Path, program: str, write: Callable[[Path], list[str]]) -> Path:
    (folder := scratch / "src").mkdir(parents=True)
    lines = write(folder)
    (scratch / "arguments.txt").write_text("".join(f"{line}\n" for line in lines))
    (folder / "commands.txt").write_text("".join(f"{program} {line}\n" for line in lines))
    return folder


def change_one_in_a_hundred(folder: Path, pattern: str = "[0-9]*") -> int:
    chosen = sorted(folder.glob(pattern))[::100]
    for file in chosen:
        file.write_text(file.read_text() + "\nstatic const int Changed = 1;\n")
    return len(chosen)


def first_and_next(command: list[str], folder: Path, env: dict[str, str]) -> tuple[float, float]:
    """Times a job, and the same again once one source in a hundred has changed."""
    first = timed(command, folder, env)
    changed = change_one_in_a_hundred(folder)
    return first, timed(command, folder, env, expected=f" in {2 * changed} runs:")


def submitted_shaders(scratch: Path) -> Iterator[Figure]:
    glslang = tool("glslangValidator")
    folder = sources(scratch, Path(glslang).name, glslang_builds)
    with Postgres(fsync=True) as postgres, Redis(scratch) as redis:
        urls = {"database_url": postgres.new_database(), "broker_url": redis.url}
        with Stack(scratch / "service", **urls) as stack:
            env = stack.env | {"SHADERAUDIT_TOKEN": stack.token()}
            stack.wait(stack.submit(many(1), SOURCES))  # The worker is up once this is done.
            before = bare_run([glslang], folder)
            first, reusing = first_and_next(SUBMIT, folder, env)
    bare = before + bare_run([glslang], folder)
    yield Figure(f"{BUILDS:,} shaders through `submit`", "xargs", first, bare, "s", 1.25)
    yield Figure("The next job, with `--reuse`", "the first", reusing, first, "s", 0.1)


def checked_c_files(scratch: Path) -> Iterator[Figure]:
    clang = newest("clang")
    folder = sources(scratch, Path(clang).name, c_builds)
    before = bare_run([clang], folder)
    plain = timed([SHADERAUDIT, "check", "commands.txt"], folder)
    first, reusing = first_and_next(CHECK, folder, {})
    bare = before + bare_run([clang], folder)
    yield Figure(f"{BUILDS:,} C files through `check`", "xargs", plain, bare, "s", 1.15)
    yield Figure("The same with `--evidence`", "xargs", first, bare, "s", 1.25)
    yield Figure("The next job, with `--evidence`", "the first", reusing, first, "s", 0.05)


def checked_by_library(scratch: Path) -> Iterator[Figure]:
    """A library compiles fastest of all, which leaves reuse the least to save."""
    first, reusing = first_and_next(CHECK, sources(scratch, "dxc", shader_builds), {})
    work = f"The next job of {BUILDS:,} shaders for libdxcompiler, with `--evidence`"
    yield Figure(work, "the first", reusing, first, "s", 0.05)


def figures(scratch: Path) -> Iterator[Figure]:
    """`xargs` runs once before ours and once after, so a drifting machine favours neither."""
    for part in (checked_c_files, submitted_shaders, checked_by_library):
        yield from part(scratch / part.__name__)
