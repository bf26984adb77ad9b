"""Artifacts for the tests of bitcode/: compiled live, or put together byte by byte."""

import shutil
import struct
import tempfile
from functools import cache
from pathlib import Path

from bitcode.dxbc.container import read_container
from bitcode.dxbc.pdb import MAGIC
from tests.support.compilers import dxc
from tests.support.tools import PAIRS, ROOT

SHADERS = ROOT / "tests" / "data" / "shaders"
SURFACE = "surface.hlsl -T ps_6_0 -E main"
RAYS = "rays.hlsl -T lib_6_3"


@cache
def compiled(command, output="out", edit=("", "")):
    """One output of `dxc COMMAND -Fo out`, after replacing text in the source."""
    args = command.split()
    with tempfile.TemporaryDirectory() as folder:
        source = Path(shutil.copy(SHADERS / args[0], folder))
        source.write_bytes(source.read_bytes().replace(*map(str.encode, edit)))
        dxc([*args, "-Fo", "out"], folder)
        return Path(folder, output).read_bytes()


def recorded(case):
    """Both sides of a recorded pair."""
    return tuple(next((PAIRS / case).glob(f"{side}.*")).read_bytes() for side in "ab")


def parts_of(data):
    return {part.name: part.data for part in read_container(data).parts}


def container(parts, *, digest=bytes(16), gap=b""):
    """A container of the given parts, with `gap` after each."""
    parts = list(parts.items() if isinstance(parts, dict) else parts)
    offsets, body = [], b""
    for name, data in parts:
        offsets.append(32 + 4 * len(parts) + len(body))
        body += name.encode() + struct.pack("<I", len(data)) + data + gap
    size = 32 + 4 * len(parts) + len(body)
    return (
        struct.pack(f"<4s16sHHII{len(parts)}I", b"DXBC", digest, 1, 0, size, len(parts), *offsets)
        + body
    )


def pdb(streams, *, first_block=3):
    """An MSF file of 512-byte blocks: header, block map, directory, then the streams."""
    numbers, body = [], bytes(512 * (first_block - 3))
    for stream in streams:
        for at in range(0, len(stream), 512):
            numbers.append(3 + len(body) // 512)
            body += stream[at : at + 512].ljust(512, b"\0")
    words = [len(streams), *map(len, streams), *numbers]
    directory = struct.pack(f"<{len(words)}I", *words)
    header = MAGIC + struct.pack("<6I", 512, 1, 3 + len(body) // 512, len(directory), 0, 1)
    blocks = header, struct.pack("<I", 2), directory
    return b"".join(block.ljust(512, b"\0") for block in blocks) + body


def patched(data, at, new):
    return data[:at] + new + data[at + len(new) :]


def flipped(data, at, bit=0):
    return patched(data, at, bytes([data[at] ^ 1 << bit]))


def summaries(comparison, part=None):
    return "\n".join(f.summary for f in comparison.findings if part in (None, f.part))


def statuses(comparison):
    return {part.name: part.status for part in comparison.parts}
