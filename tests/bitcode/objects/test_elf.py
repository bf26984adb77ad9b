import struct
import subprocess
import sys
from io import BytesIO
from random import Random

import pytest
from elftools.elf.elffile import ELFFile

import bitcode
from tests.support.artifacts import flipped, patched, statuses, summaries
from tests.support.objects import AMDGPU, ELSEWHERE, LIBRARY, built, bundled
from tests.support.tools import ROOT, newest, tool

KINDS = [
    "-c",
    "-c -xc++ -ffunction-sections -fdata-sections",
    "-c --target=i386-linux",
    "-c --target=thumbv7-linux-gnueabi",
    "-c --target=powerpc-linux",
    "-c --target=riscv64",
    AMDGPU,
    LIBRARY,
]


def edited(flags, old, new):
    return bitcode.compare(built(flags), built(flags, (old, new)))


def of_code(comparison):
    return [finding for finding in comparison.findings if finding.impact == "code"]


def extent(data, name):
    section = ELFFile(BytesIO(data)).get_section_by_name(name)
    return range(section["sh_offset"], section["sh_offset"] + section["sh_size"])


@pytest.mark.parametrize("flags", KINDS)
def test_the_function_whose_code_differs_is_named_and_no_other(flags):
    comparison = edited(f"{flags} -g", "* 77", "* 91")
    (finding,) = of_code(comparison)
    assert (comparison.impact, finding.part, finding.record) == ("code", ".text", "FUNCTION")
    assert [name.removeprefix("_Z5")[:5] for name in finding.functions] == ["level"]
    assert "idle" not in repr(comparison.findings)


@pytest.mark.parametrize("flags", KINDS[:6] + KINDS[7:])
def test_debug_info_on_one_side_is_debug(flags):
    assert bitcode.compare(built(flags), built(f"{flags} -g")).impact == "debug"


@pytest.mark.parametrize("flags", ["-c", "-c -gz", "-c -fembed-bitcode=all", LIBRARY])
def test_another_build_folder_is_debug_and_shows_the_strings(flags):
    comparison = bitcode.compare(built(f"{flags} -g"), built(f"{flags} -g {ELSEWHERE}"))
    assert (comparison.impact, statuses(comparison)[".text"]) == ("debug", "identical")
    assert '"/src/one" → "/src/another"' in summaries(comparison, ".debug_str")
    assert statuses(comparison).get(".note.gnu.build-id", "derived") == "derived"


def test_equal_text_with_another_relocation_target_is_code():
    a, b = built("-c"), built("-c", ("hi(x) + lo(x)", "lo(x) + hi(x)"))
    span = extent(a, ".text")
    assert a[span.start : span.stop] == b[span.start : span.stop]
    (finding,) = bitcode.compare(a, b).findings
    assert (finding.impact, finding.record, finding.functions) == ("code", "RELOCATION", ("idle",))
    assert "hi-4 (R_" in finding.rows[0].a


def test_a_function_that_grew_does_not_blame_those_that_it_pushed_along():
    comparison = edited("-c", "lo(x) * 77", "lo(x) * lo(x + 1) * lo(x + 2)")
    assert [finding.functions for finding in of_code(comparison)] == [("level",)]
    assert statuses(comparison)[".symtab"] == statuses(comparison)[".eh_frame"] == "derived"


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("3, 4}", "3, 5}", "data that differs: table (from +0xc)"),
        ("10:00:01", "10:00:07", '"built at 10:00:01" → "built at 10:00:07"'),
        ("int idle", "__attribute__((weak)) int idle", "idle: binding global → weak"),
        ("int idle", "int busy", "symbols only in B: busy"),
    ],
)
def test_data_and_symbols_are_code(old, new, words):
    comparison = edited("-c", old, new)
    assert comparison.impact == "code"
    assert words in summaries(comparison)


@pytest.mark.parametrize("flags", ["-c", "-c -ffunction-sections"])
def test_functions_in_another_order_are_permuted(flags):
    level = "int level(int x) { return lo(x) * 77; }\n"
    idle = "int idle(int x) { return hi(x) + lo(x); }\n"
    assert {f.kind for f in of_code(edited(flags, level + idle, idle + level))} == {"permuted"}


