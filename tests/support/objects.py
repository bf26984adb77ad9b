"""Object files and archives for the tests of bitcode/, made by real compilers and archivers."""

import struct
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from tests.support.tools import newest

SOURCE = """
int lo(int), hi(int);
int table[4] = {1, 2, 3, 4};
const char *banner(void) { return "built at 10:00:01"; }
int level(int x) { return lo(x) * 77; }
int idle(int x) { return hi(x) + lo(x); }
#ifdef __cplusplus
inline __attribute__((noinline)) int twice(int x) { return hi(x) * 2; }
int (*pointer)(int) = twice;
#endif
"""
AMDGPU = "-c --target=amdgcn-amd-amdhsa -mcpu=gfx900 -nogpulib"


@cache
def built(flags, edit=("", "")):
    """What clang makes of SOURCE, after replacing text in it."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "unit.c").write_text(SOURCE.replace(*edit))
        command = [newest("clang"), "-O2", "-fdebug-compilation-dir=/src/one", *flags.split()]
        subprocess.run([*command, "unit.c", "-o", "out"], cwd=folder, check=True)
        return Path(folder, "out").read_bytes()


def archived(members, *options, modifiers="rcD"):
    with tempfile.TemporaryDirectory() as folder:
        for name, data in members.items():
            Path(folder, name).write_bytes(data)
        command = [newest("llvm-ar"), *options, modifiers, "out.a", *members]
        subprocess.run(command, cwd=folder, check=True)
        return Path(folder, "out.a").read_bytes()


def bundled(code_object):
    """An offload bundle as HIP has it: an empty host entry, and one GPU's code on a new page."""
    entries = {
        b"host-x86_64-unknown-linux": 0,
        b"hipv4-amdgcn-amd-amdhsa--gfx900": len(code_object),
    }
    table = b"".join(
        struct.pack("<3Q", 4096, size, len(id_)) + id_ for id_, size in entries.items()
    )
    header = b"__CLANG_OFFLOAD_BUNDLE__" + struct.pack("<Q", len(entries)) + table
    return header.ljust(4096, b"\0") + code_object
