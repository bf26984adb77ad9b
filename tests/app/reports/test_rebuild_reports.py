"""The report of a `rebuild`, made from results of the shape that it hands over."""

import html
import json
import re
from xml.etree import ElementTree

import pytest

from app.inputs.spec.document import JobOptions
from app.job import stages
from app.reports.forms import FORMS, Format
from tests.support.reports import baseline_of, differing, report_of, reproducible

CHAIN = ["gen.py", "slots.h", "main.o", "bin/viewer"]


def writing(result, path, final=True):
    for run in result.runs:
        run.outputs = [o.model_copy(update={"path": path, "final": final}) for o in run.outputs]
    return result


def generator(affects=("main.o", "other.o", "bin/viewer")):
    result = differing(
        "gen.py",
        commands=[["/bin/sh", "-c", "python3 gen.py > slots.h"]],
        chain=CHAIN,
        affects=[*affects],
    )
    return writing(result, "slots.h")


def rebuilt(results, ships=(), **options):
    coverage = {"runs": 2, "files": 40, "records": 3, "ships": ships}
    return {"results": results, "options": {"coverage": coverage, **options}}


@pytest.mark.parametrize("form", [form for form in FORMS if form not in ("json", "checksums")])
def test_every_form_shows_the_way_to_what_ships_and_only_commands_at_fault(form):
    report = report_of(**rebuilt([generator(), reproducible("steady.c")]))

    text = html.unescape("".join(Format(form).render(report))).replace("\\u2192", "→")

    assert " → ".join(CHAIN) in re.sub(r"</code></li>\s*<li><code>", " → ", text)
    assert "2 commands in 2 runs of the whole build" in text
    assert "Compared 40 files that the whole build left, leaving out 3 log or cache" in text
    assert ("other.o" in text, "steady.c" in text) == (True, False)


def test_junit_and_sarif_have_a_place_for_a_command_that_is_no_compile():
    report = report_of(**rebuilt([generator(), reproducible("a.c"), reproducible("b.c")]))
    suite = ElementTree.fromstring("".join(Format.JUNIT.render(report)))
    assert (suite.get("tests"), len(suite.findall(".//testcase"))) == ("2", 2)
    (result,) = json.loads("".join(Format.SARIF.render(report)))["runs"][0]["results"]
    assert result["locations"][0]["physicalLocation"]["artifactLocation"]["uri"] == "gen.py"


@pytest.mark.parametrize(
    ("ships", "passed"),
    [
        ([], False),
        (["bin/*"], False),
        (["./bin/"], False),
        (["viewer"], False),
        (["*.h"], False),
        (["*.pak", "lib"], True),
    ],
)
def test_with_ships_only_a_fault_that_reaches_those_files_fails(ships, passed):
    report = report_of(**rebuilt([generator()], ships))
    text = "".join(Format.TEXT.render(report))
    assert report.summary.passed is passed
    assert text.startswith("! gen.py" if passed else "✗ gen.py")
    assert ("1 with no effect on what ships" in text, "fail_on" in text) == (passed, False)


def test_an_old_fault_is_new_once_it_reaches_what_ships():
    harmless, harmful = [generator(affects=["main.o"])], [generator()]
    baseline = baseline_of(harmless, harmful, options=rebuilt([], ["bin"])["options"])
    assert report_of(**rebuilt(harmless, ["bin"], baseline=baseline)).summary.passed
    assert not report_of(**rebuilt(harmful, ["bin"], baseline=baseline)).summary.passed


def test_checksums_cover_only_final_files():
    steady = [
        writing(reproducible("link"), "bin/viewer"),
        writing(reproducible("compile"), "bin/main.o", final=False),
        writing(reproducible("docs"), "docs.txt"),
    ]
    lines = [*Format.CHECKSUMS.render(report_of(**rebuilt(steady, ["bin"])))]
    assert [line.split()[1] for line in lines] == ["bin/viewer"]


def test_two_generators_with_one_problem_are_each_shown_and_diagnosed():
    stamps = [
        differing(
            f"stamp {n}",
            commands=[["/bin/sh", "-c", "sh stamp.sh > a"]],
            chain=["stamp.sh", f"{n}.h"],
            known=[],
        )
        for n in range(9)
    ]
    faulty = generator()
    faulty.known = []
    report = report_of(**rebuilt([*stamps, faulty]))

    text = "".join(Format.TEXT.render(report))

    assert re.findall(r"(?m)^✗ (gen.py|9 commands vary)", text) == ["gen.py", "9 commands vary"]
    assert "gen.py → slots.h" in text and "stamp.sh → 0.h" in text
    assert stages.chosen(report.summary, JobOptions())[:3] == [1, 10, 2]
