"""Real compiler output for the fuzzer to start from."""

import struct

from bitcode.dxbc.container import read_container
from bitcode.dxbc.pdb import read_pdb
from tests.support import objects
from tests.support.artifacts import RAYS, SURFACE, compiled, container, parts_of
from tests.support.objects import AMDGPU, archived, built, bundled
from tests.support.packs import COMPRESSORS, as_arrays, packed, tarred, zipped
from tests.support.tools import PAIRS


def recorded(pattern):
    return [path.read_bytes() for path in sorted(PAIRS.glob(pattern))]


def modules():
    found = [part for data in recorded("*/a.dxil") for part in read_container(data).parts]
    return recorded("*/*.bc") + [part.bitcode for part in found if part.bitcode]


def with_sources():
    """Shaders and PDBs that hold their source, in each way that a compiler embeds it."""
    ways = ("source -fspv-debug=tool", "source -fspv-target-env=vulkan1.1", "vulkan-with-source")
    return [
        compiled(f"{SURFACE} -Zi -Qembed_debug -D GAIN=2"),
        *(compiled(f"{SURFACE} {flag} -Fd out.pdb", "out.pdb") for flag in ("-Zi", "-Zs")),
        *(compiled(f"{SURFACE} -spirv -fspv-debug={way}") for way in ways),
        *recorded("*/a.spv"),
    ]


def sources():
    shader = _smallest_shader()
    items = ", ".join(f"{byte:#04x}" for byte in shader)
    words = ",".join(f"{word:#010x}" for (word,) in struct.iter_unpack("<I", shader))
    escapes = "".join(f"\\x{byte:02x}" for byte in shader)
    return [
        as_arrays({"first": shader, "second": bytes(range(20))}),
        f'#if 0\n; code\n#endif\nconst BYTE g[] = {{{items}}}; /*c*/ s = R"(a)";\n'.encode(),
        f"// 14.0\n{words}\n".encode(),
        f"pub static X: [u8; {len(shader)}] = [{items}];\nconst C: char = 'a';\n".encode(),
        f'#include <a/b.h>\nconst char x[] = "{escapes}";\n'.encode(),
    ]


def texts():
    return [b"one\ntwo, three,\n/a/path/x.c 2024-05-01\n\nfour {\n}\n", b"\xef\xbb\xbfa b\r\nc\r\n"]


def _smallest_shader():
    return min(recorded("*/*.spv"), key=len)


def zips():
    members = {"a/one.txt": b"one\n" * 9, "a/": b"", "é.bin": b"\0\1"}
    extra = bytes.fromhex("5554050003000000607578 0b000104e803000004e8030000")
    return [
        *(zipped(members, method) for method in (0, 8, 12, 14)),
        zipped(members, streamed=True, extra=extra, comment=b"c"),
        zipped({"inner.zip": zipped(members, 0)}, 0, zip64=True),
    ]


def tars():
    members = {"long/" * 30 + "é.txt": b"one\n", "two": b"\0\1"}
    layouts = [tarred(members, layout, mtime=1.5) for layout in (1, 2)]
    links = tarred({"link": b""}, type=b"2", linkname="to/" * 40)
    return [data.rstrip(b"\0") + bytes(1024) for data in (*layouts, links)]


def streams():
    found = [compress(b"one\ntwo\n" * 9) for compress in COMPRESSORS.values()]
    return [*found, *(stream * 2 for stream in found)]


def packs():
    shader, module = _smallest_shader(), min(recorded("*/*.bc"), key=len)
    squeezed = {name: COMPRESSORS[name](shader) for name in ("gzip", "zstd", "lz4", "zlib")}
    return [
        packed({"a.spv": shader, "b.dxil": container({"SFI0": bytes(8)})}),
        packed(squeezed),
        b"\0" + module + shader,
    ]


def programs(format_id):
    return objects.samples(format_id)


def archives():
    members = {"a_name_too_long_for_the_header.o": built("-c"), "notes.txt": b"odd"}
    kinds = [archived(members, f"--format={kind}") for kind in ("gnu", "bsd", "coff")]
    return [*kinds, archived({"inner.a": archived({"x": b"\0"})}), bundled(built(AMDGPU))]


def parts(name):
    """Each distinct part of that name, in shaders, libraries and PDBs."""
    files = [
        compiled(f"{SURFACE} -D SIGNED"),
        compiled(f"{SURFACE} -D SIGNED -force-rootsig-ver rootsig_1_0"),
        compiled(RAYS),
        compiled(f"{RAYS} -DGROUPS"),
        compiled("rays.hlsl -T lib_6_8 -disable-payload-qualifiers"),
        read_pdb(compiled(f"{SURFACE} -Zs -D GAIN=2 -Fd out.pdb", "out.pdb")).container,
        *(read_pdb(data).container for data in recorded("*/*.pdb")),
    ]
    return sorted({parts_of(data).get(name) for data in files} - {None})
