"""Object files and archives for the tests of bitcode/, made by real compilers and archivers."""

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
#ifdef __HIP__
extern "C" __attribute__((global)) void scale(int *p) { *p *= 77; }
#endif
"""
HIP = (
    "-c -x hip --cuda-device-only --offload-arch=gfx900 -nogpuinc -nogpulib -cuid=fixed"
    " -fgpu-rdc --gpu-bundle-output"
)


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
