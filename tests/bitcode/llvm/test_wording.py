"""Flags are words, and the two sides of a finding never print alike."""

import pytest

from bitcode.comparison import Impact
from tests.bitcode.llvm.building import OLD, compare, ildb, own_findings, variants

BODY = """
@table = global [4 x [4 x i32]] zeroinitializer
declare void @g()
define void @f(ptr %%p) {
entry:
  %s
  ret void
one:
  ret void
two:
  ret void
}
"""
FEATURES = ",".join(f"+feature{number}" for number in range(30))
LONG = "x" * 500
CASES = {
    "tail": (BODY % "@1 call void @g()", "tail", "notail"),
    "musttail": (BODY % "@1 call void @f(ptr %p)", "tail", "musttail"),
    "convention of a call": (BODY % "call @1 void @g()", "fastcc", "coldcc"),
    "convention": ("declare @1 void @f()", "fastcc", "spir_func"),
    "vscale": (BODY % "load @1, ptr %p, align 4", "<4 x i32>", "<vscale x 4 x i32>"),
    "packed": (BODY % "load @1, ptr %p, align 4", "{ i8, i32 }", "<{ i8, i32 }>"),
    "inrange": (
        BODY % "store ptr getelementptr @1 (i8, ptr @table, i64 8), ptr %p",
        "inrange(0, 8)",
        "inrange(-8, 16)",
    ),
    "blockaddress": (BODY % "store ptr blockaddress(@f, @1), ptr %p", "%one", "%two"),
    "element type": (
        BODY % "store ptr getelementptr (@1, ptr @table, i64 1), ptr %p",
        "[4 x i32]",
        "[2 x i16]",
    ),
    "inalloca": (BODY % "alloca @1 ptr", "inalloca", "swifterror"),
    "assembly": (BODY % 'call void asm @1 "nop", ""()', "sideeffect", "alignstack"),
    "thread_local": ("@v = thread_local(@1) global i32 0", "initialexec", "localexec"),
    "comdat": ("$v = comdat @1\n@v = global i32 0, comdat", "any", "largest"),
    "dll": ("declare @1 void @f()", "dllimport", "dllexport"),
    "captures": ("declare void @f(ptr captures(@1))", "address", "read_provenance"),
    "nofpclass": ("declare void @f(float nofpclass(@1))", "snan", "pinf"),
    "target type": ('declare void @f(target("image", @1))', "i8, 1", "i8, 2"),
    "long attribute": (f'declare void @f() "target-features"="{FEATURES},@1"', "+avx", "+sse"),
    "long name": (f"define void @{LONG}@1() {{ ret void }}", "first", "second"),
    "deep metadata": ("!n = !{!0}\n!0 = !{!{!{!{!{!{i32 @1}}}}}}", "41", "42"),
    "deep type": ("@v = external global [1 x [1 x [1 x [1 x [1 x @1]]]]]", "i16", "half"),
    "debug flags": (
        '!n = !{!0}\n!0 = !DISubprogram(name: "f", spFlags: 0, flags: DIFlag@1)',
        "Artificial",
        "NoReturn",
    ),
}


def assert_says(result, old, new):
    assert result.impact is Impact.CODE
    before, _, after = own_findings(result)[0].summary.partition(" → ")
    assert old in before
    assert new in after


@pytest.mark.parametrize("name", CASES)
def test_a_summary_shows_each_side_as_the_ir_spells_it(name):
    text, old, new = CASES[name]
    assert_says(variants(text, (old, new)), old, new)


def test_inrange_on_an_operand_is_shown():
    text = """@t = global [2 x [2 x ptr]] zeroinitializer
    @v = global ptr getelementptr ([2 x [2 x ptr]], ptr @t, @1 i32 0, @2 i32 1, i32 1)"""
    result = variants(text, ("inrange", ""), ("", "inrange"), release=OLD)
    assert_says(result, "inrange(operand 0)", "inrange(operand 1)")


def test_a_permutation_past_the_end_of_a_printed_line_is_shown():
    blocks = range(20)
    cases = " ".join(f"i32 {n}, label %b{n}" for n in blocks[1:])
    text = f"define i32 @f(i32 %x) {{ switch i32 %x, label %b0 [{cases}]\n"
    text += "".join(f"b{n}: br label %end\n" for n in blocks)
    text += f"end: %r = phi i32 {''.join(f'[{n}, %b{n}], ' for n in blocks[:-2])}@1\nret i32 %r }}"
    result = variants(text, ("[18, %b18], [19, %b19]", "[19, %b19], [18, %b18]"))
    assert_says(result, "i32 18", "i32 19")


def test_a_finding_about_named_metadata_has_that_name():
    result = compare(ildb("-DGAIN=1"), ildb("-DGAIN=2"))
    names = {name for finding in result.findings for name in finding.names}
    assert names >= {"dx.source.args", "dx.source.defines"}
