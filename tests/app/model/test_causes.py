import html
import json
import tomllib

import pytest

from app.inputs.spec.document import JobOptions
from app.job import stages, tally
from app.model.baseline import Standing
from app.model.problems import by_cause
from app.model.report import Report, judged
from app.policy import Policy
from app.reports.forms import FORMS, Format
from app.reports.outline import outline
from app.reports.terminal import Line, inert
from app.reports.waiver_text import suggested_waivers
from tests.support.reports import (
    HOSTILE,
    NOW,
    different,
    differing,
    one_fault_told_three_ways,
    report_of,
)
from workers.model.diagnosis import Diagnosis
from workers.model.shipped import ShippedResult


def diagnosed(factors_of, **options):
    """A summary of builds with one id, each diagnosed with the given factor and pass, if any."""
    summary = report_of(
        [differing(name, "clang-build-time") for name in factors_of], **options
    ).summary
    for number, found in enumerate(factors_of.values(), 1):
        if found:
            factor, _, first_pass = found.partition(" ")
            diagnosis = Diagnosis(state="done", factors=[factor], first_pass=first_pass or None)
            tally.add_diagnosis(summary, number, diagnosis)
    return summary


def names_by_cause(summary):
    causes = by_cause(summary.problems)
    assert sum(cause.count for cause in causes) == summary.total
    return ["".join(e.name for p in cause.problems for e in p.examples) for cause in causes]


def test_builds_with_one_id_and_different_causes_are_kept_apart():
    summary = diagnosed({"a": "path", "b": "time", "c": "locale", "d": "path", "e": None})
    assert len(summary.problems) == 1
    assert names_by_cause(summary) == ["ad", "b", "c", "e"]
    assert names_by_cause(diagnosed({"a": "heap sroa", "b": "heap gvn"})) == ["a", "b"]
    assert names_by_cause(diagnosed({"a": "heap sroa", "b": "heap", "c": None})) == ["abc"]


def test_the_parts_of_a_divided_problem_keep_their_waived_builds():
    waiver = {"builds": "b", "impact": "unknown", "reason": "soon", "link": "https://x.example"}
    summary = diagnosed({"a": "path", "b": "time", "c": None}, policy={"waivers": [waiver]})
    parts = [problem for cause in by_cause(summary.problems) for problem in cause.problems]
    assert {p.examples[0].name: (p.waived, p.allowed) for p in parts} == {
        "a": (0, 0),
        "b": (1, 0),
        "c": (0, 0),
    }


def test_a_divided_problem_whose_examples_are_all_diagnosed_still_shows_every_build():
    summary = diagnosed(dict(zip("abcdefghijkl", ["path", "time"] * 6, strict=True)))
    assert names_by_cause(summary) == ["acegi", "bdfhj"]
    assert len(outline(Report(summary, lambda: iter(()))).detailed) == 2


def test_a_build_that_lacks_a_shipped_file_is_never_counted_as_passing_or_given_a_waiver():
    result = different("a", shipped=ShippedResult(match="missing", files=[]))
    build = judged(result, 1, Policy(), NOW.date())
    build.standing = Standing.ALREADY_THERE
    tally.add(summary := tally.start(JobOptions(), 1, NOW), build)
    [problem] = summary.problems
    assert (problem.failing, problem.old, problem.allowed) == (1, 0, 0)
    assert suggested_waivers(summary) == []


def test_more_builds_of_a_problem_are_diagnosed_where_several_factors_varied():
    summary = diagnosed(dict.fromkeys("abcde"))
    mild = report_of([differing(f"s{n}.hlsl") for n in range(5)]).summary
    assert stages.chosen(mild, JobOptions()) == [1, 2]
    assert stages.chosen(mild, JobOptions(vary=["path"])) == [1, 2, 3, 4, 5]
    assert stages.chosen(summary, JobOptions()) == [1, 2, 3, 4, 5]
    assert stages.chosen(summary, JobOptions(vary=["path", "time"])) == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("form", [form for form in FORMS if form != "checksums"])
def test_every_form_tells_one_fault_once_and_says_where_it_is_unsure(form):
    report = one_fault_told_three_ways()
    permuted, scope, order = (build.problem for build in list(report.builds())[1:4])

    text = html.unescape("".join(Format(form).render(report)))

    if form == "json":
        (cause,) = json.loads(text)["causes"]
        assert {problem["id"] for problem in cause["problems"]} == {permuted, scope, order}
        assert (cause["tentative"], cause["fault"]["tentative"]) == ([order], False)
    else:
        assert text.count("3 builds vary with one cause, and 2 more may share it") == 1
        assert "may be" in text.lower()
        assert all(problem in text for problem in (permuted, scope, order))
        assert "vary in the same way" not in text


def test_a_diagnosis_that_rules_a_known_fault_out_takes_it_from_the_problem():
    summary = report_of([differing("a")]).summary
    assert summary.problems[0].known
    tally.add_diagnosis(summary, 1, Diagnosis(state="done", factors=["path"], known=[]))
    assert (summary.problems[0].known, summary.causes[0].fault) == ([], None)


@pytest.mark.parametrize("names", [["a.hlsl"], ["*"], ["a", HOSTILE, 'q"\\\x7f\x85']])
def test_a_suggested_waiver_for_a_known_fault_is_complete_and_covers_just_the_builds_seen(names):
    lines = suggested_waivers(report_of([differing(name) for name in names]).summary)
    printed = "\n".join(str(inert(Line(line))) for line in lines)
    policy = Policy.model_validate(tomllib.loads(printed)["policy"])

    (waiver,) = policy.waivers
    assert waiver.link.endswith("/pull/8899")
    assert all(policy.judge(differing(name), NOW.date()).passed for name in names)
    assert not policy.judge(differing("new.hlsl"), NOW.date()).passed
    assert not policy.judge(differing(names[0], "clang-build-time"), NOW.date()).passed
    assert not policy.judge(differing(names[0]), NOW.date().replace(year=2027)).passed


def test_a_waiver_for_more_builds_than_can_be_named_says_so():
    lines = suggested_waivers(report_of([differing(f"s{n}") for n in range(103)]).summary)
    assert Policy.model_validate(tomllib.loads("\n".join(lines))["policy"])
    assert any(line.startswith("# 3 more builds fail") for line in lines)
