import re
import struct
import subprocess
from functools import cache
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

import bitcode
from tests.support.artifacts import RAYS, SURFACE, compiled, flipped, statuses, summaries
from tests.support.spirv import assemble, disassemble, renumbered, shuffled
from tests.support.tools import llvm_versions, newest

PLAIN = f"{SURFACE} -spirv"
DEBUG_FLAGS = ["-Zi", "-fspv-debug=vulkan-with-source", "-fspv-debug=rich"]
MODULES = [
    PLAIN,
    f"{PLAIN} -O0 -Zi",
    f"{PLAIN} -fspv-debug=vulkan-with-source",
    f"{RAYS} -spirv -fspv-target-env=vulkan1.2",
]
seeds = st.integers(0, 2**32).map(Random)


@cache
def listing(command):
    return disassemble(compiled(command))


def against(command, lines):
    original = compiled(command)
    return bitcode.compare(original, assemble(lines, original))


def edited(command, pattern, replacement):
    text = "\0".join(listing(command))
    changed = re.sub(pattern, replacement, text, count=1)
    assert changed != text
    return against(command, changed.split("\0"))


def kinds(comparison):
    return {finding.kind for finding in comparison.findings}


@given(st.sampled_from(MODULES), seeds)
def test_renumbering_ids_and_reordering_declarations_is_encoding(command, random):
    lines = renumbered(listing(command), random)
    for unordered in ("^Op(Member)?Decorate", "^Op(Member)?Name", "^OpCapability"):
        lines = shuffled(lines, unordered, random)
    comparison = against(command, lines)
    assert comparison.impact == "encoding"
    assert {"renumbered"} <= kinds(comparison) <= {"renumbered", "permuted", "derived"}


@given(st.sampled_from(MODULES[1:3]), seeds)
def test_reordering_debug_instructions_is_debug(command, random):
    lines = shuffled(listing(command), r"^OpLine|DebugLine", random)
    assert against(command, renumbered(lines, random)).impact == "debug"


def another_operation(lines, random):
    swaps = {
        "OpFMul": "OpFAdd",
        "OpFAdd": "OpFSub",
        "OpIAdd": "OpISub",
        "OpConvertUToF": "OpConvertSToF",
    }
    at, old = random.choice(
        [(i, op) for i, line in enumerate(lines) for op in swaps if f"= {op} " in line]
    )
    return {at: lines[at].replace(old, swaps[old])}


def another_constant(lines, random):
    start = next(at for at, line in enumerate(lines) if " OpFunction " in line)
    used = {word for line in lines[start:] if "Debug" not in line for word in line.split()}
    at = random.choice(
        [i for i, x in enumerate(lines) if "= OpConstant " in x and x.split()[0] in used]
    )
    return {at: f"{lines[at].rpartition(' ')[0]} {random.randrange(1000, 2000)}"}


def another_operand(lines, random):
    """Makes an instruction use its first operand twice."""
    binary = [(i, x.split()) for i, x in enumerate(lines) if re.search("= Op[FI](Add|Mul|Sub) ", x)]
    at, words = random.choice(binary or [(None, None)])
    return {at: " ".join([*words[:-1], words[-2]])} if words else another_constant(lines, random)


def another_decoration(lines, random):
    at = random.choice(
        [i for i, x in enumerate(lines) if re.search(r"(Binding|Offset|Location) \d+$", x)]
    )
    return {at: f"{lines[at]}4"}


def one_store_fewer(lines, random):
    return {random.choice([i for i, line in enumerate(lines) if line.startswith("OpStore")]): ""}


CHANGES = [
    another_operation,
    another_constant,
    another_operand,
    another_decoration,
    one_store_fewer,
]


@pytest.mark.parametrize("change", CHANGES)
@given(st.sampled_from(MODULES), seeds)
@pytest.mark.slow
def test_one_real_change_is_code_among_shuffled_debug_info(change, command, random):
    changes = change(listing(command), random)
    lines = [changes.get(at, line) for at, line in enumerate(listing(command))]
    lines = shuffled(lines, r"^OpLine|DebugLine", random)
    comparison = against(command, renumbered(lines, random))
    assert comparison.impact == "code"
    assert sum(f.count for f in comparison.findings if f.impact == "code") <= 2


@given(seeds)
def test_no_bit_flip_in_code_is_harmless(random):
    code = [line for line in listing(PLAIN) if not re.match("OpSource|Op(Member)?Name", line)]
    module = assemble(code)
    at, bit = random.randrange(20, len(module)), random.randrange(8)
    comparison = bitcode.compare(module, flipped(module, at, bit))
    # An id that nothing uses can become another that nothing uses.
    assert comparison.impact in ("code", "unknown") or kinds(comparison) == {"renumbered"}
    assert "failed with" not in summaries(comparison)


