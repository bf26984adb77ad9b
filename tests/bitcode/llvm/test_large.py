"""The short cuts for large modules change no finding."""

from random import Random

import pytest

from bitcode.budget import Budget
from bitcode.comparison import Impact
from bitcode.errors import BitcodeError
from bitcode.llvm import large_modules
from bitcode.llvm.compare import compare_bitcode
from bitcode.llvm.resolve.module import ModuleReader
from bitcode.llvm.roles import BlockId
from tests.bitcode.llvm.building import (
    NEW,
    OLD,
    SOURCES,
    assembled,
    clang,
    compare,
    ildb,
    run,
    variants,
)
from tests.bitcode.llvm.editing import Module

KITCHEN = ("kitchen.c", "-O2", "-g")
SHAPES = ("shapes.cpp", "-std=c++17", "-O1", "-g")
CALLERS = """
int report(int);
int weigh(int x) { return report(x) * 3 ^ x; }
int other(void) { return report(0); }
int f(int x) { return weigh(x) + 1; }
"""


def shifted(build):
    text = (SOURCES / build[0]).read_text()
    middle = text.index("\n\n", len(text) // 2)
    return clang(*build), clang(*build, text=f"{text[:middle]}\n{text[middle:]}")


PAIRS = {
    "a constant": lambda: (clang(*KITCHEN), clang(*KITCHEN, "-DLIMIT=77")),
    "a constant, with debug calls": lambda: [
        clang(*KITCHEN, *flags, release=OLD) for flags in ((), ("-DLIMIT=77",))
    ],
    "a constant, without debug info": lambda: [
        clang(*SHAPES[:-1], *flags) for flags in ((), ("-DLIMIT=77",))
    ],
    "some lines": lambda: shifted(SHAPES),
    "a folder and a flag": lambda: [
        clang(*KITCHEN, *flags) for flags in ((), ("-fdebug-compilation-dir=/b", "-gdwarf-4"))
    ],
    "an attribute": lambda: (clang(*SHAPES), clang(*SHAPES, "-fno-omit-frame-pointer")),
    "inlining": lambda: [
        clang("a.c", "-O2", "-mllvm", f"-inline-threshold={most}", text=CALLERS)
        for most in (1000, -1000)
    ],
    "a shader's arguments": lambda: (ildb(), ildb("-DUNUSED=1")),
}


@pytest.fixture
def with_stubs(monkeypatch):
    """Compares as if the modules were large. Also gives how many stubs were made."""

    def compared(a, b):
        made = []

        def counting(ours, theirs):
            large_modules.read_shared_bodies(ours, theirs)
            made.extend(ours.graph.stubs)

        with monkeypatch.context() as patch:
            patch.setattr(large_modules, "MIN_BYTES", 0)
            patch.setattr("bitcode.llvm.compare.read_shared_bodies", counting)
            return compare_bitcode(a, b, budget=Budget(100)), len(made)

    return compared


def causes(comparison):
    """How many ids moved depends on which nodes the graph holds."""
    found = (one for one in comparison.findings if one.impact.rank > 1)
    return {(one.kind, one.impact, one.record, one.part, one.count) for one in found}


@pytest.mark.parametrize("name", PAIRS)
def test_stubs_change_no_finding(name, with_stubs):
    a, b = PAIRS[name]()
    result, made = with_stubs(a, b)
    assert made
    assert causes(result) == causes(compare_bitcode(a, b, budget=Budget(100))) != set()


def test_a_body_with_another_constant_is_read_only_once(with_stubs, monkeypatch):
    text = "float f(float x) { return x * %s + 2.5f; }"
    a, b = (clang("a.c", "-O1", text=text % factor) for factor in ("1.5f", "2.5f"))
    drafts, draft = [], ModuleReader.draft
    monkeypatch.setattr(ModuleReader, "draft", lambda *args: drafts.append(args) or draft(*args))
    assert with_stubs(a, b)[0].impact is Impact.CODE
    assert len(drafts) == 2


def test_stubs_change_no_word_about_link_order(with_stubs, tmp_path):
    paths = [tmp_path / "kitchen.bc", tmp_path / "shapes.bc"]
    for path, build in zip(paths, (KITCHEN, SHAPES), strict=True):
        path.write_bytes(clang(*build))
    a, b = run("llvm-link", *paths), run("llvm-link", *reversed(paths))
    result, made = with_stubs(a, b)
    plain = compare_bitcode(a, b, budget=Budget(100))
    assert made > 10
    assert [one.summary for one in result.findings[:4]] == [
        one.summary for one in plain.findings[:4]
    ]
    assert causes(result) == causes(plain)


@pytest.mark.slow
@pytest.mark.parametrize("release", [OLD, NEW])
def test_stubs_change_the_impact_of_no_edit(release, with_stubs):
    module = Module(clang(*KITCHEN, release=release))
    original, random = module.write(), Random(0)
    edited_blocks = [BlockId.FUNCTION, BlockId.CONSTANTS, BlockId.METADATA, BlockId.TYPE]
    edited_blocks += [BlockId.METADATA_ATTACHMENT, BlockId.PARAMATTR]
    impacts = set()
    for block_id in edited_blocks * 5:
        block = random.choice([block for block in module.top.walk() if block.id == block_id])
        operands = random.choice([operands for _, operands in block.records if operands])
        index = random.randrange(len(operands))
        operands[index] ^= 1
        edited = module.write()
        operands[index] ^= 1
        try:
            impact = compare_bitcode(original, edited, budget=Budget(100)).impact
        except BitcodeError:
            continue
        assert with_stubs(original, edited)[0].impact is impact, (block_id, operands, index)
        impacts.add(impact)
    assert impacts >= {Impact.DEBUG, Impact.CODE}


def test_bodies_are_not_resolved_when_only_a_path_differs(monkeypatch):
    a, b = clang(*SHAPES), clang(*SHAPES, "-fdebug-compilation-dir=/other")
    monkeypatch.setattr(ModuleReader, "draft", lambda *_: pytest.fail("a body was resolved"))
    assert compare(a, b).impact is Impact.DEBUG


@pytest.mark.parametrize("padding", range(8))
def test_a_path_that_an_operand_bundle_holds_is_code(padding):
    filler = "store volatile i8 0, ptr null\n" * padding
    text = f"""
    declare void @g()
    define void @f() {{ {filler} call void @g() ["mine"(metadata !"@1")]\nret void }}
    !llvm.dbg.cu = !{{!0}}
    !llvm.module.flags = !{{!2}}
    !0 = distinct !DICompileUnit(language: DW_LANG_C99, file: !1, emissionKind: FullDebug)
    !1 = !DIFile(filename: "a.c", directory: "@1")
    !2 = !{{i32 2, !"Debug Info Version", i32 3}}
    """
    assert variants(text, ("one", "two")).impact is Impact.CODE


USERS_OF_A_FILE = {
    "an instruction": "define void @f() { ret void, !mine !1 }",
    "a function": "define void @f() !mine !1 { ret void }",
    "a built-in kind": "define void @f() { ret void, !srcloc !1 }",
    "a node of the function's own": 'define void @f() { ret void, !mine !{!"x", !{!1}} }',
    "a node of two functions": "define void @f() { ret void, !mine !{!1} }\n"
    "define void @g() { ret void, !mine !{!1} }",
    "a type in the file": "define void @f() { ret void, !mine !4 }\n"
    '!4 = !DICompositeType(tag: DW_TAG_structure_type, name: "s", file: !1)',
    "a loop's property": "define void @f() { br label %l\nl: br label %l, !llvm.loop !4 }\n"
    '!4 = distinct !{!4, !{!"mine", !1}}',
    "a body with use-lists": "define i8 @f(i8 %x) { %a = add i8 %x, 1\n%b = add i8 %x, %a\n"
    "ret i8 %b, !mine !1\nuselistorder i8 %x, {1, 0} }",
}


@pytest.mark.parametrize("release", [OLD, NEW])
@pytest.mark.parametrize("user", USERS_OF_A_FILE)
def test_a_path_that_an_attachment_leads_to_is_code(user, release):
    text = with_a_file(USERS_OF_A_FILE[user])
    assert variants(text, ("one", "two"), release=release).impact is Impact.CODE


@pytest.mark.parametrize("position", range(1, 6))
def test_attachments_are_found_wherever_they_stand_in_a_body(position):
    def moved(data):
        module = Module(data)
        (body,) = module.top.children(BlockId.FUNCTION)
        body.children(BlockId.METADATA_ATTACHMENT)[0].position = position
        return module.write()

    stores = "store volatile i8 0, ptr null\n" * 4
    text = with_a_file(f"define void @f() nounwind !mine !1 {{ {stores} ret void }}")
    assert compare(*map(moved, assembled(text, ("one", "two")))).impact is Impact.CODE


def with_a_file(definitions):
    return f"""{definitions}
    !llvm.dbg.cu = !{{!0}}
    !llvm.module.flags = !{{!2}}
    !0 = distinct !DICompileUnit(language: DW_LANG_C99, file: !1, emissionKind: FullDebug)
    !1 = !DIFile(filename: "a.c", directory: "@1")
    !2 = !{{i32 2, !"Debug Info Version", i32 3}}
    """


def many_functions(rewritten, constant=3):
    bodies = (f"x * {constant} + {'x / y' if n < rewritten else 'y'}" for n in range(60))
    text = "".join(
        f"int f{n}(int x, int y) {{ return {body}; }}\n" for n, body in enumerate(bodies)
    )
    return clang("many.c", "-O1", "-g", text=text)


@pytest.mark.parametrize(
    ("rewritten", "constant", "left_out"), [(60, 3, [44]), (15, 3, []), (0, 7, [])]
)
def test_bodies_are_left_out_only_once_many_have_other_instructions(
    rewritten, constant, left_out, with_stubs, monkeypatch
):
    monkeypatch.setattr(large_modules, "MIN_BYTES_TO_SAMPLE", 0)
    result, _ = with_stubs(many_functions(0), many_functions(rewritten, constant))
    assert (result.impact, result.findings[0].functions[0]) == (Impact.CODE, "f0")
    assert [one.count for one in result.findings if one.record == "FUNCTIONS"] == left_out
    assert not any("nothing uses" in one.summary for one in result.findings)
