"""One account of a build is made of several comparisons, and none may hide another."""

from bitcode.comparison import Finding, Impact, Kind, conclude
from workers.audit.difference import RunDifference, numbered, with_earlier
from workers.audit.problem import fingerprint
from workers.audit.shipped import _differs_alike
from workers.model.results import BuildResult, Verdict


def finding(impact, kind=Kind.CHANGED, record="INST_PHI", output="object", **fields):
    return Finding(kind, impact, "DXIL", record, 1, "", output=output, **fields)


def joined(old, new):
    earlier = BuildResult(
        name="a", verdict=Verdict.NONDETERMINISTIC, comparison=numbered(conclude((), old), 1, 2)
    )
    return with_earlier(earlier, RunDifference(numbered(conclude((), new), 3, 4)))


def test_more_runs_add_an_output_that_earlier_runs_left_alone():
    found = joined([finding(Impact.DEBUG, output="pdb")], [finding(Impact.DEBUG)])
    assert {each.output for each in found.comparison.findings} == {"pdb", "object"}


def test_more_runs_take_nothing_from_what_earlier_runs_showed():
    found = joined(
        [finding(Impact.CODE)], [finding(Impact.DEBUG), finding(Impact.DEBUG, output="pdb")]
    )
    impacts = [(each.output, each.impact) for each in found.comparison.findings]
    assert (impacts, found.comparison.runs) == ([("object", "code"), ("pdb", "debug")], (1, 2))


def test_a_new_problem_in_code_is_kept_beside_an_old_one():
    new = [finding(Impact.CODE, record="GLOBALVAR")]
    found = joined([finding(Impact.CODE)], new)
    assert found.other_problems == (fingerprint(conclude((), new)),)


def test_a_changed_instruction_in_what_ships_is_never_put_down_to_a_flaky_build():
    permuted, changed = (
        conclude((), [finding(Impact.CODE, kind, functions=("main",))])
        for kind in (Kind.PERMUTED, Kind.CHANGED)
    )
    assert _differs_alike(permuted, permuted)
    assert not _differs_alike(changed, permuted)
    assert not _differs_alike(changed, changed)
