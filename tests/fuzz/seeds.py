"""Real compiler output for the fuzzer to start from."""

from bitcode.dxbc.container import read_container
from bitcode.dxbc.pdb import read_pdb
from tests.support.artifacts import RAYS, SURFACE, compiled, parts_of
from tests.support.objects import AMDGPU, archived, built, bundled
from tests.support.tools import PAIRS


def recorded(pattern):
    return [path.read_bytes() for path in sorted(PAIRS.glob(pattern))]


def modules():
    found = [part for data in recorded("*/a.dxil") for part in read_container(data).parts]
    return recorded("*/*.bc") + [part.bitcode for part in found if part.bitcode]


def headers():
    arrays = (", ".join(f"{byte:#04x}" for byte in data) for data in recorded("*/a.spv"))
    return [f"#if 0\n; code\n#endif\nconst BYTE g[] = {{{a}}};\n".encode() for a in arrays]


def objects():
    return [
        built("-c -g -gz"),
        built("-c -xc++ -ffunction-sections"),
        built("-c --target=i386-linux"),
        built("-c --target=powerpc-linux"),
        built("-shared -fPIC -nostdlib -Wl,--build-id,-z,noseparate-code,-z,norelro"),
    ]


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
