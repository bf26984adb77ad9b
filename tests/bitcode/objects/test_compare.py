"""What holds for every format of object file and program."""

import re
import subprocess
from random import Random

import pytest

import bitcode
from tests.support.artifacts import flipped, recorded, statuses, summaries
from tests.support.objects import (
    AMDGPU,
    COFF,
    DLL,
    DYLIB,
    ELSEWHERE,
    LIBRARY,
    MACHO,
    built,
    samples,
)
from tests.support.tools import newest

OBJECTS = {
    "coff": COFF,
    "coff with comdats": f"{COFF} -xc++ -ffunction-sections -Xclang -cfguard",
    "mingw": f"{COFF} --target=i686-w64-mingw32",
    "mach-o": f"{MACHO} -xc++ -femit-dwarf-unwind=always",
    "mach-o for arm64": f"{MACHO} --target=arm64-apple-macos12",
}
ALL = OBJECTS | {"dll": DLL, "dylib": DYLIB}
HOLDERS = {"elf": "-c", "so": LIBRARY, "coff": COFF, "mach-o": MACHO, "dylib": DYLIB}
HOLDERS["dll"] = f"{DLL},/export:terrain"


def of_code(comparison):
    return [finding for finding in comparison.findings if finding.impact == "code"]


def holding(flags, data, after=""):
    array = f"const unsigned char terrain[] = {{{', '.join(map(str, data))}}}; {after}"
    return built(flags, ("int table", f"{array} int table"))


@pytest.mark.parametrize("name", ALL)
def test_the_function_whose_code_differs_is_named_and_no_other(name):
    (finding,) = of_code(bitcode.compare(built(ALL[name]), built(ALL[name], ("* 77", "* 91"))))
    (function,) = finding.functions
    assert (finding.record, "level" in function) == ("FUNCTION", True)


@pytest.mark.parametrize("name", [*OBJECTS, "dylib"])
def test_debug_info_and_its_folder_are_debug(name):
    plain, here, there = (built(f"{ALL[name]} {more}") for more in ("", "-g", f"-g {ELSEWHERE}"))
    assert bitcode.compare(plain, here).impact == "debug"
    moved = bitcode.compare(here, there)
    assert moved.impact == "debug"
    assert "/src/another" in summaries(moved)


@pytest.mark.parametrize("name", OBJECTS)
def test_equal_bytes_that_call_another_function_are_code(name):
    edit = "hi(x) + lo(x)", "lo(x) + hi(x)"
    (finding,) = of_code(bitcode.compare(built(ALL[name]), built(ALL[name], edit)))
    assert (finding.record, "idle" in finding.functions[0]) == ("RELOCATION", True)


@pytest.mark.parametrize("name", ["coff", "mach-o"])
def test_functions_in_another_order_are_permuted_whatever_their_padding(name):
    level = "int level(int x) { return lo(x) * 77; }\n"
    idle = "int idle(int x) { return hi(x) + lo(x); }\n"
    flags = ALL[name].replace("-xc++", "")
    comparison = bitcode.compare(built(flags), built(flags, (level + idle, idle + level)))
    assert {finding.kind for finding in of_code(comparison)} == {"permuted"}


@pytest.mark.parametrize("name", HOLDERS)
def test_a_shader_inside_is_compared_as_a_shader(name):
    old, new = recorded("dxil-debug-permuted")
    a, b = holding(HOLDERS[name], old), holding(HOLDERS[name], new)
    comparison = bitcode.compare(a, b)
    first = comparison.findings[0]
    assert (comparison.impact, first.kind, first.part) == ("debug", "permuted", "ILDB")
    assert first.member[0].lstrip("_") == "terrain"
    assert "different" in statuses(comparison).values()
    (_, shader) = bitcode.unpack(a)
    assert (shader.name.lstrip("_"), shader.data) == ("terrain", old)


@pytest.mark.parametrize("name", ["elf", "dll"])
def test_a_byte_beside_a_shader_is_code(name):
    old, new = recorded("dxil-debug-permuted")
    a, b = holding(HOLDERS[name], old + b"1"), holding(HOLDERS[name], new + b"2")
    comparison = bitcode.compare(a, b)
    assert (comparison.impact, "global.kFloor" in summaries(comparison)) == ("code", True)


def test_a_gpu_object_in_an_array_is_compared_by_function():
    a, b = (holding("-c", built(AMDGPU, ("77", gain))) for gain in ("77", "91"))
    (finding,) = bitcode.compare(a, b).findings
    assert (finding.member, finding.functions) == (("terrain",), ("level",))


@pytest.mark.parametrize("flags", [LIBRARY, DLL])
def test_what_follows_a_program_is_compared_in_its_own_format(flags):
    a, b = (built(flags) + shader for shader in recorded("dxil-debug-permuted"))
    comparison = bitcode.compare(a, b)
    assert (comparison.impact, comparison.findings[0].part) == ("debug", "ILDB")


def stripped(data):
    """What LLVM keeps of a file that it writes anew without debug info or unused symbols."""
    command = [newest("llvm-objcopy"), "--strip-debug", "--remove-section=.comment", "-", "-"]
    return subprocess.run(command, input=data, capture_output=True).stdout


def listing(data):
    """Each section's bytes and relocations, as LLVM reads them."""
    command = [newest("llvm-objdump"), "--full-contents", "--reloc", "-"]
    text = subprocess.run(command, input=stripped(data), capture_output=True).stdout
    # These hold indexes, which shift when debug info alone kept a symbol alive.
    tables = rb"\.(symtab|strtab|c?rela?\.|group|llvm_addrsig)"
    return re.sub(rb"Contents of section " + tables + rb".*\n( .*\n)*", b"", text)


@pytest.mark.slow
@pytest.mark.parametrize("file_format", ["elf", "coff", "pe", "mach-o"])
def test_any_changed_byte_is_accounted_for_and_harmless_only_if_llvm_agrees(file_format):
    random, impacts = Random(25), set()
    for data in samples(file_format):
        expected, checked = listing(data), 0
        assert b"Contents of section" in expected
        used = [at for at in range(len(data)) if any(data[at - 8 : at + 8])]
        for at in random.sample(used, 40):
            other = flipped(data, at, random.randrange(8))
            comparison = bitcode.compare(data, other)
            impacts.add(comparison.impact)
            assert not comparison.identical
            assert not any(w in summaries(comparison) for w in ("failed with", "no record")), at
            is_stamp = comparison.findings[0].record in ("BUILD_ID", "TIMESTAMP", "PDB_NAME")
            if comparison.impact in ("encoding", "debug") and not is_stamp and checked < 4:
                checked += 1
                # LLVM gives nothing for a file whose debug info or unused offsets it rejects.
                assert listing(other) in (expected, b""), at
    assert impacts >= {"debug", "code"}