@pytest.mark.parametrize("flag", DEBUG_FLAGS)
def test_debug_info_on_one_side_is_debug(flag):
    a, b = compiled(f"{PLAIN} -O0"), compiled(f"{PLAIN} -O0 {flag}")
    added, removed = bitcode.compare(a, b), bitcode.compare(b, a)
    assert added.impact == removed.impact == "debug"
    assert "added" in kinds(added)
    assert "removed" in kinds(removed)
    assert (bitcode.has_debug_info(a), bitcode.has_debug_info(b)) == (False, True)


def test_a_changed_constant_is_reported_once_with_its_function_and_line():
    flags = f"{PLAIN} -Zi"
    comparison = bitcode.compare(compiled(f"{flags} -DGAIN=1.5"), compiled(f"{flags} -DGAIN=2.5"))
    (finding,) = (f for f in comparison.findings if f.impact == "code")
    assert (finding.kind, finding.record, finding.functions) == ("changed", "OpConstant", ("main",))
    assert "1.5 → 2.5" in finding.summary
    assert "lambert" in finding.locations[0].text


def test_a_changed_binding_names_the_resource():
    comparison = bitcode.compare(compiled(PLAIN), compiled(f"{PLAIN} -DSLOT=t3"))
    assert summaries(comparison) == "changed: OpDecorate %Albedo Binding 0 → 3"
    assert statuses(comparison)["functions"] == "identical"


@pytest.mark.parametrize("flag", DEBUG_FLAGS[:2])
def test_an_edited_comment_is_a_diff_of_the_embedded_source(flag):
    a, b = compiled(f"{PLAIN} {flag}"), compiled(f"{PLAIN} {flag}", edit=("a knob", "a dial"))
    comparison = bitcode.compare(a, b)
    assert comparison.impact == "debug"
    assert "differs in 1 line: line 1" in summaries(comparison)


def test_a_permuted_interface_is_one_finding():
    comparison = edited(PLAIN, r'("main") (%\d+) (%\d+)', r"\1 \3 \2")
    (finding,) = comparison.findings
    assert (finding.kind, finding.impact, finding.record) == ("permuted", "code", "OpEntryPoint")
    assert "in.var.NORMAL" in finding.summary


def test_swapped_instructions_are_code_and_come_with_their_positions():
    comparison = edited(PLAIN, r"(%\d+ = OpLoad [^\0]*)\0(%\d+ = OpLoad [^\0]*)", "\\2\0\\1")
    (finding,) = comparison.findings
    assert (finding.kind, finding.impact, finding.functions) == ("permuted", "code", ("main",))
    (row,) = (row for row in finding.rows if not row.context)
    assert abs(row.a_index - row.b_index) == 1


def test_swapped_variables_are_code_and_swapped_constants_are_encoding():
    for operation, impact in (("OpVariable", "code"), ("OpConstant", "encoding")):
        line = rf"(%\d+ = {operation} [^\0]*)"
        assert edited(PLAIN, rf"{line}\0{line}", "\\2\0\\1").impact == impact


def test_a_type_moved_before_what_it_is_made_of_is_not_encoding():
    pattern = r"((%\d+) = OpType[^\0]*)\0(%\d+ = OpType[^\0]* \2\b[^\0]*)"
    assert edited(PLAIN, pattern, "\\3\0\\1").impact == "code"


def test_resources_that_trade_names_are_code():
    lines = listing(PLAIN)
    trade = {'"Albedo"': '"Light"', '"Light"': '"Albedo"'}
    lines = [re.sub('"Albedo"|"Light"', lambda found: trade[found[0]], line) for line in lines]
    comparison = against(PLAIN, lines)
    assert (comparison.impact, kinds(comparison)) == ("code", {"renamed"})


@pytest.mark.parametrize(
    ("name", "impact"),
    [
        ("Albedo", "code"),
        ("Taps", "code"),
        ("type.Light", "code"),
        ("in.var.NORMAL", "code"),
        ("sum", "debug"),
        ("lambert", "debug"),
    ],
)
def test_a_name_is_code_if_a_host_can_reflect_it(name, impact):
    comparison = edited(f"{PLAIN} -fcgl", f'(Name [^\0]*)"{name}"', r'\1"other"')
    (finding,) = comparison.findings
    assert (finding.kind, finding.impact) == ("renamed", impact)


KERNEL = """OpCapability Kernel; OpMemoryModel Physical64 OpenCL; OpEntryPoint Kernel %1 "k"
%9 = OpString "kernel_arg_type.k.uint,"; OpName %2 "count"; OpName %7 "entry"
%3 = OpTypeVoid; %4 = OpTypeInt 32 0; %5 = OpTypeFunction %3 %4
%1 = OpFunction %3 None %5; %2 = OpFunctionParameter %4; %7 = OpLabel; OpReturn; OpFunctionEnd"""


@pytest.mark.parametrize(
    ("word", "impact"), [("count", "code"), ("uint", "code"), ("entry", "debug")]
)
def test_what_opencl_tells_of_a_kernels_arguments_is_code(word, impact):
    a, b = (assemble(text.split(";")) for text in (KERNEL, KERNEL.replace(word, "other")))
    assert bitcode.compare(a, b).impact == impact


