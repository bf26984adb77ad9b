import struct
import zlib

import pytest

import bitcode
from bitcode.dxbc.entries import Entry, compare_entries
from bitcode.dxbc.pdb import read_pdb
from tests.support.artifacts import (
    SURFACE,
    compiled,
    container,
    flipped,
    parts_of,
    patched,
    pdb,
    statuses,
    summaries,
)

FULL = f"{SURFACE} -Zi -Qstrip_debug -Fd out.pdb"
SLIM = f"{SURFACE} -Zs -Fd out.pdb"


def debug_file(command, **options):
    return compiled(command, "out.pdb", **options)


@pytest.mark.parametrize("command", [FULL, SLIM, f"{FULL} -Zss"])
def test_an_edited_comment_is_a_diff_of_the_source(command):
    a, b = debug_file(command), debug_file(command, edit=("a knob", "a dial"))
    comparison = bitcode.compare(a, b)
    assert comparison.impact == ("unknown" if command == SLIM else "debug")
    finding = next(f for f in comparison.findings if f.part == "SRCI")
    assert "surface.hlsl differs in 1 line: line 1" in finding.summary
    assert [row.context for row in finding.rows] == [False, True, True]
    assert "a dial" in finding.rows[0].b


@pytest.mark.parametrize("other", [FULL, f'{SLIM} -DTEXTURES="9"', f"{SLIM} -Zss"])
def test_a_slim_pdb_never_says_that_the_code_is_identical(other):
    comparison = bitcode.compare(debug_file(SLIM), debug_file(other))
    assert comparison.impact == "unknown"
    assert "no code to compare" in comparison.findings[0].summary


def test_many_sources_that_differ_share_a_finding():
    a, b = ([Entry("SOURCE", f"{n}.hlsli", {}, text) for n in range(30)] for text in ("\n", "\r\n"))
    findings = compare_entries(a, b, part="SRCI", impact=bitcode.Impact.DEBUG)
    assert len(findings) == 9
    assert findings[-1].summary == "22 more files differ: 8.hlsli, 9.hlsli, 10.hlsli, …"


def test_an_added_argument_is_named():
    comparison = bitcode.compare(debug_file(SLIM), debug_file(f"{SLIM} -DUNUSED=7"))
    assert summaries(comparison, "SRCI") == "only in B: argument -D: value UNUSED=7"


@pytest.mark.parametrize(("command", "status"), [(FULL, "derived"), (SLIM, "different")])
def test_the_pdbs_of_different_code_differ_in_code(command, status):
    comparison = bitcode.compare(debug_file(command), debug_file(command, edit=("1.5", "2.5")))
    assert (comparison.impact, statuses(comparison)["HASH"]) == ("code", status)
    assert summaries(comparison, "PDB") == "the PDB's id is the shader hash"


def test_a_pdb_under_priv_is_opened():
    shader = parts_of(compiled(SURFACE))
    a, b = (container(shader | {"PRIV": debug_file(c)}) for c in (SLIM, f"{SLIM} -DUNUSED=7"))
    comparison = bitcode.compare(a, b)
    assert (comparison.impact, statuses(comparison)["PRIV"]) == ("debug", "different")
    assert summaries(comparison).startswith("in its SRCI: only in B: argument -D")
    assert bitcode.compare(container(shader), a).impact == "debug"
    assert bitcode.has_debug_info(a)


def test_streams_in_other_blocks_are_encoding():
    streams = read_pdb(debug_file(SLIM)).streams
    assert bitcode.compare(pdb(streams), pdb(streams, first_block=7)).impact == "encoding"


def test_no_flipped_bit_around_the_container_is_lost():
    info = read_pdb(debug_file(SLIM)).streams[1]
    a, b = (pdb([b"", info, b"", b"", b"", container({"SDBG": text})]) for text in (b"a", b"b"))
    for at in [*range(60), *range(512, 520), *range(1024, 1064), *range(1536, 1600), len(b) - 1]:
        comparison = bitcode.compare(a, flipped(b, at))
        assert {finding.part for finding in comparison.findings} != {"SDBG"}, at
        assert "failed with" not in summaries(comparison)


@pytest.mark.parametrize(
    ("at", "word", "message"),
    [
        (20, 0, "magic number"),
        (32, 0, "blocks of 0 bytes"),
        (44, 1 << 31, "cut short"),
        (1024, 1 << 31, "too many"),
        (1024 + 24, 1 << 31, "cut short"),
        (1024 + 28, 2, "uses block 2 twice"),
        (1024 + 32, 3, "uses block 3 twice"),
        (1024 + 28, 1 << 31, "points outside"),
    ],
)
def test_a_hostile_directory_is_refused(at, word, message):
    good = pdb([b""] * 5 + [container({"SDBG": bytes(600)})])
    with pytest.raises(bitcode.BitcodeError, match=message):
        read_pdb(patched(good, at, struct.pack("<I", word)))


@pytest.mark.parametrize(
    ("declared", "message"), [(100, "another size"), (1 << 30, "limit of 32 MiB")]
)
def test_a_zlib_bomb_is_not_inflated(declared, message):
    packer = zlib.compressobj(1)
    block = packer.compress(bytes(1 << 20)) + packer.flush(zlib.Z_FULL_FLUSH)
    bomb = block + block[2:] * 1023
    section = struct.pack("<IHHIII", 0, 0, 1, len(bomb), declared, 1) + bomb
    part = struct.pack("<IHHIHH", 0, 0, 1, 8 + len(section), 0, 0) + section
    comparison = bitcode.compare(container({"SRCI": part}), container({"SRCI": bytes(8)}))
    assert comparison.impact == "unknown"
    assert message in summaries(comparison)
