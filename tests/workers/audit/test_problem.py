from dataclasses import replace
from functools import cache

import pytest

import bitcode
from bitcode.comparison import Impact, Kind, conclude
from tests.support.audits import audit_all, command, make_context
from tests.support.tools import EXAMPLES, PAIRS
from workers.audit.problem import fingerprint

ONE_FAULT = [
    "dxil-debug-permuted",
    "dxil-debug-renumbered",
    "dxil-debug-source-hash",
    "dxil-debug-pdb",
]


@cache
def compared(pair, order="ab"):
    return bitcode.compare(*(next((PAIRS / pair).glob(f"{side}.*")).read_bytes() for side in order))


def test_one_fault_in_several_shaders_is_one_problem():
    assert len({fingerprint(compared(pair)) for pair in ONE_FAULT}) == 1


def test_an_id_that_waivers_hold_does_not_change():
    assert fingerprint(compared("dxil-debug-permuted")) == "n1-debug-e7e653162f"


def test_it_does_not_matter_which_records_happened_to_move():
    whole = compared("dxil-debug-permuted")
    moved = [finding for finding in whole.findings if finding.kind is Kind.PERMUTED]
    assert len(moved) > 1
    assert {fingerprint(conclude((), [finding])) for finding in moved} == {fingerprint(whole)}


@pytest.mark.parametrize("pair", ["dxil-debug-part-added", "prelink-inlining"])
def test_it_does_not_matter_which_run_came_first(pair):
    assert fingerprint(compared(pair)) == fingerprint(compared(pair, "ba"))


def test_other_faults_are_other_problems():
    pairs = [
        "dxil-debug-permuted",
        "dxil-value-names",
        "dxil-output-name",
        "dxil-permuted-and-changed",
        "dxil-stores-swapped",
        "clang-build-path",
        "clang-build-time",
        "clang-symver-order",
        "link-order",
    ]
    assert len({fingerprint(compared(pair)) for pair in pairs}) == len(pairs)


def test_a_worse_impact_is_another_problem():
    finding = compared("dxil-debug-permuted").findings[0]
    impacts = [Impact.ENCODING, Impact.DEBUG, Impact.CODE, Impact.UNKNOWN]
    ids = {fingerprint(conclude((), [replace(finding, impact=impact)])) for impact in impacts}
    assert len(ids) == len(impacts)


def test_a_difference_between_configurations_is_never_a_nondeterminism():
    comparison = compared("dxil-constant-changed")
    assert fingerprint(comparison) != fingerprint(comparison, against=True)


@pytest.mark.slow
def test_a_flaky_shader_is_the_same_problem_every_time(tmp_path):
    context = make_context(tmp_path, {"t.hlsl": EXAMPLES / "texture_array.hlsl"})
    flags = ["-Qembed_debug", "-Qstrip_debug -Fd t.pdb", "-Qembed_debug -Fd pdb/"]
    builds = [command(f"dxc -T ps_6_6 -Zi {flags[n % 3]} -D N={n} t.hlsl") for n in range(12)]
    problems = [result.problem for result in audit_all(context, builds, runs=3) if result.problem]
    assert len(problems) > 6
    assert set(problems) == {fingerprint(compared("dxil-value-names"))}
