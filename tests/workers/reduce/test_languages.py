"""The passes, with a function of the text in the place of a compiler."""

import random
import re
import subprocess

import pytest

from tests.support.tools import newest
from workers.reduce.languages.c_like import (
    CLike,
    DeclarationGraph,
    conditionals,
    function_edits,
    statement_cuts,
)
from workers.reduce.languages.c_syntax import Tokens, laid_out
from workers.reduce.languages.edits import Language, spliced
from workers.reduce.languages.llvm_ir import LlvmIr


def offers(language, text):
    """Every single cut of one round, of which none is taken."""
    text = language.tidy(text)
    for find in language.passes(lambda: text, {"main"}):
        cuts = find(text)
        yield from (language.tidy(cuts.make(range(n, n + 1))) for n in range(cuts.count))


def test_each_statement_gets_a_line_and_comments_go():
    text = "int f(){/* a\nb */if(a){b;}else c; // d\n"
    text += 'for(;;)g("//;{",{1,2});}\n#define X \\\n 1\nint y;'
    assert laid_out(text).splitlines() == [
        "int f() {",
        "    if(a) {",
        "        b;",
        "    }else c;",
        '    for(;;)g("//;{", {1, 2});',
        "}",
        "#define X \\",
        " 1",
        "int y;",
    ]


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("RWTexture2D<float4> out_[4] : register(u0);", {"out_"}),
        ("cbuffer Frame : register(b0) { float a; Light b[2]; }", {"Frame", "a", "b"}),
        ("[numthreads(1, 1, 1)] void main(uint id : SV_GroupIndex) { int local; }", {"main"}),
        ("layout(set = 0) uniform Block { vec4 tint; } block;", {"Block", "tint", "block"}),
        ("typedef struct node { int key; } *link, cell;", {"node", "link", "cell"}),
        ("typedef int (*hook)(int);", {"hook"}),
        ("enum { RED = BASE, GREEN };", {"RED", "GREEN"}),
        ("template <typename T, int N> T sum(T (&all)[N]) { return all[0]; }", {"sum"}),
        ("namespace a { static const int x = y, z = 2; }", {"x", "z"}),
        ("struct Square final : Shape { int side; };", {"Square"}),
        ("using namespace std;", set()),
        ("#define TWICE(x) x x", {"TWICE"}),
        ('__asm__(".symver a, b@C");', set()),
    ],
)
def test_a_declaration_is_one_item_with_its_names(text, names):
    tokens = Tokens(text)
    assert [tokens.declared(item) for item in tokens.items] == [names]


def test_all_that_the_entry_point_does_not_reach_goes_in_one_cut():
    text = """
        struct S { int n; }; int m; int used(struct S s) { return s.m; }
        int pong(void); int ping(void) { return pong(); } int pong(void) { return ping(); }
        int named(void) { return 0; } __asm__(".symver named, n@V");
        int main() { return used(0); }
    """
    cuts = DeclarationGraph(text, {"main"}).cuts(set())
    left = Tokens(cuts.make(range(cuts.count)))
    assert [left.declared(i) for i in left.items] == [{"S"}, {"used"}, {"named"}, set(), {"main"}]


def test_a_chain_of_values_loses_its_middle_at_once():
    tokens = Tokens("int f() { int a = g(); int b = h(a); int c = h(b); int d = h(c); return d; }")
    cuts = statement_cuts(tokens, tokens.items[0], 1)
    assert " ".join(cuts.make(range(3)).split()) == "int f() { int a = g(); int d = a; return d; }"


def test_a_function_that_is_called_once_is_inlined_without_a_clash_of_names():
    text = (
        "int f(int x, int y) { int r = x + y; return r * 2; } int main(int y) { int r = f(3, y); }"
    )
    *_, inlining = (edit for edit in function_edits(Tokens(text)) if edit[0].start == 0)
    assert " ".join(spliced(text, inlining).split()) == (
        "int main(int y) { int x = 3; int r_ = x + y; int r = (r_ * 2) ; }"
    )


def test_a_conditional_group_becomes_nothing_or_one_branch():
    cuts = conditionals("#if A\na;\n#elif B\nb;\n#else\nc;\n#endif\n")
    assert [cuts.make(range(n, n + 1)).strip() for n in range(cuts.count)] == ["", "c;", "b;", "a;"]


def test_the_parts_of_a_statement_are_offered():
    text = (
        "void main() { [unroll] for (int i = 0; i < 4; i++) { x = c ? f(a.xy, b) : -d[i] + 2; } }"
    )
    offered = {" ".join(each.split()) for each in offers(CLike(), text)}
    for part in ("x = f(a.xy, b);", "x = 0;", "f(a, b)", "c ? b :", "-d + 2", "-d[i];", "{ for ("):
        assert any(part in each for each in offered), part
    assert "void main() { int i = 0; x = c ? f(a.xy, b) : -d[i] + 2; }" in offered


@pytest.mark.parametrize(
    "language", [CLike(), LlvmIr(), Language()], ids=lambda x: type(x).__name__
)
def test_no_text_makes_a_pass_fail(language):
    words = [*"(){}[]<>;,=:?.*\"'\n", "\n#if a\n", "\n#else\n", "\n#endif\n", "\n#define a\n"]
    words += re.findall(
        r"\S+", "a b int if else for do return typedef struct enum namespace 1 /* f("
    )
    words += ["\ndefine void @f() {\n", "\n}\n", "\na:\n", "br label %a\n", "%b = phi i1 [ 0, %a ]"]
    draw = random.Random(0)
    for _ in range(60):
        text = " ".join(draw.choices(words, k=draw.randrange(30)))
        text = draw.choice(
            ["{}", "int f(int a) {{ {}; }}", "define void @g() {{\n{}\n}}\n"]
        ).format(text)
        assert all(isinstance(each, str) for each in offers(language, text))
        language.literals(text)


def test_deep_nesting_needs_no_recursion():
    assert laid_out("{" * 3000 + "a;" + "}" * 3000).count("\n") == 6001


IR = """\
@text = private constant [3 x i8] c"a;\\00" ; a comment
define internal i32 @helper(i32 %0) #0 {
  %2 = icmp eq i32 %0, 0, !note !0
  br i1 %2, label %3, label %5

3:                                                ; preds = %1
  %4 = add nsw i32 %0, 1
  switch i32 %4, label %5 [
    i32 1, label %7
    i32 2, label %5
  ]

5:
  %6 = phi i32 [ 0, %1 ], [ %4, %3 ], [ %4, %3 ]
  br label %7

7:
  ret i32 %0
}
define i32 @main() {
  %r = call i32 @helper(i32 2)
  ret i32 %r
}
attributes #0 = { nounwind }
!0 = !{}
"""


@pytest.mark.slow
def test_every_cut_of_this_module_is_valid_ir(tmp_path):
    offered = list(dict.fromkeys(offers(LlvmIr(), IR)))
    assert any("declare i32 @helper" in each for each in offered)
    assert any("switch" not in each and "phi i32 [ 0, %n.1 ]\n" in each for each in offered)
    for number, text in enumerate(offered):
        (tmp_path / f"{number}.ll").write_text(re.sub(r"@(main|helper)", rf"@\g<1>{number}", text))
    command = [newest("llvm-link"), *tmp_path.iterdir(), "-o", "/dev/null"]
    assert subprocess.run(command, capture_output=True, text=True).stderr == ""
