from datetime import UTC, date, datetime

import pytest

from app.inputs.spec.document import JobOptions
from app.job import confirm, stages, tally
from app.model.report import judged
from app.policy import Policy
from bitcode.comparison import Finding, Impact, Kind, worst
from workers.model.results import BuildResult, Output, Run, RunComparison, ToolchainId, Verdict

TODAY = date(2027, 3, 1)
NOW = datetime(2027, 3, 1, tzinfo=UTC)
WHY = {"reason": "known fault", "link": "https://example.com/1"}


def differing(name="sky.hlsl [low]", problem="p1", **impacts):
    findings = tuple(
        Finding(Kind.PERMUTED, Impact(impact), "ILDB", "DEBUG_LOC", 1, "moved", output=output)
        for output, impact in impacts.items()
    )
    roles = {"object": "object", "pdb": "pdb", "2:pdb": "pdb", "log:pdb": "other"}
    outputs = [Output(role=r, path=n, digest="0", size=1, label=n) for n, r in roles.items()]
    return BuildResult(
        runs=[Run(status="ok", outputs=outputs, sandbox="none", host="h", toolchain_digest="0")],
        name=name,
        verdict=Verdict.NONDETERMINISTIC,
        problem=problem,
        toolchains=[ToolchainId(name="dxc", version="1", digest="0")],
        comparison=RunComparison(False, worst(f.impact for f in findings), findings=findings),
    )


@pytest.mark.parametrize(
    ("fail_on", "failing"),
    [
        ("any", {"encoding", "debug", "code", "unknown"}),
        ("debug", {"debug", "code", "unknown"}),
        ("code", {"code", "unknown"}),
        ("never", set()),
    ],
)
def test_fail_on_is_the_mildest_impact_that_fails(fail_on, failing):
    policy = Policy(fail_on=fail_on)
    impacts = ["encoding", "debug", "code", "unknown"]
    assert {i for i in impacts if not policy.judge(differing(object=i), TODAY).passed} == failing


def test_an_output_may_matter_less_than_the_others():
    policy = Policy(outputs={"pdb": "code"})
    assert policy.judge(differing(pdb="debug"), TODAY).passed
    assert policy.judge(differing(**{"2:pdb": "debug"}), TODAY).passed
    assert not policy.judge(differing(pdb="code"), TODAY).passed
    undeclared = differing(**{"log:pdb": "debug"})
    assert not policy.judge(undeclared, TODAY).passed
    assert Policy(outputs={"other": "never"}).judge(undeclared, TODAY).passed
    assert not policy.judge(differing(pdb="debug", object="encoding"), TODAY).passed


def test_a_waiver_never_covers_a_worse_difference():
    policy = Policy(waivers=[{"builds": "sky*", **WHY}, {"problem": "p2", **WHY}])
    assert policy.judge(differing(object="debug"), TODAY).waiver == policy.waivers[0]
    assert policy.judge(differing(problem="p2", object="code"), TODAY).waiver == policy.waivers[1]
    assert not policy.judge(differing(object="code"), TODAY).passed
    assert not policy.judge(differing(name="sea.hlsl", object="debug"), TODAY).passed


def test_a_name_with_brackets_matches_itself():
    policy = Policy(waivers=[{"builds": "sky.hlsl [low]", **WHY}])
    assert policy.judge(differing(object="debug"), TODAY).passed


def test_a_waiver_holds_through_its_last_day():
    policy = Policy(waivers=[{"expires": TODAY, **WHY}])
    assert policy.judge(differing(object="debug"), TODAY).passed
    assert not policy.judge(differing(object="debug"), date(2027, 3, 2)).passed


def test_nothing_excuses_a_build_that_does_not_compile():
    policy = Policy(fail_on="never", waivers=[{"impact": "unknown", **WHY}])
    assert not policy.judge(BuildResult(name="x", verdict=Verdict.FAILED), TODAY).passed


def summary_of(options, results):
    summary = tally.start(options, len(results), NOW)
    for number, result in enumerate(results, 1):
        tally.add(summary, judged(result, number, options.policy, TODAY))
    tally.finish(summary, [], NOW)
    return summary


def test_builds_with_one_difference_are_one_problem_and_unused_waivers_are_listed():
    waivers = [{"builds": "s0", **WHY}, {"builds": "gone", **WHY}]
    options = JobOptions(policy={"waivers": waivers})
    summary = summary_of(options, [differing(f"s{n}", object="debug") for n in range(37)])
    (problem,) = summary.problems
    assert (problem.count, problem.waived, problem.failing) == (37, 1, 36)
    assert [waiver.builds for waiver in summary.unused_waivers] == ["gone"]
    assert stages.chosen(summary, options) == [2, 3]
    assert summary.suspects == ["dxc"]
    assert summary.passed is False


def test_a_summary_does_not_depend_on_the_order_in_which_results_come():
    options = JobOptions(policy={"waivers": [{"builds": "s?", **WHY}]})
    results = [differing(f"s{n}", object="debug") for n in range(16)]
    backwards = tally.start(options, len(results), NOW)
    for number in range(16, 0, -1):
        tally.add(backwards, judged(results[number - 1], number, options.policy, TODAY))
    tally.finish(backwards, [], NOW)
    assert backwards == summary_of(options, results)
    assert [each.number for each in backwards.problems[0].examples] == [*range(11, 17), 1, 2, 3, 4]


def test_a_waived_problem_stays_visible_and_costs_no_more_runs():
    options = JobOptions(policy={"waivers": [WHY]})
    summary = summary_of(options, [differing(object="debug")])
    assert summary.passed
    assert len(summary.problems) == 1
    assert not summary.suspects
    assert not stages.chosen(summary, options)


def test_the_cap_on_extra_runs_is_dealt_out_evenly():
    assert confirm.more_runs(JobOptions(), [2, 2, 8]) == [8, 8, 8]
    assert confirm.more_runs(JobOptions(extra_runs=4), [2, 2, 2]) == [4, 3, 3]
    assert confirm.more_runs(JobOptions(suspect_runs=0), [2, 2]) == [2, 2]


@pytest.mark.parametrize(
    ("fail_on", "waived", "passed"),
    [
        ("any", ["p1"], False),
        ("any", ["p1", "s1-debug-0"], True),
        ("any", ["s1-debug-0"], False),
        ("code", ["p1"], True),
    ],
)
def test_a_waiver_of_one_problem_leaves_a_builds_other_problems(fail_on, waived, passed):
    result = differing(object="code").model_copy(update={"other_problems": ["s1-debug-0"]})
    policy = Policy(fail_on=fail_on, waivers=[{"problem": each, **WHY} for each in waived])
    assert policy.judge(result, TODAY).passed is passed


def test_an_output_that_may_differ_does_not_excuse_another_problem():
    result = differing(pdb="code").model_copy(update={"other_problems": ["s1-debug-0"]})
    assert not Policy(outputs={"pdb": "never"}).judge(result, TODAY).passed
