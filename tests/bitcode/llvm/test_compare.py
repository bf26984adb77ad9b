"""Pairs of live compiler outputs, and what a user is told about each."""

import struct

import pytest

from bitcode.comparison import Impact, Kind, PartStatus
from tests.bitcode.llvm.building import (
    AMDGPU,
    APPLE,
    NEW,
    OLD,
    SOURCES,
    WINDOWS,
    clang,
    compare,
    dxil,
    ildb,
    only,
    own_findings,
    part_of,
    run,
)
from tests.support.tools import PAIRS

SPLIT_UNIT = ("-flto=thin", "-fsplit-lto-unit", "-fwhole-program-vtables", "-fvisibility=hidden")
BUILDS = {
    "c": ("kitchen.c", "-O2"),
    "c-unoptimised": ("kitchen.c", "-O0"),
    "c-wrapped": ("kitchen.c", "-O2", *APPLE),
    "c++-thin-lto": ("shapes.cpp", "-std=c++17", "-O1", "-flto=thin"),
    "c++-split-unit": ("shapes.cpp", "-std=c++17", "-O1", *SPLIT_UNIT),
    "c++-for-windows": ("shapes.cpp", "-std=c++17", "-O1", *WINDOWS),
    "opencl": ("kernel.cl", "-O2", *AMDGPU),
}
LIGHTS = (SOURCES / "lights.hlsl").read_text()
every_build = pytest.mark.parametrize("build", BUILDS.values(), ids=BUILDS)


def kinds(comparison):
    return {finding.kind for finding in own_findings(comparison)}


def recorded(name, part=None):
    files = [path.read_bytes() for path in sorted((PAIRS / name).glob("[ab].*"))]
    return compare(*(part_of(data, part) if part else data for data in files))


@every_build
@pytest.mark.parametrize("release", [OLD, NEW])
def test_turning_debug_info_on_is_debug(build, release):
    result = compare(clang(*build, release=release), clang(*build, "-g", release=release))
    assert result.impact is Impact.DEBUG
    assert Kind.ADDED in kinds(result)


@every_build
def test_another_build_folder_is_reported_once_at_the_file(build):
    result = compare(clang(*build, "-g"), clang(*build, "-g", "-fdebug-compilation-dir=/other"))
    (finding,) = own_findings(result)
    assert (finding.impact, finding.kind, finding.record) == (Impact.DEBUG, Kind.CHANGED, "FILE")
    assert 'directory "/build" → "/other"' in finding.summary


@every_build
def test_shifted_lines_are_debug(build):
    shifted = "// A comment.\n\n" + (SOURCES / build[0]).read_text()
    result = compare(clang(*build, "-g"), clang(*build, "-g", text=shifted))
    assert result.impact is Impact.DEBUG
    assert kinds(result) == {Kind.CHANGED}


@every_build
def test_a_changed_constant_is_code_and_shows_both_values(build):
    result = compare(clang(*build, "-g"), clang(*build, "-g", "-DLIMIT=77"))
    worst = next(finding for finding in result.findings if finding.record.startswith("INST_"))
    assert (worst.impact, worst.kind) == (Impact.CODE, Kind.CHANGED)
    assert "40" in worst.summary
    assert "77" in worst.summary
    assert worst.functions
    assert worst.locations[0].file == build[0]


def test_kept_value_names_are_renamed():
    result = compare(clang(*BUILDS["c"]), clang(*BUILDS["c"], "-fno-discard-value-names"))
    assert (result.impact, kinds(result)) == (Impact.DEBUG, {Kind.RENAMED})


def test_another_optimisation_level_gives_few_findings():
    result = compare(clang(*BUILDS["c"], "-g"), clang(*BUILDS["c-unoptimised"]))
    assert result.impact is Impact.CODE
    assert len(result.findings) <= 24
    assert "twice calls total in B; in A it was probably inlined" in str(result.findings)


UNIT = """
struct item { int id; float weight[N]; };
extern int report(const char *, struct item *);
static int helper(struct item *item) { return report("%d", item) + report("unit N", item); }
__attribute__((constructor)) static void start(void) { report("start", 0); }
struct pointN { short x, y; } originN;
int unitN(void) { struct item item = {N}; return helper(&item); }
"""


@pytest.fixture(scope="module")
def units(tmp_path_factory):
    paths = [tmp_path_factory.mktemp("units") / f"unit{n}.bc" for n in (1, 2, 3)]
    for n, path in enumerate(paths, 1):
        path.write_bytes(clang(f"unit{n}.c", "-g", text=UNIT.replace("N", str(n))))
    return paths


def test_link_order_is_permuted_even_where_local_names_clash(units):
    result = compare(run("llvm-link", *units), run("llvm-link", *reversed(units)))
    assert result.impact is Impact.CODE
    assert kinds(result) == {Kind.PERMUTED, Kind.RENAMED, Kind.RENUMBERED}
    assert "llvm.global_ctors" in only(result, "CST_AGGREGATE").summary


def test_modules_of_one_file_are_paired_by_their_source(units):
    first, second, third = units
    both = run("llvm-cat", "-b", "-o", "-", first, second)
    (swapped,) = own_findings(compare(both, run("llvm-cat", "-b", "-o", "-", second, first)))
    assert (swapped.impact, swapped.kind, swapped.record) == (Impact.CODE, Kind.PERMUTED, "MODULE")
    (extra,) = own_findings(compare(both, run("llvm-cat", "-b", "-o", "-", third, first, second)))
    assert extra.summary == 'only B has a module from "unit3.c"'


