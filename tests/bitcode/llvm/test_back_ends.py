"""What a back end consumes is code, and what can change a later step says so. llc is the judge."""

import os
import re
import subprocess
from collections import Counter
from random import Random

import pytest

from bitcode.budget import Budget
from bitcode.comparison import Impact
from bitcode.llvm.compare import compare_bitcode
from tests.bitcode.llvm.building import (
    AMDGPU,
    NEW,
    OLD,
    assembled,
    clang,
    compare,
    only,
    program,
    run,
    variants,
)

BPF = ("-target", "bpf", "-O2", "-g")
PROBES = ("-O2", "-g", "-fpseudo-probe-for-profiling")
NAMES = "-fno-discard-value-names"
HIP = ("-x", "hip", "--cuda-device-only", "--offload-arch=gfx900", "-nogpuinc", "-nogpulib")
PROGRAM = """
struct packet { int length; short port; } last;
int report(int);
static inline int weigh(int size) { return size > 9 ? report(size) : report(-size) + 1; }
int filter(struct packet *packet, int count) {
    int sum = 0;
    for (int i = 0; i < count; i++) sum += weigh(packet[i].length) * packet[i].port;
    for (int i = 0; i < sum; i++) last.length += report(i) ^ count;
    return sum + weigh(count);
}
"""
KERNEL = """
__attribute__((global)) void scale(float *out, const float *in, int count) {
    for (int i = 0; i < count; i++) out[i] = in[i] * 0.5f;
}
"""


def machine_code(module, release=NEW):
    """llc's object without its debug info or its producer; None if llc refuses the module."""
    command = [program("llc", release), "-filetype=obj", "-o", "-"]
    done = subprocess.run(command, input=module, capture_output=True, timeout=60)
    if done.returncode:
        return None
    return run("llvm-objcopy", "--strip-debug", "-R", ".comment", "-", "-", data=done.stdout)


def warns(comparison):
    flagged = [finding for finding in comparison.findings if finding.affects_later_steps]
    assert all("later step" in finding.summary for finding in flagged)
    return bool(flagged)


def assert_impact_agrees_with_llc(a, b, impact):
    result = compare(a, b)
    assert result.impact is impact
    ours, theirs = machine_code(a), machine_code(b)
    assert ours
    assert (ours != theirs) is (impact is Impact.CODE)
    return result


@pytest.mark.parametrize(
    ("kind", "listed", "impact"),
    [
        ("amdgpu_kernel", "", Impact.CODE),
        ("amdgpu_kernel", '!kernel_arg_name !{!"result"}', Impact.DEBUG),
        ("", "", Impact.DEBUG),
    ],
)
def test_an_arguments_name_is_code_where_the_code_object_holds_it(kind, listed, impact):
    text = f"""target triple = "amdgcn-amd-amdhsa"
    define {kind} void @k(ptr addrspace(1) %@1) {listed} {{
      store i32 1, ptr addrspace(1) %@1
      ret void
    }}"""
    assert_impact_agrees_with_llc(*assembled(text, ("out", "dst")), impact)


@pytest.mark.parametrize(
    ("old", "new", "impact"),
    [
        ("port", "gate", Impact.CODE),
        ("count", "total", Impact.CODE),
        ("\nstruct", "\n\nstruct", Impact.CODE),
        ("sum", "all", Impact.DEBUG),
    ],
    ids=["member", "parameter", "lines", "local variable"],
)
def test_the_debug_info_that_becomes_btf_is_code(old, new, impact):
    a, b = (clang("a.c", *BPF, text=text) for text in (PROGRAM, PROGRAM.replace(old, new, 9)))
    result = assert_impact_agrees_with_llc(a, b, impact)
    assert ("BTF" in result.findings[0].summary) is (impact is Impact.CODE)


def listing(module, release=NEW):
    flags = ["-preserve-ll-uselistorder"]
    return run("llvm-dis", *flags, "-o", "-", data=module, release=release).decode()


def test_a_probe_id_in_a_discriminator_is_code():
    text = listing(clang("a.c", *PROBES, text=PROGRAM))
    old = re.search(r"discriminator: (\d{6,})", text)[1]
    pair = assembled(text.replace(old, "@1", 1), (old, str(int(old) + 8)))
    finding = assert_impact_agrees_with_llc(*pair, Impact.CODE).findings[0]
    assert (finding.record, finding.functions) == ("PSEUDO_PROBE", ("filter",))