@pytest.mark.parametrize(
    ("command", "edit"),
    [(PLAIN, ("return sum;", 'printf("%d", Taps); return sum;')), (MODULES[2], ("", ""))],
)
def test_dropping_an_extension_that_is_still_needed_is_code(command, edit):
    a = compiled(command, edit=edit)
    b = assemble([line for line in disassemble(a) if "SPV_KHR_non_semantic_info" not in line], a)
    assert bitcode.compare(a, b).impact == bitcode.compare(b, a).impact == "code"


def test_any_version_of_the_shader_debug_info_is_debug():
    a, b = (compiled(MODULES[2], edit=("a knob", word)) for word in ("a knob", "a dial"))
    newer = [data.replace(b"DebugInfo.100", b"DebugInfo.101") for data in (a, b)]
    comparison = bitcode.compare(*newer)
    assert comparison.impact == bitcode.compare(a, newer[0]).impact == "debug"


def test_a_debug_instruction_that_the_grammar_lacks_is_debug():
    lines = [*listing(MODULES[2])]
    at = next(at for at, line in enumerate(lines) if " DebugSource " in line)
    lines.insert(at + 1, re.sub(r"^%\d+(.*)DebugSource", r"%9999\1 120", lines[at]))
    assert against(MODULES[2], lines).impact == "debug"


@pytest.mark.parametrize(
    ("template", "words"),
    [
        ('OpSourceExtension "' + "long" * 60 + '{}"', "long5"),
        (
            'OpName %2 "S"; %4 = OpTypeBool; %5 = OpTypeInt 16 0; %2 = OpTypeStruct'
            + " %4" * 50
            + " %{}",
            "OpTypeInt 16",
        ),
    ],
    ids=["string", "operands"],
)
def test_the_two_sides_of_a_change_never_print_alike(template, words):
    a, b = (assemble(template.format(number).split(";")) for number in (4, 5))
    (finding,) = bitcode.compare(a, b).findings
    assert words in finding.summary
    assert all(row.a != row.b for row in finding.rows)


def test_the_string_that_printf_prints_is_code():
    a, b = (
        compiled(PLAIN, edit=("return sum;", f'printf("{word} %d", Taps); return sum;'))
        for word in ("taps", "rings")
    )
    comparison = bitcode.compare(a, b)
    assert comparison.impact == "code"
    assert "rings" in summaries(comparison)


def test_an_unused_constant_is_debug_only_beside_rich_debug_info():
    for command, impact in ((PLAIN, "code"), (MODULES[2], "debug")):
        stray = "\\g<0>\0%9999 = OpConstant \\1 12345"
        assert edited(command, r"(%\d+) = OpTypeInt [^\0]*", stray).impact == impact


def with_unknown_opcode(module, *operands):
    instruction = struct.pack(f"<HH{len(operands)}I", 65000, 1 + len(operands), *operands)
    return module[:-8] + instruction + module[-8:]


def test_an_unknown_opcode_is_never_harmless():
    module = compiled(PLAIN)
    other = assemble(renumbered(listing(PLAIN), Random(1)), module)
    a = with_unknown_opcode(module, 5, 6, 7)
    for b in (module, with_unknown_opcode(module, 5, 6, 8), with_unknown_opcode(other, 5, 6, 7)):
        assert bitcode.compare(a, b).impact == "unknown"
    assert bitcode.compare(a, flipped(a, 8)).impact == "debug"


@pytest.mark.parametrize(
    ("at", "impact"), [(5, "code"), (8, "debug"), (14, "encoding"), (16, "code")]
)
def test_each_word_of_the_header_has_its_impact(at, impact):
    comparison = bitcode.compare(compiled(PLAIN), flipped(compiled(PLAIN), at))
    assert (comparison.impact, statuses(comparison)["header"]) == (impact, "different")


def test_byte_order_is_encoding():
    module = compiled(PLAIN)
    count = len(module) // 4
    swapped = struct.pack(f">{count}I", *struct.unpack(f"<{count}I", module))
    assert summaries(bitcode.compare(module, swapped)) == "byte order little-endian → big-endian"


def test_clangs_kernels_are_explained(tmp_path):
    if llvm_versions()[-1] < 20:
        pytest.skip("clang has a SPIR-V back end of its own from release 20")
    (tmp_path / "k.cl").write_text(
        "kernel void scale(global float *p, long n) {"
        "  for (long i = 0; i < n; i++)"
        "    switch (i) { case 1: p[i] *= GAIN; break;"
        "      case 5000000000: p[0] = 0; break; case 9: return; } }"
    )
    command = [newest("clang"), "--target=spirv64", "-O1", "-c", "k.cl", "-o", "-"]
    a, b = (
        subprocess.run(
            [*command, f"-DGAIN={gain}f"], cwd=tmp_path, capture_output=True, check=True
        ).stdout
        for gain in (2.5, 3.5)
    )
    assert summaries(bitcode.compare(a, b)).startswith("changed: OpConstant float 2.5 → 3.5")
    assert (
        bitcode.compare(a, assemble(renumbered(disassemble(a), Random(1)), a)).impact == "encoding"
    )
