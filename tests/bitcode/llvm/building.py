"""Builds real modules for the tests, and compares them both ways round."""

import subprocess
import tempfile
from functools import cache
from pathlib import Path

from bitcode.budget import Budget
from bitcode.comparison import Kind
from bitcode.dxbc.container import read_container
from bitcode.llvm.compare import compare_bitcode
from tests.support import compilers
from tests.support.tools import newest, tool

SOURCES = Path(__file__).parent / "sources"
AMDGPU = ("-target", "amdgcn-amd-amdhsa", "-mcpu=gfx900", "-nogpulib")
WINDOWS = ("-target", "x86_64-pc-windows-msvc")
APPLE = ("-target", "arm64-apple-macos12")
OLD, NEW = "old", "new"
"""LLVM 16, whose debug records are calls, and the newest release installed."""


def program(name, release=NEW):
    return tool(f"{name}-16") if release == OLD else newest(name)


def run(name, *args, release=NEW, data=None, cwd=None):
    command = [program(name, release), *map(str, args)]
    done = subprocess.run(command, input=data, cwd=cwd, capture_output=True, timeout=120)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout


@cache
def clang(source, *flags, release=NEW, text=None):
    """`source` is a file in sources/, or the name under which to compile `text`."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, source).write_text(text or (SOURCES / source).read_text())
        fixed = ["-w", "-c", "-emit-llvm", "-fdebug-compilation-dir=/build", "-o", "-"]
        return run("clang", *fixed, *flags, source, release=release, cwd=folder)


@cache
def dxil(*flags, part="DXIL", text=None):
    """One bitcode part of sources/lights.hlsl, or of `text` under that name."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "lights.hlsl").write_text(text or (SOURCES / "lights.hlsl").read_text())
        target = [] if "-T" in flags else ["-T", "ps_6_0", "-E", "main"]
        compilers.dxc(["lights.hlsl", *target, *flags, "-Fo", "out.dxil"], folder)
        return part_of(Path(folder, "out.dxil").read_bytes(), part)


def ildb(*flags, text=None):
    return dxil("-Zi", "-Qembed_debug", *flags, part="ILDB", text=text)


def part_of(container, name):
    return next(part.bitcode for part in read_container(container).parts if part.name == name)


def assemble(text, release=NEW):
    return run("llvm-as", "-o", "-", data=text.encode(), release=release)


def compare(a, b):
    """Also holds every comparison to what must be true of all."""
    forward = compare_bitcode(a, b, budget=Budget(100))
    assert compare_bitcode(b, a, budget=Budget(100)).impact is forward.impact
    assert a != b and forward.findings
    assert len(forward.findings) < 50
    ranks = [finding.impact.rank for finding in forward.findings]
    assert ranks == sorted(ranks, reverse=True)
    for finding in forward.findings:
        if finding.kind in (Kind.CHANGED, Kind.RENAMED):
            assert not any(row.a == row.b for row in finding.rows if not row.context), finding
    return forward


def own_findings(comparison):
    return [finding for finding in comparison.findings if finding.kind is not Kind.DERIVED]


def only(comparison, record):
    (finding,) = [finding for finding in comparison.findings if finding.record == record]
    return finding


def assembled(text, *choices, release=NEW):
    """Two modules from one text, with each `@n` replaced by the two halves of choice n."""
    sides = [text, text]
    for number, choice in enumerate(choices, 1):
        sides = [side.replace(f"@{number}", half) for side, half in zip(sides, choice, strict=True)]
    return [assemble(side, release) for side in sides]


def variants(text, *choices, release=NEW):
    return compare(*assembled(text, *choices, release=release))
