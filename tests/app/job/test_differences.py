"""Each of a build's differences needs a waiver or a baseline entry of its own."""

import json
import subprocess
import tomllib
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from app.reports import waiver_text
from app.reports.forms import FORMS, Format
from tests.support.drivers import DRIVERS, Driver
from tests.support.projects import write
from tests.support.reports import (
    DIAGNOSIS,
    baseline_of,
    compared,
    differing,
    report_of,
    reproducible,
)
from tests.support.tools import tool
from workers.model.results import Difference
from workers.model.shipped import ShippedFile, ShippedResult

WHY = {"reason": "Reported", "link": "https://example.com/1"}
FLAKY = differing("a").differences[0]
STALE = Difference(
    problem="s1-code-0123456789", comparison=replace(compared("dxil-constant-changed"), runs=(1,))
)


def having(*differences):
    file = ShippedFile(path="out.dxil", digest="0" * 64, rebuilt="1" * 64)
    result = differing("a", shipped=ShippedResult(match="different", files=[file]))
    result.set_differences(differences)
    return result


def failing(report):
    return [problem.id for problem in report.summary.problems if problem.failing]


@pytest.mark.parametrize(
    ("waivers", "left"),
    [
        ([], [STALE, FLAKY]),
        ([{"problem": STALE.problem}], [FLAKY]),
        ([{"problem": FLAKY.problem}], [STALE]),
        ([{"problem": FLAKY.problem}, {"problem": STALE.problem}], []),
        ([{"builds": "a", "impact": "code"}], [FLAKY]),
        ([{"builds": "a", "impact": "code"}, {"problem": STALE.problem}], []),
        ([{"builds": "a", "impact": "code"}, {"builds": "a"}], []),
    ],
)
def test_a_build_that_is_flaky_and_stale_needs_two_waivers(waivers, left):
    report = report_of([having(FLAKY, STALE)], policy={"waivers": [w | WHY for w in waivers]})
    assert sorted(failing(report)) == sorted(each.problem for each in left)
    assert (report.summary.passed, report.summary.unused_waivers) == (not left, [])


def test_a_stale_file_in_the_baseline_does_not_hide_that_the_build_now_varies():
    after = [having(FLAKY, STALE)]
    options = {"baseline": baseline_of([having(STALE)], after)}

    report = report_of(after, options=options)

    assert (failing(report), next(report.builds()).standing) == ([FLAKY.problem], "new")
    waived = {"waivers": [{"problem": FLAKY.problem, **WHY}]}
    assert report_of(after, options=options, policy=waived).summary.passed
    assert report_of(after, options={"baseline": baseline_of(after, after)}).summary.passed


@pytest.mark.parametrize("form", [form for form in FORMS if form != "checksums"])
def test_every_form_shows_both_differences(form):
    text = "".join(Format(form).render(report_of([having(FLAKY, STALE)])))
    assert all(words in text for words in (FLAKY.problem, STALE.problem, "global.kFloor"))
    assert form == "json" or "the code differs" in text


def test_junit_counts_a_build_with_two_waivers_once():
    waivers = [{"problem": each.problem, **WHY} for each in (FLAKY, STALE)]
    report = report_of([having(FLAKY, STALE)], policy={"waivers": waivers})
    suite = ElementTree.fromstring("".join(Format.JUNIT.render(report)))
    assert [suite.get(key) for key in ("tests", "skipped", "failures")] == ["1", "1", "0"]


def test_a_waiver_whose_id_has_gone_fails_safe_and_its_replacement_works():
    old = {"builds": "a*", "problem": "n1-debug-0000000000", "expires": "2030-01-02", **WHY}
    results = [differing("a.hlsl"), differing("b.hlsl", "dxil-constant-changed")]
    summary = report_of(results, policy={"waivers": [old]}).summary

    lines = waiver_text.suggested_waivers(summary, only_replacements=True)

    (new,) = tomllib.loads("\n".join(lines))["policy"]["waivers"]
    assert (summary.failing, old["problem"] in lines[0]) == (2, True)
    assert (new["reason"], str(new["expires"])) == (old["reason"], old["expires"])
    assert report_of(results, policy={"waivers": [new]}).summary.failing == 1


@pytest.mark.parametrize("form", FORMS)
def test_every_form_names_the_builds_of_the_baseline_that_are_absent(form):
    after = [reproducible("here.c")]
    baseline = baseline_of([*after, reproducible("gone.c")], after)
    report = report_of(after, options={"baseline": baseline})
    assert (report.summary.passed, "gone.c" in "".join(Format(form).render(report))) == (True, True)


@pytest.mark.slow
@pytest.mark.parametrize("name", DRIVERS)
def test_absent_builds_are_named_unless_the_user_left_them_out(name, request, tmp_path):
    driver, lines = Driver(name, request), [f"{tool('clang')} -c {each}.c" for each in "abc"]
    files = {"all.txt": "\n".join(lines), "some.txt": "\n".join(lines[:2])}
    write(tmp_path, files | {f"{each}.c": "int a;" for each in "abc"})
    assert driver("all.txt", "--report=base.json", cwd=tmp_path).returncode == 0

    done = driver("some.txt", "--baseline=base.json", "--only=a.c", "--report=r.json", cwd=tmp_path)

    assert (done.returncode, "Absent from this job: c.c." in done.stdout) == (0, True)
    assert json.loads((tmp_path / "r.json").read_text())["baseline"]["absent"] == ["c.c"]


def test_a_stale_build_that_also_varies_is_counted_and_gets_a_cause():
    options = {"options": {"against_shipped": True}, "diagnosis": DIAGNOSIS}
    text = "".join(Format.TEXT.render(report_of([having(STALE, FLAKY)], **options)))
    stale, flaky = text.split("✗")[1:]
    assert ("heap layout" in stale, "heap layout" in flaky) == (False, True)
    assert text.endswith("1 different from what ships; 1 further difference.\n")


@pytest.mark.slow
@pytest.mark.parametrize("name", DRIVERS)
def test_what_accepts_a_stale_file_does_not_accept_that_its_build_varies(name, request, tmp_path):
    driver, command = Driver(name, request), [tool("clang"), "-c", "a.c", "-o", "a.o"]
    args = ["--against-shipped", "--diagnosis-seconds=0", "--extra-runs=0", "--", *command]
    subprocess.run(command, cwd=write(tmp_path, {"a.c": 'char a[] = "Jan  1 1999";'}), check=True)
    write(tmp_path, {"a.c": 'char a[] = "Jan  2 1999";'})
    _, stale = driver.report("--report=base.json", *args, cwd=tmp_path)
    waiver = f'problem = "{stale["builds"][0]["problem"]}"\nreason = "r"\nlink = "{WHY["link"]}"'
    write(tmp_path, {"policy.toml": f"[[waivers]]\n{waiver}", "a.c": "char a[] = __DATE__;"})

    for accepting in ("--policy=policy.toml", "--baseline=base.json"):
        status, report = driver.report(accepting, *args, cwd=tmp_path)
        still_failing = [each["verdict"] for each in report["problems"] if each["failing"]]
        assert (status, still_failing) == (1, ["nondeterministic"])
