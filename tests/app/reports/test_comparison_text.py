import bitcode
from app.reports.comparison_text import comparison_lines
from bitcode import Finding, Impact, Kind, Part, PartStatus, Row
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


def test_detail_sets_the_records_side_by_side():
    assert text(conclude([], [MOVED]), detail=True)[1:] == [
        "          9  call a │ 10  call a",
        "                    │ 11  call b",
    ]


def test_a_long_list_is_cut_unless_detail_is_asked_for():
    comparison = conclude([], [IDS] * 20)
    assert text(comparison)[-1].strip() == "and 12 more: see --detail"
    assert len(text(comparison, detail=True)) == 20


def test_several_outputs_are_named():
    merged = bitcode.merge((name, conclude([], [MOVED])) for name in ("x.dxil", "x.pdb"))
    assert text(merged)[::2] == ["x.dxil", "x.pdb"]
