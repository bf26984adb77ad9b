from xml.etree import ElementTree

from junitparser import JUnitXml

from app.model.report import JobState
from app.reports.forms import junit
from bitcode import Lint
from tests.support.reports import differing, failed, report_of, reproducible

# What the junit-10 schema of Jenkins allows in each element. `file` is GitLab's addition, and
# `skipped` at the top is one that most writers make.
TOTALS = {"name", "tests", "failures", "errors", "skipped"}
RESULTS = {"skipped", "failure", "error"}
ALLOWED = {
    "testsuites": (TOTALS, {"testsuite"}),
    "testsuite": ({*TOTALS, "timestamp"}, {"testcase", "system-out"}),
    "testcase": ({"name", "classname", "time", "file"}, {*RESULTS, "system-out"}),
    "system-out": (set(), set()),
    **{tag: ({"type", "message"}, set()) for tag in RESULTS},
}


def suite_of(results, **options):
    document = "".join(junit.render(report_of(results, **options)))
    root = ElementTree.fromstring(document.encode("ascii"))
    for element in root.iter():
        attributes, children = ALLOWED[element.tag]
        assert element.attrib.keys() <= attributes
        assert {child.tag for child in element} <= children
    return root.find("testsuite")


def test_a_large_job_is_cut_to_size_and_its_last_failures_still_show(monkeypatch):
    monkeypatch.setattr(junit, "MAX_BYTES", 20_000)
    results = [reproducible(f"clean{n}") for n in range(300)] + [failed(f"f{n}") for n in range(90)]
    document = "".join(junit.render(report_of(results)))

    assert len(document) < 23_000
    (suite,) = JUnitXml.fromstring(document.encode())
    cases = {case.name: case for case in suite}
    assert (suite.tests, suite.errors) == (390, 90)
    assert cases["f0"].result[0].text
    assert any(case.is_error and not case.result[0].text for case in suite)
    shown = sum(name.startswith("f") for name in cases)
    assert f" {90 - shown} builds" in cases["more builds that failed"].result[0].message
    assert cases["more builds that passed"].is_skipped


def test_each_build_and_lint_is_a_case_and_the_totals_agree():
    waiver = {"builds": "waived*", "reason": "Known", "link": "https://bugs.example.com/1"}
    suite = suite_of(
        [
            reproducible("dégradé.hlsl"),
            differing("code.hlsl", "dxil-constant-changed", directory="shaders"),
            differing("waived.hlsl"),
            differing("allowed.hlsl"),
            failed("broken.hlsl"),
        ],
        policy={"fail_on": "code", "waivers": [waiver]},
        lints=[Lint("duplicate-named-metadata", "llvm.ident repeats")] * 2,
    )

    assert [(case.get("name"), case[0].tag) for case in suite.iter("testcase")] == [
        ("dégradé.hlsl", "system-out"),
        ("code.hlsl", "failure"),
        ("waived.hlsl", "skipped"),
        ("allowed.hlsl", "system-out"),
        ("broken.hlsl", "error"),
        ("duplicate-named-metadata #1", "failure"),
        ("duplicate-named-metadata #2", "failure"),
    ]
    assert [suite.get(n) for n in ("tests", "failures", "errors", "skipped")] == list("7311")
    assert suite[1].get("file") == "shaders/code.hlsl"
    assert suite[1][0].get("message") == "2 outputs in 2 runs; the code differs"
    assert "waived: Known" in suite[2][0].get("message")
    assert "undeclared identifier" in suite[4][0].get("message")


def test_names_stay_unique_when_controls_are_spelt_out():
    names = ["a\x1b", r"a\x1b", "a\tb", "a b", "a\nb", "a\ufffe", r"a\ufffe"]

    suite = suite_of(list(map(reproducible, names)))

    assert len({case.get("name") for case in suite.iter("testcase")}) == len(names)


def test_a_log_cannot_make_the_ci_server_attach_a_file():
    suite = suite_of([failed("a.hlsl", "[[ATTACHMENT|notes.txt]]")])

    assert "notes.txt" in suite[0][0].text
    assert "[[ATTACHMENT|" not in suite[0][0].text


def test_a_cancelled_job_is_not_all_green():
    suite = suite_of([reproducible("a.hlsl")], state=JobState.CANCELLED, total=2)

    assert (suite.get("tests"), suite.get("errors")) == ("2", "1")
    assert suite.find("testcase/error").get("message").startswith("Cancelled. 1 of 2 builds")
