"""Times `diff`, `inspect` and the library on a large input of each format, and each form of report.

Each figure is the processor time of a whole process and its children. diffoscope is too slow for
most of the large inputs, so their peers are the fastest tools that read them.
"""

import io
import subprocess
import sys
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from random import Random

from benchmarks.bitcode_speed import cost, llvm_program, size_of
from benchmarks.figure import Figure
from tests.support.tools import dxc_library
from workers.compilers import dxc_driver

_SHADERAUDIT = Path(sys.executable).parent / "shaderaudit"
_PAIRS = Path(__file__).parents[1] / "tests" / "data" / "pairs"
_TARGETS = {"ELF": "x86_64-linux-gnu", "COFF": "x86_64-windows", "Mach-O": "arm64-apple-macos"}

_COMPARE = """
import bitcode, pathlib, sys
for a in sys.argv[1:]:
    a = pathlib.Path(a)
    assert not bitcode.compare(a.read_bytes(), a.with_stem("b").read_bytes()).identical
"""
_UNPACK = """
import bitcode, sys
held = bitcode.unpack(open(sys.argv[1], "rb").read())
assert len({each.sha256 for each in held if each.is_shader}) > 1
"""
_INSPECT = """
import bitcode, sys
data = open(sys.argv[1], "rb").read()
assert bitcode.inspect(data) and bitcode.has_debug_info(data)
bitcode.lint([bitcode.lint_facts(data)])
"""
_UNZIP = """
import hashlib, sys, zipfile
archive = zipfile.ZipFile(sys.argv[1])
assert len({hashlib.sha256(archive.read(name)).digest() for name in archive.namelist()}) > 1
"""

_Writer = Callable[[Path, int], object]
"""Writes side 0 or side 1 of a pair to a path."""


def figures(scratch: Path) -> Iterator[Figure]:
    yield from library(scratch)
    yield from report_forms()
    yield from shader_pdbs(scratch)
    yield from spirv(scratch)
    yield from objects(scratch)
    yield from texts(scratch)
    yield from many_files(scratch)


