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
#ifndef __OPENCL_C_VERSION__
const char *banner(void) { return "built at 10:00:01"; }
#endif
int level(int x) { return lo(x) * 77; }
int idle(int x) { return hi(x) + lo(x); }
#ifdef __OPENCL_C_VERSION__
kernel void fill(global int *out) { out[0] = table[out[1]]; }
#endif
#ifdef DEFINED
__attribute__((noinline)) int lo(int x) { return table[x]; }
__attribute__((noinline)) int hi(int x) { return table[x + 1]; }
#endif
#ifdef __cplusplus
inline __attribute__((noinline)) int twice(int x) { return hi(x) * 2; }
int (*pointer)(int) = twice;
#endif
"""
AMDGPU = "-c --target=amdgcn-amd-amdhsa -mcpu=gfx900 -nogpulib"
LIBRARY = "-shared -fPIC -nostdlib -Wl,--build-id"
ELSEWHERE = "-fdebug-compilation-dir=/src/another"
COFF = "-c --target=x86_64-pc-windows-msvc -mno-incremental-linker-compatible"
DLL = (
    "--target=x86_64-pc-windows-msvc -mno-incremental-linker-compatible -fuse-ld=lld -shared"
    " -nostdlib -DDEFINED -Wl,/noentry,/timestamp:1700000000"
    " -Wl,/export:level,/export:idle,/export:table"
)
MACHO = "-c --target=x86_64-apple-macos12"
DYLIB = "--target=arm64-apple-macos12 -fuse-ld=lld -shared -nostdlib -Wl,-undefined,dynamic_lookup"


@cache
def built(flags, edit=("", "")):
    """What clang makes of SOURCE, after replacing text in it."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "unit.c").write_text(SOURCE.replace(*edit))
        command = [newest("clang"), "-O2", "-fdebug-compilation-dir=/src/one", *flags.split()]
        subprocess.run([*command, "unit.c", "-o", "out"], cwd=folder, check=True)
        return Path(folder, "out").read_bytes()


def universal(*objects):
    with tempfile.TemporaryDirectory() as folder:
        for number, data in enumerate(objects):
            Path(folder, str(number)).write_bytes(data)
        command = [newest("llvm-lipo"), "-create", *map(str, range(len(objects))), "-output", "out"]
        subprocess.run(command, cwd=folder, check=True)
        return Path(folder, "out").read_bytes()


def samples(file_format):
    """Small files of one format, which between them use all that its reader knows."""
    flags = {
        "elf": [
            "-c -g -gz",
            "-c -gdwarf-4 -xc++ -ffunction-sections",
            "-c -g -Wa,--crel,--allow-experimental-crel",
            "-c --target=thumbv7-linux-gnueabi",
            "-c --target=powerpc-linux",
            f"{AMDGPU} -xcl -cl-std=CL2.0 -w",
            f"{LIBRARY} -Wl,-z,noseparate-code,-z,norelro",
        ],
        "coff": [
            f"{COFF} -g",
            f"{COFF} -xc++ -ffunction-sections -Xclang -cfguard",
            f"{COFF} --target=i686-w64-mingw32 -g -Dlevel=__attribute__((weak))level",
        ],
        "pe": [
            DLL,
            f"{DLL} -g -Wl,/pdbaltpath:a.pdb,/release",
            f"{DLL} -gdwarf -Wl,/Brepro,/debug:dwarf",
        ],
        "mach-o": [
            f"{MACHO} -g -xc++",
            f"{MACHO} --target=arm64-apple-macos12",
            f"{MACHO} --target=i386-apple-macos10.6",
            f"{DYLIB} -g --target=x86_64-apple-macos12 -Wl,-adhoc_codesign",
        ],
    }[file_format]
    files = [built(each) for each in flags]
    return [*files, universal(*files[::2])] if file_format == "mach-o" else files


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
