"""Symbols under other names, and what may be called inlined."""

import pytest

from bitcode.comparison import Impact, Kind
from tests.bitcode.llvm.building import clang, compare, only, own_findings, variants

HASHES = {
    "thin-lto": ("{}.llvm.6816187432176722448", "{}.llvm.1094779219637617270", "ThinLTO"),
    "rust": ("_ZN3{}17hcd1a27b0105aa2baE", "_ZN3{}17ha1d5eb544129b024E", "rustc"),
    "rust-v0": ("_RNvCsgEmfK2I1SDS_1c3{}", "_RNvCs7qp2U7fqm6_1c3{}", "rustc"),
    "hip": ("{}.intern.7e1149b8859a25d0", "{}.intern.b4aff71b5d92e00", "-cuid"),
    "unique": ("{}.__uniq.1234567890123", "{}.__uniq.9876543210987", "path"),
}
MODULE = """
$@2 = comdat any
@@1 = global i32 0
declare void @@3()
define i32 @@2(i32 %v) comdat {
  call void @@3()
  %old = atomicrmw add ptr @@1, i32 @4 seq_cst, !noalias !0
  ret i32 %old
}
define i32 @main() {
  %r = call i32 @@2(i32 1)
  ret i32 %r
}
!0 = !{!1}
!1 = distinct !{!1, !2, !"@2: %v"}
!2 = distinct !{!2, !"@2"}
"""


def names(kind):
    old, new, _ = HASHES[kind]
    return [(old.format(word), new.format(word)) for word in ("sum", "add", "log")]


@pytest.mark.parametrize("kind", HASHES)
def test_a_hash_in_names_is_one_renaming_with_its_pattern(kind):
    (finding,) = own_findings(variants(MODULE, *names(kind), "77"))
    assert (finding.kind, finding.impact, finding.count) == (Kind.RENAMED, Impact.CODE, 3)
    assert "<hash>" in finding.summary
    assert HASHES[kind][2] in finding.summary
    assert {(row.a[1:], row.b[1:]) for row in finding.rows} == set(names(kind))


@pytest.mark.parametrize("kind", HASHES)
def test_a_change_inside_a_renamed_function_is_shown(kind):
    result = variants(MODULE, *names(kind), "79")
    assert {one.record for one in own_findings(result)} == {"SYMBOL_NAME", "INST_ATOMICRMW"}
    assert "i32 7 → i32 9" in only(result, "INST_ATOMICRMW").summary


def test_instances_of_one_generic_are_paired_by_content():
    text = "define i32 @_ZN1f17h@1E() { ret i32 @3 }\ndefine i32 @_ZN1f17h@2E() { ret i32 @4 }"
    result = variants(text, ("1" * 16, "3" * 16), ("2" * 16, "4" * 16), "56", "65")
    assert {one.kind for one in own_findings(result)} <= {
        Kind.RENAMED,
        Kind.PERMUTED,
        Kind.RENUMBERED,
    }
    assert [(row.a[9], row.b[9]) for row in only(result, "SYMBOL_NAME").rows] == [
        ("1", "4"),
        ("2", "3"),
    ]


def test_a_local_that_only_one_side_promoted_is_paired():
    text = "define @1() { ret i32 @2 }"
    result = variants(text, ("internal i32 @f", "hidden i32 @f.llvm.123"), "12")
    assert {one.kind for one in own_findings(result)} == {Kind.RENAMED, Kind.CHANGED}


def test_a_definition_under_an_unrelated_name_is_paired_by_content():
    choices = ("total", "total"), ("bump", "raise"), ("log", "log"), "77"
    (finding,) = own_findings(variants(MODULE.replace('"@2', '"scope'), *choices))
    assert (finding.kind, finding.summary) == (Kind.RENAMED, "@bump → @raise")


def test_another_declaration_is_no_renaming():
    text = "declare float @@1(float)\ndefine void @f() { call float @@1(float 1.0)\nret void }"
    result = variants(text, ("sine", "cosine"))
    assert {one.kind for one in own_findings(result)} == {Kind.ADDED, Kind.REMOVED, Kind.CHANGED}
    assert "@sine → @cosine" in only(result, "INST_CALL").summary


CALLER = """
define i32 @lo(i32 %x) { %a = mul i32 %x, 3\n%b = xor i32 %a, 5\nret i32 %b }
define i32 @hi(i32 %x) { %a = sub i32 9, %x\nret i32 %a }
define i32 @f(i32 %x) { @1\nret i32 %r }
"""


@pytest.mark.parametrize(
    ("instead", "inlined"),
    [
        ("%a = mul i32 %x, 3\n%r = xor i32 %a, 5", True),
        ("%a = mul i32 %x, 4\n%r = xor i32 %a, 6", False),
        ("%r = call i32 @hi(i32 %x)", False),
        ("%r = freeze i32 %x", False),
    ],
    ids=["its body", "other constants", "another callee", "dropped"],
)
def test_inlined_is_said_only_where_the_callees_body_is_found(instead, inlined):
    result = variants(CALLER, ("%r = call i32 @lo(i32 %x)", instead))
    assert ("inlined" in str(result.findings)) is inlined


def test_with_debug_info_renamed_functions_are_still_one_renaming():
    source = "static inline int half(int x) { return x / 2; }\n"
    source += "__attribute__((noinline)) static int g(int x) { return half(x); }\n"
    source += "int f(int x) { return g(x) + half(x); }"
    flags = "-O2", "-g", "-funique-internal-linkage-names"
    result = compare(*(clang(name, *flags, text=source) for name in ("a.c", "b.c")))
    assert [one.record for one in result.findings if one.impact is Impact.CODE] == ["SYMBOL_NAME"]
    assert "inlined" not in str(result.findings)


@pytest.mark.parametrize(
    ("pattern", "hashes", "clue"),
    [
        ("?helper@?A0x{}@@YAHH@Z", ("1C05C408", "E2BDC4D"), "path"),
        ("__omp_offloading_{}_twice_l2", ("fe00_5101e7", "2b_9a"), "inode"),
    ],
)
def test_a_renaming_says_what_its_hash_is_made_from(pattern, hashes, clue):
    names = tuple(f'@"{pattern.format(each)}"' for each in hashes)
    result = variants("define void @1() { ret void }\n@table = global ptr @1", names)
    (finding,) = own_findings(result)
    assert (finding.kind, finding.clues) == ("renamed", (clue,))