@pytest.mark.parametrize(
    "name", ["level.llvm.{0}", "_ZN3lib5level17h{0:016x}E", "level.static.{0:x}"]
)
@pytest.mark.parametrize("flags", ["-c", "-c -ffunction-sections"])
def test_a_symbol_under_another_hash_is_renamed_and_still_compared(name, flags):
    def build(number, gain):
        label = name.format(number * 0x1234567890ABCDEF)
        head = f'int level(int) __asm__("{label}"); int level(int x) {{ return lo(x) * {gain}'
        return built(flags, ("int level(int x) { return lo(x) * 77", head))

    renamed = bitcode.compare(build(1, 77), build(3, 77))
    assert (renamed.impact, {f.kind for f in renamed.findings}) == ("code", {"renamed"})
    assert "<hash>" in summaries(renamed, ".symtab")
    changed = bitcode.compare(build(1, 77), build(3, 91))
    assert {f.kind for f in changed.findings} == {"renamed", "changed"}


def test_embedded_bitcode_is_compared_by_record():
    assert "i32 77 → i32 91" in summaries(edited("-c -fembed-bitcode=all", "77", "91"), ".llvmbc")


def test_the_function_in_a_hip_offload_bundle_is_named():
    a, b = bundled(built(AMDGPU)), bundled(built(AMDGPU, ("77", "91")))
    (finding,) = bitcode.compare(a, b).findings
    assert finding.functions == ("level",)
    assert "gfx900" in finding.summary


def test_btf_is_code_because_the_kernel_reads_it():
    flags = "-c -g --target=bpf"
    comparison = bitcode.compare(built(flags), built(f"{flags} {ELSEWHERE}"))
    assert ".BTF" in {finding.part for finding in of_code(comparison)}


def test_a_debug_section_that_code_refers_to_is_code():
    def build(word):
        data = f'.section .debug_mine; .Lmine: .ascii \\"{word}\\"; .data; .quad .Lmine; .text'
        return built("-c", ("int lo", f'__asm__("{data}"); int lo'))

    assert bitcode.compare(build("one"), build("two")).impact == "code"


@pytest.mark.parametrize(
    ("flags", "names"),
    [
        ("-c -g", [".text", ".rela.text", ".data", ".eh_frame", ".rela.eh_frame"]),
        (f"{LIBRARY} -g", [".text", ".dynsym", ".dynstr", ".dynamic", ".rela.plt", ".gnu.hash"]),
    ],
)
def test_no_flipped_bit_in_what_is_linked_or_loaded_hides_behind_debug_info(flags, names):
    a, b, random = built(flags), built(f"{flags} {ELSEWHERE}"), Random(1)
    for span in [range(4, 40), *(extent(b, name) for name in names)]:
        for at in random.choices(span, k=10):
            comparison = bitcode.compare(a, flipped(b, at, random.randrange(8)))
            assert comparison.impact in ("code", "unknown"), at
            assert "failed with" not in summaries(comparison)


def test_bytes_that_no_section_owns_are_unknown():
    a = built("-c")
    assert bitcode.compare(a, a + bytes(8)).impact == "encoding"
    assert bitcode.compare(a, a + b"tail").impact == "unknown"
    assert bitcode.compare(a, a[:-9]).impact == "unknown"


def test_sections_that_share_bytes_are_refused():
    good = built("-c")
    file = ELFFile(BytesIO(good))
    header = file["e_shoff"] + 64 * file.get_section_index(".data")
    bad = patched(good, header + 24, struct.pack("<Q", extent(good, ".text").start))
    with pytest.raises(bitcode.MalformedError, match="overlap"):
        bitcode.inspect(bad)


def test_an_empty_section_outside_the_file_is_not_layout():
    good = built("-c -ffunction-sections")
    file = ELFFile(BytesIO(good))
    offset = file["e_shoff"] + 64 * file.get_section_index(".text") + 24
    assert bitcode.compare(good, flipped(good, offset + 3)).impact == "unknown"


def test_inspect_lists_sections_symbols_and_relocations():
    sections = {each.name: each for each in bitcode.inspect(built("-c"), records=True).sections}
    assert any(line.startswith("table at 0x0, 16 bytes") for line in sections[".symtab"].records)
    assert sections[".rela.text"].record_counts == (("RELOCATION", 4),)


CREL = "-c -Wa,--crel,--allow-experimental-crel"
LABELS = """
.text; leaq .LA(%rip), %rax; ret
.section .rodata.cst4,"aM",@progbits,4; .L{}: .long 1; .L{}: .long 2
"""