def library(scratch: Path) -> Iterator[Figure]:
    python = sys.executable, "-P", "-c"
    firsts = sorted(path for suffix in ("dxil", "spv") for path in _PAIRS.glob(f"*/a.{suffix}"))
    ours = cost(*python, _COMPARE, *firsts).seconds
    theirs = sum(_once("diffoscope", a, a.with_stem("b"), status=1) for a in firsts)
    yield Figure(
        f"`bitcode.compare` of {len(firsts)} pairs of shaders",
        "diffoscope",
        ours,
        theirs,
        "s",
        0.12,
    )

    with zipfile.ZipFile(path := scratch / "shaders.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for number in range(2500):
            archive.write(firsts[number % len(firsts)], f"{number}.bin")
    ours, theirs = (cost(*python, script, path).seconds for script in (_UNPACK, _UNZIP))
    yield Figure("`bitcode.unpack` of a zip of 2,500 shaders", "`zipfile`", ours, theirs, "s", 3)


def report_forms() -> Iterator[Figure]:
    pair = [_PAIRS / "dxil-debug-renumbered" / f"{side}.dxil" for side in "ab"]
    theirs = cost("diffoscope", "--html=-", *pair, status=1).seconds
    for form in ("json", "sarif", "html"):
        ours = cost(_SHADERAUDIT, "diff", f"--format={form}", *pair, status=1).seconds
        work, target = f"`diff --format {form}` of a shader", 0.6 if form == "json" else 2.5
        yield Figure(work, "diffoscope --html", ours, theirs, "s", target)


def shader_pdbs(scratch: Path) -> Iterator[Figure]:
    """DXC inlines everything, so a large shader is one function, of which no part is skipped."""

    def write(path: Path, side: int) -> None:
        lines = ["RWStructuredBuffer<float4> values;"]
        for n in range(2000):
            body = f"v = v * {n + side * (n == 70)}.5 + sin(v); return v.x > {n} ? v.yzwx : -v;"
            lines.append(f"float4 f{n}(float4 v) {{ {body} }}")
        lines.append("[numthreads(1, 1, 1)] void main() { float4 v = values[0];")
        lines += [*(f"v = f{n}(v);" for n in range(2000)), "values[0] = v; }"]
        (scratch / "large.hlsl").write_text("\n".join(lines))
        dxc = sys.executable, dxc_driver.__file__, dxc_library()
        flags = "-T", "cs_6_0", "-Zi", "-Fo", "large.dxil", "-Fd", "large.pdb", "large.hlsl"
        subprocess.run([*dxc, *flags], cwd=scratch, check=True, capture_output=True)
        (scratch / "large.pdb").rename(path)

    a, b = _pair(scratch, "pdb", write)
    theirs = _once("diffoscope", a, b, status=1)
    yield _diff(f"{size_of(a)} shader PDBs", a, b, "diffoscope", theirs, 3)
    ours = cost(sys.executable, "-P", "-c", _INSPECT, a).seconds
    work = "`bitcode.inspect`, `has_debug_info` and `lint` of one"
    yield Figure(work, "diffoscope of both", ours, theirs, "s", 1)


def spirv(scratch: Path) -> Iterator[Figure]:
    def write(path: Path, side: int) -> None:
        lines = ["#version 450", "layout(location = 0) out vec4 colour;"]
        for n in range(2500):
            limit = n + side * (n == 700)
            loop = f"for (int i = 0; i < 4; i++) v = v.x > {limit}.25 ? v.yzwx : -v;"
            lines.append(f"vec4 f{n}(vec4 v) {{ v = v * {n}.5 + sin(v); {loop} return v; }}")
        calls = "".join(f"colour = f{n}(colour);\n" for n in range(2500))
        (scratch / "large.frag").write_text("\n".join([*lines, f"void main() {{ {calls} }}"]))
        command = "glslangValidator", "--quiet", "-V", "-g", "large.frag", "-o", path
        subprocess.run(command, cwd=scratch, check=True)

    a, b = _pair(scratch, "spv", write)
    one, other = (cost("spirv-dis", "--raw-id", path).seconds for path in (a, b))
    yield _diff(f"{size_of(a)} SPIR-V modules", a, b, "spirv-dis of both", one + other, 12)
    ours = _once(_SHADERAUDIT, "inspect", "--records", a)
    yield Figure("`inspect --records` of one", "spirv-dis", ours, one, "s", 12)


def objects(scratch: Path) -> Iterator[Figure]:
    for name, target in _TARGETS.items():

        def write(path: Path, side: int, target: str = target) -> None:
            factors = [n + 100_000 * side * (n == 900) for n in range(4000)]
            lines = (f"int f{n}(int x) {{ return g(x * {k}); }}" for n, k in enumerate(factors))
            (scratch / "large.c").write_text("\n".join(["int g(int);", *lines]))
            flags = f"--target={target}", "-g", "-ffunction-sections", "-c", "large.c", "-o", path
            subprocess.run([llvm_program("clang"), *flags], cwd=scratch, check=True)

        a, b = _pair(scratch, name, write)
        theirs = cost(llvm_program("llvm-readobj"), "-S", "-s", "-r", a, b).seconds
        yield _diff(f"{name} objects of 4,000 functions", a, b, "llvm-readobj of both", theirs, 20)


def texts(scratch: Path) -> Iterator[Figure]:
    def log(path: Path, side: int) -> None:
        lines = (f"step {n} of the build gave {side * (n % 997 == 0)}\n" for n in range(600_000))
        path.write_text("".join(lines))

    def source(path: Path, side: int) -> None:
        data = bytearray(Random(1).randbytes(8_300_000))
        data[4_000_000] ^= side
        rows = (data[at : at + 12].hex(",").replace(",", ", 0x") for at in range(0, len(data), 12))
        path.write_text("unsigned char data[] = {\n  0x" + ",\n  0x".join(rows) + "\n};\n")

    for what, write, target in (("logs", log, 20), ("C arrays", source, 30)):
        a, b = _pair(scratch, what, write)
        theirs = cost("diff", a, b, status=1).seconds
        yield _diff(f"{size_of(a)} {what}", a, b, "GNU diff", theirs, target)


def many_files(scratch: Path) -> Iterator[Figure]:
    def files(count: int, side: int) -> Iterator[tuple[str, bytes]]:
        for n in range(count):
            yield f"{n // 100}/{n}.txt", b"file %d, version %d\n" % (n, side * (n % 1000 == 0))

    def zipped(path: Path, side: int) -> None:
        with zipfile.ZipFile(path, "w") as archive:
            for name, data in files(100_000, side):
                archive.writestr(zipfile.ZipInfo(name), data)

    def tarred(path: Path, side: int) -> None:
        with tarfile.open(path, "w") as archive:
            for name, data in files(20_000, side):
                entry = tarfile.TarInfo(name)
                entry.size = len(data)
                archive.addfile(entry, io.BytesIO(data))

    def folder(path: Path, side: int) -> None:
        for name, data in files(20_000, side):
            (path / name).parent.mkdir(parents=True, exist_ok=True)
            (path / name).write_bytes(data)

    for module, what, write in (
        ("zipfile", "zips of 100,000 files", zipped),
        ("tarfile", "tar files of 20,000 files", tarred),
    ):
        a, b = _pair(scratch, module, write)
        theirs = sum(_once(sys.executable, "-m", module, "--test", path) for path in (a, b))
        yield _diff(what, a, b, f"`{module} --test` of both", theirs, 2.5)
    a, b = _pair(scratch, "folder", folder)
    theirs = cost("diff", "-r", a, b, status=1).seconds
    yield _diff("folders of 20,000 files", a, b, "GNU diff", theirs, 10)


def _pair(scratch: Path, suffix: str, write: _Writer) -> tuple[Path, Path]:
    a, b = scratch / f"a.{suffix}", scratch / f"b.{suffix}"
    write(a, 0)
    write(b, 1)
    return a, b


def _diff(what: str, a: Path, b: Path, peer: str, theirs: float, target: float) -> Figure:
    ours = _once(_SHADERAUDIT, "diff", a, b, status=1)
    return Figure(f"`diff` of two {what}", peer, ours, theirs, "s", target)


def _once(*command: str | Path, status: int = 0) -> float:
    return cost(*command, status=status, runs=1).seconds
