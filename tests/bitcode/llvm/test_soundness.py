"""Changes that are easy to mistake for harmless, and input that is broken or hostile."""

from collections import Counter
from random import Random

import pytest

from bitcode.bitstream.blocks import Block
from bitcode.budget import Budget
from bitcode.comparison import Impact, Kind
from bitcode.errors import BitcodeError, LimitError, MalformedError
from bitcode.llvm.compare import compare_bitcode
from bitcode.llvm.inspect import inspect_bitcode
from bitcode.llvm.roles import BlockId
from tests.bitcode.llvm.building import compare, only, own_findings, part_of, variants
from tests.bitcode.llvm.editing import Module, llvm_text, only_provenance_differs, program_text
from tests.support.artifacts import flipped as flip
from tests.support.bitstream_writer import Writer
from tests.support.tools import PAIRS

RECORDED = (PAIRS / "clang-build-path" / "a.bc").read_bytes()
DEBUG_INFO = """
!llvm.dbg.cu = !{!100}
!llvm.module.flags = !{!102}
!100 = distinct !DICompileUnit(language: DW_LANG_C99, file: !101, emissionKind: FullDebug)
!101 = !DIFile(filename: "a.c", directory: "@1")
!102 = !{i32 2, !"Debug Info Version", i32 3}
"""


@pytest.mark.parametrize(
    "use",
    [
        '!mine = !{!0}\n!0 = !{!"@1"}',
        'define void @f() { ret void, !mine !0 }\n!0 = !{!"@1"}',
        "declare i1 @llvm.type.test(ptr, metadata)\n"
        'define i1 @f(ptr %p) { %r = call i1 @llvm.type.test(ptr %p, metadata !"@1")\nret i1 %r }',
    ],
    ids=["named node", "attachment", "argument"],
)
def test_a_string_that_code_shares_with_debug_info_is_code(use):
    assert variants(use + DEBUG_INFO, ("one", "two")).impact is Impact.CODE


def test_debug_info_that_code_refers_to_is_code():
    text = 'define void @f() { ret void, !mine !0 }\n!0 = !DIBasicType(name: "int", size: @1)'
    assert only(variants(text, ("32", "64")), "BASIC_TYPE").impact is Impact.CODE


def test_distinct_nodes_that_look_alike_are_not_interchangeable():
    text = """
    define void @f(ptr %p) {
      store i32 1, ptr %p, !llvm.access.group !0
      store i32 2, ptr %p, !llvm.access.group !1
      store i32 3, ptr %p, !llvm.access.group @1
      ret void
    }
    !0 = distinct !{}
    !1 = distinct !{}
    """
    (finding,) = own_findings(variants(text, ("!0", "!1")))
    assert (finding.impact, finding.record) == (Impact.CODE, "ATTACHMENT")


LOOPS = """
define void @f(i1 %c) {
entry:
  br label %one
one:
  br i1 %c, label %one, label %two, !llvm.loop !0
two:
  br label %two, !llvm.loop @1
}
!0 = distinct !{!0, !2}
!1 = distinct !{!1, !2}
!2 = !{!"llvm.loop.unroll.count", i32 @2}
"""


@pytest.mark.parametrize("choices", [(("!0", "!1"), "22"), (("!1", "!1"), "24")])
def test_the_identity_and_the_properties_of_a_loop_are_code(choices):
    assert variants(LOOPS, *choices).impact is Impact.CODE


PHI = """
define i32 @f(i1 %c) {
entry:
  br i1 %c, label %then, label %join
then:
  br label %join
join:
  %r = phi i32 @1
  ret i32 %r
}
"""


@pytest.mark.parametrize(
    ("other", "kind"),
    [("[2, %then], [1, %entry]", Kind.PERMUTED), ("[2, %entry], [1, %then]", Kind.CHANGED)],
)
def test_a_phi_is_permuted_only_if_whole_pairs_move(other, kind):
    finding = only(variants(PHI, ("[1, %entry], [2, %then]", other)), "INST_PHI")
    assert (finding.impact, finding.kind) == (Impact.CODE, kind)


def test_a_summary_that_differs_alone_is_code():
    module = Module(RECORDED)
    before = module.write()
    entry = next(ops for code, ops in module.block(BlockId.SUMMARY).records if code in (1, 2, 19))
    entry[2] += 1
    finding = only(compare(before, module.write()), "FUNCTION_SUMMARY")
    assert finding.impact is Impact.CODE
    assert "the summary of blend: instructions" in finding.summary


def test_a_hash_that_differs_alone_is_unexplained():
    def hashed(value):
        module = Module(RECORDED)
        module.top.records.append((17, [value] * 5))
        return module.write()

    assert only(compare(hashed(1), hashed(2)), "HASH").impact is Impact.UNKNOWN


