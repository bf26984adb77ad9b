from xml.etree import ElementTree

from app.judging.report import JobState
from app.reports.forms import junit
from bitcode import Lint
from tests.support.reports import differing, failed, report_of, reproducible


def suite_of(results, **options):
    document = "".join(junit.render(report_of(results, **options)))
    return ElementTree.fromstring(document.encode("ascii")).find("testsuite")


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
