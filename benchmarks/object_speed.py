"""Times `diff` and `inspect` where nothing can be skipped: code that differs throughout.

Each figure is the processor time of a whole process and its children, the least of a few runs.
"""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from random import Random

from benchmarks.bitcode_speed import CONTAINERS, PATTERNS, cost, llvm_program, size_of
from benchmarks.figure import Figure

_SHADERAUDIT = Path(sys.executable).parent / "shaderaudit"
_FUNCTIONS = 100_000


def figures(scratch: Path) -> Iterator[Figure]:
    a, b = (module(scratch, level) for level in ("-O1", "-O2"))
    ours, theirs = cost(_SHADERAUDIT, "diff", a, b, status=1), cost("diffoscope", a, b, status=1)
    work = f"`diff` of two {size_of(b)} modules, compiled with -O1 and -O2"
    yield Figure(work, "diffoscope", ours.seconds, theirs.seconds, "s", 0.5)

    ours = cost(_SHADERAUDIT, "inspect", "--records", b)
    theirs = cost(llvm_program("llvm-bcanalyzer"), "--dump", b)
    work = f"`inspect --records` of a {size_of(b)} module"
    yield Figure(work, "llvm-bcanalyzer --dump", ours.seconds, theirs.seconds, "s", 8)

    a, b = (library(scratch, grown) for grown in (0, 40))
    ours = cost(_SHADERAUDIT, "diff", a, b, status=1)
    work = f"`diff` of two {size_of(b)} shared libraries, in which one function grew"
    yield Figure(work, "the limit", ours.seconds, 5.5, "s", 1)
    yield Figure(f"Memory for {work}", "the limit", ours.megabytes, 280, "MB", 1)


def module(scratch: Path, level: str) -> Path:
    (scratch / "large.cpp").write_text(CONTAINERS + PATTERNS)
    flags = "-std=c++17", level, "-g", "-flto=thin", "-c", "-w"
    command = [llvm_program("clang++"), *flags, "large.cpp", "-o", f"large{level}.bc"]
    subprocess.run(command, cwd=scratch, check=True)
    return scratch / f"large{level}.bc"


def library(scratch: Path, grown: int) -> Path:
    """A library in the proportions of a compiler's, with its symbols.

    One early function grows by `grown` bytes, which changes every call and pointer across it.
    """
    random = Random(0)
    names = [f"_ZN4llvm{random.getrandbits(256):x}Pass{n}Ev" for n in range(_FUNCTIONS)]
    lines = []
    for number, name in enumerate(names):
        calls = [f"call {random.choice(names)}" for _ in range(3)]
        filler = f".fill {random.randrange(200) + grown * (number == 1000) // 4}, 4, {number}"
        lines += [".text", ".p2align 4", f".type {name},@function", f"{name}:", ".cfi_startproc"]
        lines += [*calls, filler, "ret", ".cfi_endproc", f".size {name},.-{name}"]
        lines += [f".globl {name}; .protected {name}"] * (number % 4 == 0)
        lines += [".section .data.rel.ro", f".quad {name}, {random.choice(names)}"]
        lines += [".section .rodata", f'.asciz "message {random.getrandbits(256):x}"']
    (scratch / "library.s").write_text("\n".join([*lines, ""]))
    flags = "-shared", "-nostdlib", "-fuse-ld=lld", "-Wl,--build-id"
    command = [llvm_program("clang"), *flags, "library.s", "-o", f"library{grown}.so"]
    subprocess.run(command, cwd=scratch, check=True)
    return scratch / f"library{grown}.so"