def test_the_wrapper_and_the_padding_are_compared_too():
    data = clang(*BUILDS["c-wrapped"])
    other_cpu = compare(data, data[:16] + struct.pack("<I", 7) + data[20:])
    assert [(one.part, one.impact) for one in other_cpu.findings] == [("WRAPPER", Impact.CODE)]
    assert compare(data, data + bytes(16)).impact is Impact.ENCODING
    assert compare(data, data + b"\0\0\0junk").impact is Impact.UNKNOWN


def test_a_name_that_lives_in_the_string_table_is_reported_there():
    result = compare(*(clang("a.c", text=f"int {name}(void) {{ return 1; }}") for name in "fg"))
    assert result.impact is Impact.CODE
    assert {part.name: part.status for part in result.parts}["MODULE"] is PartStatus.IDENTICAL
    assert {finding.part for finding in own_findings(result)} == {"STRTAB"}


def test_attributes_are_reported_by_function_and_name():
    finding = only(recorded("amdgpu-attributes"), "ATTRIBUTE")
    assert "amdgpu-flat-work-group-size" in finding.names
    assert "scale" in finding.functions
    assert '"64,64"' in finding.summary
    assert '"256,256"' in finding.summary


def test_inlining_is_reported_first():
    finding = recorded("prelink-inlining").findings[0]
    assert finding.summary == "shade calls attenuate in B; in A it was probably inlined"
    assert finding.rows[0].b == "calls of attenuate: 1, a call edge in the summary"


def test_with_debug_info_inlining_is_certain():
    source = (PAIRS / "prelink-inlining" / "shade.c").read_text()
    never = ("-mllvm", "-inline-threshold=-1000")
    result = compare(*(clang("shade.c", "-O2", "-g", *flags, text=source) for flags in ((), never)))
    assert only(result, "INLINING").summary == "shade calls attenuate in B; in A it was inlined"


def test_an_inlined_function_that_leaves_no_call_shows_in_the_chains():
    source = "static int half(int x) { return x / 2; }\nint f(int x) { return %s; }"
    result = compare(*(clang("a.c", "-O2", "-g", text=source % x) for x in ("half(x)", "x / 2")))
    assert result.impact is Impact.DEBUG
    assert only(result, "INLINING").summary == "f holds code inlined from half only in A"


def test_the_order_of_the_linkers_symbols_is_code():
    result = recorded("clang-symver-order")
    (finding,) = own_findings(result)
    assert (finding.impact, finding.kind, finding.part) == (Impact.CODE, Kind.PERMUTED, "SYMTAB")
    assert {part.name: part.status for part in result.parts}["STRTAB"] is PartStatus.DERIVED


def test_moved_debug_calls_come_with_their_variable_source_line_and_neighbours():
    result = recorded("dxil-debug-permuted", "ILDB")
    permuted = [finding.record for finding in result.findings if finding.kind is Kind.PERMUTED]
    assert permuted == ["INST_CALL", "DEBUG_LOC", "LOCAL_VAR"]
    calls = only(result, "INST_CALL")
    assert calls.names == ("global.kFloor",)
    assert "kFloor" in calls.locations[0].text
    assert sum(not row.context for row in calls.rows) == calls.count < len(calls.rows)
    for indexes in ([row.a_index for row in calls.rows], [row.b_index for row in calls.rows]):
        assert len(set(indexes)) == len(indexes)


def test_a_variable_missing_from_a_list_is_reported_as_that_variable():
    result = compare(ildb(), ildb(text=LIGHTS + "Texture2D spare;"))
    finding = only(result, "GLOBAL_VAR")
    assert (finding.impact, finding.kind) == (Impact.DEBUG, Kind.ADDED)
    assert 'only B has !DIGlobalVar("spare")' in finding.summary


def test_rows_read_like_ir():
    finding = only(recorded("dxil-constant-changed", "DXIL"), "INST_BINOP")
    assert finding.rows[0].a == "%21 = fmul fast %18, float 0.0625"
    assert finding.rows[0].b == "%21 = fmul fast %18, float 0.015625"


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("-DLIMIT=77", "float 40.0 → float 77.0"),
        ("-DSLOT=t5", "!dx.resources: i32 0 → i32 5"),
        ("-DSEMANTIC=COLOR0", '"TEXCOORD" → "COLOR"'),
    ],
)
def test_a_shaders_constants_bindings_and_semantics_are_code(flag, words):
    for build in (dxil, ildb):
        result = compare(build(), build(flag))
        assert any(words in one.summary for one in result.findings if one.impact is Impact.CODE)


@pytest.mark.parametrize("flags", [(), ("-Od",), ("-T", "lib_6_3")], ids=str)
def test_a_comment_in_a_shader_is_debug_and_shown_as_text(flags):
    result = compare(ildb(*flags), ildb(*flags, text="// Lit by four lights.\n" + LIGHTS))
    assert result.impact is Impact.DEBUG
    assert any("Lit by four lights" in (row.b or "") for row in only(result, "SOURCE").rows)
