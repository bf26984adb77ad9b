import struct
import subprocess

import pytest

import bitcode
from tests.support.artifacts import flipped, patched, statuses, summaries
from tests.support.objects import COFF, DLL, built
from tests.support.tools import newest

LATER = "-Wl,/timestamp:1700086400"


def marks(comparison):
    return {(f.kind, f.record, *f.clues) for f in comparison.findings}


def test_the_link_time_is_named_as_a_date():
    comparison = bitcode.compare(built(DLL), built(f"{DLL} {LATER}"))
    assert (comparison.impact, marks(comparison)) == ("debug", {("changed", "TIMESTAMP", "date")})
    assert "2023-11-14 22:13:20 UTC → 2023-11-15 22:13:20 UTC" in summaries(comparison)


def test_the_link_time_in_the_debug_directory_is_no_change_of_data():
    a, b = (built(f"{DLL} -Wl,/build-id {more}") for more in ("", LATER))
    comparison = bitcode.compare(a, b)
    assert (comparison.impact, statuses(comparison)[".rdata"]) == ("debug", "different")


def test_the_time_in_an_object_file_is_named_as_a_date():
    a, b = built(COFF), built(f"{COFF} -mincremental-linker-compatible")
    comparison = bitcode.compare(a, b)
    assert (comparison.impact, marks(comparison)) == ("debug", {("changed", "TIMESTAMP", "date")})


def test_the_hash_of_brepro_is_not_taken_for_a_date():
    flags = DLL.replace("/timestamp:1700000000", "/Brepro")
    comparison = bitcode.compare(built(flags), built(flags, ("77", "91")))
    assert marks(comparison) == {("changed", "FUNCTION"), ("derived", "BUILD_ID", "build_id")}


def test_the_path_and_the_id_of_the_pdb_are_named():
    a, b = (built(f"{DLL} -g -Wl,/pdbaltpath:{name}.pdb") for name in ("one", "two"))
    comparison = bitcode.compare(a, b)
    assert comparison.impact == "debug"
    assert "the PDB's path differs: one.pdb → two.pdb" in summaries(comparison)
    alone = bitcode.compare(a, flipped(a, a.index(b"RSDS") + 4))
    assert marks(alone) == {("changed", "BUILD_ID", "build_id")}


def test_a_checksum_is_derived_only_if_it_is_right():
    a, b = (built(f"{DLL} -Wl,/release {more}") for more in ("", LATER))
    assert ("derived", "CHECKSUM") in marks(bitcode.compare(a, b))
    field = int.from_bytes(b[60:64], "little") + 88
    assert bitcode.compare(a, flipped(b, field)).impact == "code"


def test_longer_dwarf_in_a_dll_is_debug():
    flags = f"{DLL} -gdwarf -Wl,/debug:dwarf,/pdbaltpath:a.pdb"
    a, b = (built(f"{flags} -fdebug-compilation-dir=/{'x' * size}") for size in (1, 5000))
    assert bitcode.compare(a, b).impact == "debug"


def test_the_tools_in_a_rich_header_are_provenance():
    def with_tools(build):
        key, data = 0x12345678, built(DLL)
        words = [int.from_bytes(b"DanS", "little"), 0, 0, 0, 0x104 << 16 | build, 3]
        rich = struct.pack("<6I4sI", *(word ^ key for word in words), b"Rich", key)
        return patched(data, 0x50, rich.ljust(data[60] - 0x50, b"\0"))

    comparison = bitcode.compare(with_tools(30133), with_tools(30134))
    assert (comparison.impact, marks(comparison)) == ("debug", {("changed", "PRODUCER")})


def test_names_that_differ_in_an_anonymous_namespace_are_renamed(tmp_path):
    def build(name):
        source = "namespace { [[gnu::noinline]] int f(int x) { return x * x; } }"
        (tmp_path / name).write_text(f"{source} int g(int x) {{ return f(x) + 1; }}")
        command = [newest("clang"), *COFF.split(), "-O1", name, "-o", "-"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, check=True).stdout

    found = marks(bitcode.compare(build("a.cpp"), build("b.cpp")))
    assert found == {("renamed", "SYMBOL", "path"), ("changed", "SOURCE_FILENAME", "path")}


def test_another_target_for_control_flow_guard_is_code():
    def build(name):
        return built(COFF, ("int lo", f'__asm__(".section .gfids$y; .symidx {name}"); int lo'))

    assert "symbols ['level'] → ['idle']" in summaries(
        bitcode.compare(*map(build, ("level", "idle")))
    )


@pytest.mark.slow
def test_an_object_with_more_sections_and_relocations_than_16_bits_count(tmp_path):
    def build(last):
        lines = [f'.section .data${n},"w"' for n in range(65_400)]
        (tmp_path / "big.s").write_text(
            "\n".join([*lines, *[".quad x"] * 66_000, f".quad {last}\n"])
        )
        command = [newest("clang"), *COFF.split(), "big.s", "-o", "-"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, check=True).stdout

    a = build("x")
    assert a.startswith(b"\0\0\xff\xff")
    assert bitcode.inspect(a).sections[-2].record_counts == (("RELOCATION", 66_001),)


def test_a_member_of_an_import_library_has_a_link_time_and_names():
    def member(seconds, name):
        names = name + b"\0game.dll\0"
        return struct.pack("<HHHHIIHH", 0, 0xFFFF, 0, 0x8664, seconds, len(names), 0, 4) + names

    a = member(1700000000, b"level")
    assert marks(bitcode.compare(a, member(1700000001, b"level"))) == {
        ("changed", "TIMESTAMP", "date")
    }
    assert '"level" → "idle"' in summaries(bitcode.compare(a, member(1700000000, b"idle")))