def assembled(text, flags="-c"):
    command = [newest("clang"), *flags.split(), "-xassembler", "-", "-o", "-"]
    return subprocess.run(command, input=text.encode(), capture_output=True, check=True).stdout


@pytest.mark.parametrize("more", ["-g", "-xc++ -ffunction-sections", "--target=riscv32"])
def test_compact_relocations_decode_to_the_plain_ones(more):
    def relocations(flags):
        sections = bitcode.inspect(built(f"{flags} {more}"), records=True).sections
        return [s.records for s in sections if s.name.startswith((".crel", ".rela"))]

    assert relocations(CREL) == relocations("-c") != []


def test_a_label_that_a_compact_relocation_names_is_code():
    a, b = (assembled(LABELS.format(*order), CREL) for order in ("AB", "BA"))
    assert bitcode.compare(a, b).impact == "code"
    assert bitcode.compare(built(f"{CREL} -g"), built(f"{CREL} -g {ELSEWHERE}")).impact == "debug"


def test_nothing_is_harmless_beside_relocations_of_a_kind_that_we_cannot_decode():
    crel, other = struct.pack("<I", 0x40000014), struct.pack("<I", 0x40000015)
    a, b = (assembled(LABELS.format(*order), CREL).replace(crel, other) for order in ("AB", "BA"))
    comparison = bitcode.compare(a, b)
    assert (comparison.impact, ".crel.text" in comparison.findings[0].summary) == ("unknown", True)


def test_a_random_build_id_is_marked_as_one():
    a, b = (built(f"{LIBRARY}=0x{digit * 32}") for digit in "12")
    (finding,) = bitcode.compare(a, b).findings
    assert (finding.kind, finding.impact, finding.clues) == ("changed", "debug", ("build_id",))


def test_the_seed_in_the_sections_of_gcc_lto_is_marked_as_one():
    command = [tool("gcc"), "-flto", "-xc", "-S", "-", "-o", "-"]
    texts = [subprocess.check_output(command, input="int f;", text=True) for _ in "ab"]
    comparison = bitcode.compare(*map(assembled, texts))
    assert ("renamed", ("seed",)) in {(f.kind, f.clues) for f in comparison.findings}


def test_the_field_that_differs_in_a_kernels_metadata_is_named():
    comparison = edited(f"{AMDGPU} -xcl -cl-std=CL2.0 -w", "int *out)", "int *out, long more)")
    (finding,) = [f for f in comparison.findings if f.part == ".note"]
    assert (finding.impact, finding.functions) == ("code", ("fill",))
    assert "args[1].size" in finding.summary


@pytest.mark.parametrize(
    ("section", "head", "entry"),
    [
        ("loclists", ".long 20; .short 5; .byte 8, 0; .long 0", ".byte 4, 0, 9, 1, {}, 0"),
        ("rnglists", ".long 16; .short 5; .byte 8, 0; .long 0", ".byte 4, 0, {}, 0"),
        ("loc", "", ".quad 0, 9; .short 1; .byte {}; .quad 0, 0"),
        ("ranges", "", ".quad 0, {}, 0, 0"),
    ],
)
def test_dwarf_lists_are_permuted_only_if_they_are_the_same_lists(section, head, entry):
    def kinds(*values):
        sides = [[f".section .debug_{section}", head, *map(entry.format, v)] for v in values]
        return {f.kind for f in bitcode.compare(*(assembled("\n".join(s)) for s in sides)).findings}

    assert kinds((80, 81), (81, 80)) == {"permuted"}
    assert kinds((80, 81), (82, 80)) == {"changed"}


def test_pyelftools_is_imported_only_for_an_elf_file():
    code = "import bitcode, sys; bitcode.compare(b'a', b'b'); sys.exit('elftools' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT).returncode == 0


def test_a_large_file_is_never_read_whole_and_gives_the_same_findings(monkeypatch):
    class InPieces(bytes):
        def __getitem__(self, span):
            piece = super().__getitem__(span)
            assert len(piece) < len(self)
            return piece

    a, b = built(LIBRARY) + bytes(4096), built(f"{LIBRARY} -O0") + bytes(8192)
    expected = bitcode.compare(a, b)
    monkeypatch.setattr("bitcode.objects.inspect._MAX_HELD", 0)
    assert bitcode.compare(InPieces(a), InPieces(b)) == expected
    assert expected.impact == "code"