def test_other_abbreviations_are_encoding():
    assert compare(RECORDED, Module(RECORDED).write()).impact is Impact.ENCODING


def with_unknown(where, value):
    module = Module(RECORDED)
    metadata = module.block(BlockId.METADATA).records
    if where == "trailing operand":
        next(operands for code, operands in metadata if code == 16).extend([0, value])
    elif where == "instruction":
        module.bodies[0].records.insert(2, (99, [value]))
    elif where == "block":
        block = Block(77, 0, 0, len(module.top.records))
        block.records.append((1, [value]))
        module.top.blocks.append(block)
    else:
        module.top.records.append((99, [value]))
    return module


@pytest.mark.parametrize("where", ["record", "block", "instruction", "trailing operand"])
def test_what_we_cannot_read_is_compared_raw_and_never_harmless(where):
    result = compare(with_unknown(where, 1).write(), with_unknown(where, 2).write())
    finding = result.findings[0]
    assert (finding.impact, finding.kind) == (Impact.UNKNOWN, Kind.CHANGED)
    assert "1 → 2" in finding.summary


def test_new_ids_are_not_harmless_beside_a_record_that_may_hold_one():
    module = with_unknown("record", 1)
    before = module.write()
    module.renumber("type", Random(0))
    assert compare(before, module.write()).impact is Impact.UNKNOWN


def handmade(build):
    writer = Writer()
    with writer.block(BlockId.MODULE):
        writer.record(1, [1])
        build(writer)
    return bytes(writer.data)


@pytest.mark.parametrize("code", [3, 5], ids=["uniqued", "distinct"])
def test_a_change_at_the_end_of_a_long_chain_is_reported_once(code):
    def chain(text):
        def build(writer):
            with writer.block(BlockId.METADATA):
                for number in range(1, 5001):
                    writer.record(code, [number + 1])
                writer.record(code, [5002, *text])
                writer.record(1, b"end")
                writer.record(4, b"root")
                writer.record(10, [0])

        return handmade(build)

    (finding,) = compare(chain([]), chain([5002])).findings
    assert (finding.impact, finding.count) == (Impact.CODE, 1)


def test_a_constant_that_contains_itself_is_malformed():
    def build(writer):
        with writer.block(BlockId.TYPE):
            writer.record(7, [32])
        with writer.block(BlockId.CONSTANTS):
            writer.record(7, [1])
            writer.record(7, [0])

    with pytest.raises(MalformedError, match="contains itself"):
        compare(handmade(build), RECORDED)


def test_many_bodies_of_one_wide_type_pass_a_limit():
    def build(writer):
        with writer.block(BlockId.TYPE):
            writer.record(7, [32])
            writer.record(21, [0] * 5000)
        for _ in range(500):
            writer.record(8, [1, 0, 0])
        for _ in range(500):
            with writer.block(BlockId.FUNCTION):
                writer.record(1, [0])

    with pytest.raises(LimitError, match="arguments"):
        compare(handmade(build), RECORDED)


def test_a_record_without_its_operand_is_still_described():
    module = Module(RECORDED)
    module.blocks[0].records[-1] = (2, [])
    assert only(compare(RECORDED, module.write()), "EPOCH").impact is Impact.CODE


def test_control_characters_in_names_are_escaped():
    result = variants('@"@1" = global i32 0', ("a", r"\1B[2J\FF"))
    assert any("\\x1b[2J" in finding.summary for finding in result.findings)
    assert all(finding.summary.isprintable() for finding in result.findings)


@pytest.mark.parametrize("dialect", ["modern", "dxil"])
@pytest.mark.slow
def test_a_flipped_bit_is_a_typed_error_or_no_milder_than_llvm_finds_it(dialect):
    container = (PAIRS / "dxil-value-names" / "a.dxil").read_bytes()
    data = RECORDED if dialect == "modern" else part_of(container, "ILDB")
    whole, program = llvm_text(data), program_text(data)
    assert program
    random = Random(0)
    outcomes = Counter()
    for _ in range(120):
        flipped = flip(data, random.randrange(len(data)), random.randrange(8))
        try:
            impact = compare_bitcode(data, flipped, budget=Budget(100)).impact
            assert inspect_bitcode(flipped, "", records=True).sections
        except BitcodeError as error:
            assert 0 <= error.offset <= len(data) + 8
            outcomes["error"] += 1
            continue
        outcomes[impact] += 1
        if impact is Impact.ENCODING:
            assert llvm_text(flipped) in (whole, None)
        elif impact is Impact.DEBUG and (after := program_text(flipped)):
            assert after == program or only_provenance_differs(program, after)
    assert Impact.NONE not in outcomes
    assert min(outcomes[outcome] for outcome in ("error", Impact.CODE, Impact.DEBUG)) >= 5, outcomes
