import subprocess
import tomllib

import pytest

import bitcode
from bitcode import Finding, Impact, Kind
from bitcode.comparison import conclude
from tests.support.artifacts import SURFACE, compiled, recorded
from tests.support.spirv import assemble, disassemble
from tests.support.tools import PAIRS, newest
from workers.compilers.known_faults import resembles
from workers.model.conditions import Factor

CASES = tomllib.loads((PAIRS / "cases.toml").read_text())
EXPECTED = {
    "dxil-debug-permuted": ["dxc-8899"],
    "dxil-debug-renumbered": ["dxc-8899"],
    "dxil-debug-source-hash": ["dxc-8899"],
    "dxil-debug-pdb": ["dxc-8899"],
    "dxil-location-scope": ["dxc-8899"],
    "dxil-value-names": ["dxc-8171"],
    "clang-symver-order": ["llvm-85585"],
}


def faults(a, b):
    return [fault.id for fault in resembles(bitcode.compare(a, b))]


@pytest.mark.parametrize("name", CASES)
def test_a_recorded_fault_is_recognised_and_an_edit_resembles_nothing(name):
    assert faults(*recorded(name)) == EXPECTED.get(name, [])


def test_equal_artifacts_resemble_nothing():
    assert faults(b"", b"") == []


def test_reassociated_arithmetic_is_recognised():
    a, b = (
        compiled(SURFACE, edit=("return sum;", f"precise float p = {product}; return p;"))
        for product in ("sum.x * sum.y * sum.z * sum.w", "sum.x * sum.y * (sum.z * sum.w)")
    )
    assert faults(a, b) == ["dxc-6659"]


def test_a_permuted_interface_is_recognised():
    module = compiled(f"{SURFACE} -spirv")
    lines = disassemble(module)
    at = next(at for at, line in enumerate(lines) if line.startswith("OpEntryPoint"))
    words = lines[at].split()
    lines[at] = " ".join([*words[:4], *reversed(words[4:])])
    assert faults(module, assemble(lines, module)) == ["dxc-4088"]


def test_a_permuted_phi_is_recognised():
    def module(incoming):
        text = f"""define i32 @pick(i1 %c) {{
            entry: br i1 %c, label %other, label %join
            other: br label %join
            join: %p = phi i32 {incoming}
                  ret i32 %p }}"""
        command = [newest("llvm-as"), "-o", "-"]
        return subprocess.run(command, input=text.encode(), capture_output=True, check=True).stdout

    a, b = module("[1, %entry], [2, %other]"), module("[2, %other], [1, %entry]")
    assert faults(a, b) == ["llvm-188821"]


def test_a_missing_global_is_recognised_unless_the_source_differs_too():
    missing = Finding(Kind.REMOVED, Impact.DEBUG, "ILDB", "GLOBAL_VAR", 1, "only A has kScale")
    edit = Finding(Kind.CHANGED, Impact.DEBUG, "ILDB", "SOURCE", 1, "x.hlsl differs in 1 line")
    assert [fault.id for fault in resembles(conclude([], [missing]))] == ["dxc-5259"]
    assert resembles(conclude([], [missing, edit])) == ()


def known(name, *diagnosis):
    found = resembles(bitcode.compare(*recorded(name)), *diagnosis)
    return [(fault.id, fault.tentative) for fault in found]


def test_a_weak_sign_becomes_a_match_once_the_factor_and_the_pass_fit():
    assert known("dxil-location-scope") == [("dxc-8899", True)]
    assert known("dxil-location-scope", [Factor.HEAP]) == [("dxc-8899", True)]
    named = known("dxil-location-scope", [Factor.HEAP], "static-global-to-alloca")
    assert named == [("dxc-8899", False)]


def test_another_pass_or_another_factor_rules_a_fault_out():
    assert known("dxil-location-scope", [Factor.HEAP], "gvn") == []
    assert known("dxil-debug-permuted", [Factor.PATH]) == []


def test_the_order_of_uses_alone_may_be_the_fault_of_static_globals():
    uses = Finding(Kind.ENCODING, Impact.ENCODING, "ILDB", "USELIST", 1, "")
    [fault] = resembles(conclude([], [uses]), [Factor.HEAP])
    assert (fault.id, fault.tentative) == ("dxc-8899", True)
