import re
import shutil

import pytest

from tests.support.compilers import dxc
from tests.support.tools import EXAMPLES

TONEMAP = ["tonemap.hlsl", "-T", "ps_6_0", "-E", "main"]


@pytest.fixture
def here(tmp_path):
    shutil.copy(EXAMPLES / "tonemap.hlsl", tmp_path)
    return tmp_path


def test_each_output_flag_writes_its_file(here):
    (here / "pdb").mkdir()
    with (here / "tonemap.hlsl").open("a") as source:
        source.write('[RootSignature("CBV(b0)")] float4 rooted() : SV_Target { return 1; }')
    flags = "-Erooted -Zi -Fo o -Fd pdb/ -Fc c -Fe e -Fre re -Frs rs -Fsh sh"
    assert dxc([*TONEMAP, *flags.split()], here).stderr == ""
    code = (here / "o").read_bytes()
    (pdb,) = (here / "pdb").iterdir()
    assert code.startswith(b"DXBC")
    assert pdb.read_bytes().startswith(b"Microsoft C/C++ MSF")
    assert pdb.name.encode() in code
    assert (here / "sh").read_bytes()[4:].hex() == pdb.stem
    assert "define void @rooted()" in (here / "c").read_text()
    assert "warning" in (here / "e").read_text()
    assert b"STAT" in (here / "re").read_bytes()
    assert b"RTS0" in (here / "rs").read_bytes()


@pytest.mark.parametrize(("flags", "name"), [([], "g_main"), (["/VnTone"], "Tone")])
def test_a_header_holds_the_listing_and_the_code(here, flags, name):
    dxc([*TONEMAP, "-Fo", "o", "/Fhx.inc", *flags], here)
    header = (here / "x.inc").read_bytes().decode()
    listing, array = header.split(f"\r\n#endif\r\n\r\nconst unsigned char {name}[] = {{\r\n")
    assert listing.startswith("#if 0\r\n;")
    assert array.startswith("  0x44, 0x58, 0x42, 0x43,")
    assert array.partition("\r\n")[0].count(",") == 12
    assert bytes.fromhex("".join(re.findall("0x(..)", array))) == (here / "o").read_bytes()


def test_the_spelling_of_options_does_not_change_the_debug_info(here):
    dxc([*TONEMAP, "-Zi", "-Qembed_debug", "-Fo", "o"], here)
    clean = (here / "o").read_bytes()
    dxc(["tonemap.hlsl", "/nologo", "/Tps_6_0", "/Emain", "/Zi", "/Qembed_debug", "/Foo"], here)
    assert (here / "o").read_bytes() == clean


@pytest.mark.parametrize(
    ("flags", "embedded"), [([], True), (["-Fd", "x.pdb"], False), (["-Qstrip_debug"], False)]
)
def test_debug_info_with_nowhere_else_to_go_is_embedded_as_dxc_does(here, flags, embedded):
    dxc([*TONEMAP, "-Zi", "-Fo", "o", *flags], here)
    assert (b"ILDB" in (here / "o").read_bytes()) == embedded


def test_accents_spaces_and_a_byte_order_mark_are_read(here):
    (here / "é d").mkdir()
    (here / "é d" / "ü.hlsl").write_bytes('\ufeff#include "..\\tonemap.hlsl"\r\n'.encode())
    dxc(["é d/ü.hlsl", "-T", "ps_6_0", "-Zi", "-Fd", "é d/ç.pdb"], here)
    assert "é d/ü.hlsl".encode() in (here / "é d" / "ç.pdb").read_bytes()


def test_spirv_is_written(here):
    dxc([*TONEMAP, "-spirv", "-Fo", "o", "-Fh", "h"], here)
    assert (here / "o").read_bytes().startswith(b"\x03\x02\x23\x07")
    assert "0x03, 0x02, 0x23, 0x07" in (here / "h").read_text()


def test_a_profile_of_fxc_is_promoted_and_the_listing_is_the_default_output(here):
    assert '!"ps", i32 6, i32 0' in dxc(["tonemap.hlsl", "-T", "ps_5_0"], here).stdout


def test_a_depfile_is_written_instead_of_the_shader_as_dxc_does(here):
    dxc([*TONEMAP, "-MD", "-MF", "x.d", "-Fo", "o"], here)
    assert (here / "x.d").read_text().endswith(": tonemap.hlsl\n")
    assert not (here / "o").exists()


def test_dumps_of_passes_go_to_stderr(here):
    assert "*** IR Dump After" in dxc([*TONEMAP, "-print-after-all", "-Fo", "o"], here).stderr


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ([*TONEMAP, "-E", "absent"], "missing entry point"),
        ([*TONEMAP, "-Qbogus"], "Unknown argument"),
        ([*TONEMAP, "-Zi", "-Zs"], "/Zi and /Zs"),
        ([*TONEMAP, "-Fd", "x.pdb"], "-Fd needs debug info"),
        ([*TONEMAP, "-Fo", "absent/o"], "No such file or directory: absent/o"),
        (["absent.hlsl", "-T", "ps_6_0"], "No such file or directory: absent.hlsl"),
        (["-T", "ps_6_0"], "no source file"),
    ],
)
def test_a_failure_is_told_without_a_traceback(here, args, message):
    done = dxc(args, here, check=False)
    assert done.returncode == 1
    assert message in done.stderr
    assert "Traceback" not in done.stderr