def test_moved_lines_leave_probes_alone():
    pair = (clang("a.c", *PROBES, text=text) for text in (PROGRAM, "\n" + PROGRAM))
    assert_impact_agrees_with_llc(*pair, Impact.DEBUG)


LOOPS = """
define void @f(ptr %p, i1 %c) !dbg !4 {
entry:
  br label %head
head:
  %v = load volatile i1, ptr %p @2
  br i1 %v, label %one, label %two
one:
  br i1 %c, label %head, label %next, !llvm.loop !10
two:
  br i1 %c, label %head, label %next, !llvm.loop @1
next:
  br i1 %c, label %next, label %done, !llvm.loop @3
done:
  ret void
}
!llvm.dbg.cu = !{!0}
!llvm.module.flags = !{!2}
!0 = distinct !DICompileUnit(language: DW_LANG_C99, file: !1, emissionKind: FullDebug)
!1 = !DIFile(filename: "a.c", directory: "/")
!2 = !{i32 2, !"Debug Info Version", i32 3}
!4 = distinct !DISubprogram(name: "f", file: !1, unit: !0, spFlags: DISPFlagDefinition)
!5 = !DILocation(line: 3, scope: !4)
!6 = !{!"llvm.loop.unroll.disable"}
!10 = distinct !{!10, !5, !6}
!11 = distinct !{!11, !5, !6}
!12 = distinct !{!12, !5, !6}
!13 = distinct !{!13, !6}
"""
PARALLEL = ", !llvm.mem.parallel_loop_access !13"


@pytest.mark.parametrize(
    ("choices", "impact"),
    [
        ((("!10", "!11"), ("", ""), ("!12", "!12")), Impact.CODE),
        ((("!10", "!10"), (PARALLEL, PARALLEL), ("!13", "!12")), Impact.CODE),
        ((("!10", "!10"), ("", ""), ("!10", "!12")), Impact.DEBUG),
    ],
    ids=["latches of one loop", "named by an access", "separate loops"],
)
def test_the_identity_of_a_located_loop_is_code_where_llvm_goes_by_it(choices, impact):
    assert variants(LOOPS, *choices).impact is impact


def test_the_source_name_is_code_where_ptx_names_constructors_after_it():
    text = """source_filename = "@1.cu"
    target triple = "nvptx64-nvidia-cuda"
    @llvm.global_ctors = appending global [1 x {i32, ptr, ptr}]
      [{i32, ptr, ptr} {i32 1, ptr @start, ptr null}]
    define void @start() { ret void }"""
    a, b = assembled(text, "ab")
    assert run("llc", "-o", "-", data=a) != run("llc", "-o", "-", data=b)
    assert compare(a, b).impact is Impact.CODE


TEMPLATE = "%s int decl(int); template <auto> struct T { int v; }; T<&decl> t;"


@pytest.mark.parametrize(
    ("source", "impact"),
    [
        (TEMPLATE % "", Impact.DEBUG),
        (TEMPLATE.replace("decl(int)", "decl") % "extern", Impact.DEBUG),
        (TEMPLATE % "__attribute__((weak))", Impact.CODE),
    ],
    ids=["function", "variable", "weak"],
)
def test_a_declaration_that_only_debug_info_uses_is_debug(source, impact):
    flags = "-std=c++17", "-flto=thin"
    a, b = (clang("a.cpp", *flags, *debug, text=source) for debug in ((), ("-g",)))
    assert compare(a, b).impact is impact


def test_a_declaration_that_nothing_uses_is_code():
    assert variants("@1", ("", "declare void @f()")).impact is Impact.CODE


USES = """source_filename = "@2"
define i32 @mix(i32 %seed) {
  %a = add i32 %seed, 1
  %b = mul i32 %seed, %a
  ret i32 %b
  @1
}"""


@pytest.mark.parametrize(("sources", "impact"), [("aa", Impact.ENCODING), ("ab", Impact.DEBUG)])
def test_moved_uses_name_their_value_and_warn_of_a_later_step(sources, impact):
    result = variants(USES, ("", "uselistorder i32 %seed, {1, 0}"), sources)
    finding = only(result, "USELIST")
    assert (result.impact, finding.functions, finding.names) == (impact, ("mix",), ("seed",))
    assert "%seed in mix" in finding.summary
    assert warns(result)


@pytest.mark.parametrize("lto", ["thin", "full"])
def test_a_module_hash_warns_of_a_later_step(lto):
    result = compare(*(clang(name, f"-flto={lto}", text=PROGRAM) for name in ("a.c", "b.c")))
    assert (result.impact, warns(result)) == (Impact.DEBUG, lto == "thin")


