from dataclasses import replace

import bitcode
from app.reports.comparison_text import comparison_lines
from bitcode import Finding, Impact, Kind, Location, Part, PartStatus, Row
from bitcode.comparison import conclude

PARTS = [
    Part("ILDB", PartStatus.DIFFERENT),
    *(Part(n, PartStatus.IDENTICAL) for n in ("DXIL", "STAT")),
]
ROWS = Row("call a", "call a", 9, 10), Row(None, "call b", None, 11)
MOVED = Finding(Kind.PERMUTED, Impact.DEBUG, "ILDB", "INST_CALL", 2, "2 calls permuted", rows=ROWS)
IDS = Finding(Kind.RENUMBERED, Impact.ENCODING, "ILDB", "METADATA", 3, "3 ids renumbered")


def text(comparison, **options):
    return [*map(str, comparison_lines(comparison, **options))]


def test_findings_stand_under_their_part_and_equal_parts_share_a_line():
    assert text(conclude(PARTS, [IDS, MOVED]), indent=2) == [
        "  ILDB   2 calls permuted",
        "         3 ids renumbered  [encoding]",
        "  same   DXIL STAT",
    ]


def test_records_that_moved_for_the_same_variable_share_a_line():
    calls = replace(
        MOVED, names=("kFloor",), functions=("main",), locations=(Location("x.hlsl", 5),)
    )
    variable = replace(calls, record="LOCAL_VAR", count=1, functions=("clampDepth",))
    assert text(conclude([], [calls, variable])) == [
        "ILDB   3 records permuted: 2 INST_CALL, 1 LOCAL_VAR",
        "       kFloor (x.hlsl:5) in main, clampDepth",
    ]


def test_detail_sets_the_records_side_by_side():
    assert text(conclude([], [MOVED]), detail=True)[1:] == [
        "          9  call a │ 10  call a",
        "                    │ 11  call b",
    ]


def test_detail_writes_a_moved_record_once():
    rows = Row("load", "load", 8, 8, context=True), Row("call", "call", 9, 10)
    lines = text(conclude([], [replace(MOVED, rows=rows)]), detail=True)
    assert [line.strip() for line in lines[1:]] == ["8       load", "9 → 10  call"]


def test_a_long_list_is_cut_unless_detail_is_asked_for():
    comparison = conclude([], [IDS] * 20)
    assert text(comparison)[-1].strip() == "and 12 more, which `diff --detail` and JSON show"
    assert len(text(comparison, detail=True)) == 20


def test_several_outputs_are_named():
    merged = bitcode.merge((name, conclude([], [MOVED])) for name in ("x.dxil", "x.pdb"))
    assert text(merged)[::2] == ["x.dxil", "x.pdb"]