def test_lines_warn_where_a_sample_profile_goes_by_them():
    text = LOOPS.replace("!dbg !4", '"use-sample-profile" !dbg !4').replace("line: 3", "line: @4")
    assert warns(variants(text, ("!10", "!10"), ("", ""), ("!12", "!12"), "34"))


def test_debug_info_warns_where_it_changes_the_ptx_target():
    flags = "-target", "nvptx64-nvidia-cuda", "-march=sm_70"
    a, b = (clang("a.c", *flags, *debug, text=PROGRAM) for debug in ((), ("-g",)))
    assert [b"sm_70, debug" in run("llc", "-mcpu=sm_70", "-o", "-", data=m) for m in (a, b)] == [
        False,
        True,
    ]
    assert warns(compare(a, b))


def _replaced(text, random, pattern, change):
    """The text with `change` applied to group 1 of one match."""
    if not (matches := list(re.finditer(pattern, text, re.MULTILINE))):
        return text
    found = random.choice(matches)
    new = change(found[1], [other[1] for other in matches])
    return text[: found.start(1)] + new + text[found.end(1) :]


def mutated(text, random):
    """One edit of what looks like debug info, a local name or an order of uses."""
    if random.random() < 0.15:
        in_header = re.findall(r"%([a-z]\w*)[,)]", "".join(re.findall("^define.*", text, re.M)))
        name = random.choice(random.choice([in_header, re.findall(r"%([a-z]\w*) =", text)]))
        return re.sub(rf"%{name}\b(?!\.)", f"%{name}_2", text)
    edits = [
        (r"\b(?:line|column|size|offset|scopeLine): (\d+)", lambda n, _: str(int(n) + 8)),
        (r"\bdiscriminator: (\d+)", lambda n, _: str(int(n) + 8)),
        (r'\b(?:name|linkageName|filename|directory|producer): "(.)', lambda c, _: f"x{c}"),
        (r'^source_filename = "(.)', lambda c, _: f"x{c}"),
        (r"^  .*, !dbg (!\d+)", lambda _, others: random.choice(others)),
        (r"^  .*(, !dbg !\d+)", lambda *_: ""),
        (r"\binlinedAt: (!\d+)", lambda _, others: random.choice(others)),
        (r"!llvm.loop (!\d+)", lambda _, others: random.choice(others)),
        (r"^(  (?:uselistorder|#dbg_|(?:tail )?call void @llvm.dbg).*)", lambda *_: ""),
    ]
    return _replaced(text, random, *random.choice(edits))


MODULES = {
    "host": (NEW, "a.c", PROGRAM, "-O2", "-g"),
    "host-with-debug-calls": (OLD, "a.c", PROGRAM, "-O2", "-g"),
    "hip": (NEW, "a.hip", KERNEL, *HIP, "-O1", "-g"),
    "opencl": (NEW, "kernel.cl", None, *AMDGPU, "-O1", "-g"),
    "bpf": (NEW, "a.c", PROGRAM, *BPF),
    "probes": (NEW, "a.c", PROGRAM, *PROBES),
}
MUTATIONS = int(os.environ.get("MUTATIONS", "16"))
"""For each module. Raise it after changing what counts as harmless."""


@pytest.mark.slow
@pytest.mark.parametrize("name", MODULES)
def test_what_is_called_harmless_gives_the_same_machine_code(name):
    release, file, source, *flags = MODULES[name]
    text = listing(clang(file, *flags, NAMES, text=source, release=release), release)
    assembler = [program("llvm-as", release), "-o", "-"]
    original = run("llvm-as", "-o", "-", data=text.encode(), release=release)
    expected = machine_code(original, release)
    assert expected
    random, outcomes = Random(name), Counter()
    while outcomes.total() < MUTATIONS:
        if (edited := mutated(text, random)) == text:
            continue
        done = subprocess.run(assembler, input=edited.encode(), capture_output=True, timeout=60)
        if done.returncode or done.stderr or done.stdout == original:
            outcomes["invalid"] += 1
            continue
        result = compare_bitcode(original, done.stdout, budget=Budget(100))
        harmless = result.impact.rank < Impact.CODE.rank and not warns(result)
        outcomes[harmless] += 1
        if harmless:
            assert machine_code(done.stdout, release) == expected, result.findings
    assert outcomes[True] >= 3, outcomes
