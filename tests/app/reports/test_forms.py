"""What holds for every form of a report. The HTML page is tested with the dashboard."""

import gc
import json
import re
import tracemalloc
from xml.etree import ElementTree

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from app.model.report import JobState, Report, ReportDocument
from app.reports.forms import Format
from bitcode import Lint
from tests.support.reports import (
    DIAGNOSIS,
    HOSTILE,
    SERVER,
    different,
    differing,
    failed,
    hostile,
    report_of,
    reproducible,
)

PLAIN_FORMS = [form for form in Format if form not in (Format.HTML, Format.CHECKSUMS)]
READERS = {Format.JSON: json.loads, Format.SARIF: json.loads, Format.JUNIT: ElementTree.fromstring}
FRAGMENTS = [*HOSTILE.split(" "), *"`#[]():\\\n\t \x00\x85\u2028", "::", "````", "https://x.io/"]


def rendered(form, report):
    return "".join(Format(form).render(report))


def report_holding(text):
    waiver = {"builds": "waived", "reason": text, "link": "https://bugs.example.com/<b>"}
    found = {"first_pass": text, "excerpt": [text], "notes": [text], "remedies": [text]}
    return report_of(
        [
            hostile(text, text),
            failed(f"{text}2", text, message=text, directory=text),
            reproducible(f"{text}3"),
            differing("waived"),
        ],
        policy={"waivers": [waiver, waiver | {"builds": text[:400] + "unused"}]},
        lints=[Lint("duplicate-named-metadata", text, (text,))],
        diagnosis=DIAGNOSIS.model_copy(update=found),
        served=True,
        branch=text,
        commit=text,
    )


hostile_texts = st.lists(st.sampled_from(FRAGMENTS) | st.text(min_size=1), min_size=1).map("".join)


@given(hostile_texts)
@example(HOSTILE)
@example("::error::x")
def test_users_text_commands_no_terminal_and_no_ci_runner(text):
    report = report_holding(text)
    for form in PLAIN_FORMS:
        output = rendered(form, report)
        READERS.get(form, str.encode)(output)
        assert not re.search("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e]", output), form
        assert not re.search(r"^\s*::|##(vso)?\[", output, re.MULTILINE), form


@given(hostile_texts)
@example(HOSTILE)
@example("# heading")
@example("1. item")
@example("    code")
def test_users_text_adds_no_markup_to_markdown(text):
    def shape(text):
        page = MarkdownIt("commonmark").enable(["table", "strikethrough"])
        html = page.render(rendered(Format.MARKDOWN, report_holding(text)))
        html = re.sub(r'<a href="(https?:[^"]*)">\1</a>', "", html)
        return re.findall("<[^>]*>", html)

    assert shape(text) == shape("plain")


def test_json_gives_back_every_character_of_the_document():
    report = report_holding(HOSTILE)

    document = ReportDocument.model_validate_json(rendered(Format.JSON, report))

    assert document == ReportDocument(**dict(report.summary), builds=list(report.builds()))


def test_json_keeps_the_fields_that_scripts_depend_on():
    report = json.loads(rendered(Format.JSON, report_of([differing("a")], diagnosis=DIAGNOSIS)))

    assert (report["schema_version"], report["state"], report["passed"]) == (1, "done", False)
    assert report["lints"] == []
    (build,) = report["builds"]
    assert (build["name"], build["verdict"], build["waiver"]) == ("a", "nondeterministic", None)
    assert build["problem"] == report["problems"][0]["id"]
    assert {"status", "digest", "outputs"} <= build["runs"][0].keys()
    assert {"role", "path", "digest"} <= build["runs"][0]["outputs"][0].keys()
    assert {"identical", "impact", "parts", "findings", "runs"} <= build["comparison"].keys()
    assert {"state": "done", "factors": ["heap"]}.items() <= build["diagnosis"].items()


@pytest.mark.parametrize("form", PLAIN_FORMS)
def test_the_diagnosis_appears(form):
    output = rendered(form, report_of([differing("a.hlsl")], diagnosis=DIAGNOSIS, served=True))

    for expected in ("heap", DIAGNOSIS.first_pass, "-Qstrip_debug", "pull/8899", "bundle", SERVER):
        assert expected in output


@pytest.mark.parametrize("form", PLAIN_FORMS)
@pytest.mark.parametrize("state", [JobState.QUEUED, JobState.RUNNING, JobState.CANCELLED])
def test_an_unfinished_job_says_so(form, state):
    results = [] if state is JobState.QUEUED else [different("a.hlsl")]
    output = rendered(form, report_of(results, state=state, total=2))

    READERS.get(form, str)(output)
    assert state in output.lower()


@pytest.mark.parametrize("form", PLAIN_FORMS)
@pytest.mark.slow
def test_memory_does_not_grow_with_the_number_of_builds(form):
    small = report_of([reproducible("a.hlsl"), differing("b.hlsl"), failed("c.hlsl")])
    held = []

    def builds():
        for turn in range(70):
            for build in small.builds():
                name = f"{turn} {'x' * 450}"
                yield build.model_copy(update={"name": name, "number": 3 * turn + build.number})
            if turn in (19, 69):
                gc.collect()
                held.append(tracemalloc.get_traced_memory()[0])

    rendered(form, small)
    tracemalloc.start()
    try:
        for _ in Format(form).render(Report(small.summary, builds)):
            pass
    finally:
        tracemalloc.stop()

    # To keep so much as the names of the 150 builds between would take 75 kB.
    assert held[1] - held[0] < 20_000


def test_markdown_fits_a_github_job_summary_however_long_the_text():
    notes = [f"{n}{'😀' * 3000}" for n in range(12)]
    diagnosis = DIAGNOSIS.model_copy(update={"notes": notes, "factors": []})
    results = [hostile(f"s{n}", problem=f"p{n}") for n in range(20)]

    output = rendered(Format.MARKDOWN, report_of(results, diagnosis=diagnosis))

    assert 900_000 < len(output.encode()) < 1 << 20
    assert output.startswith("## ❌ shaderaudit: failed\n")
    assert output.endswith("see the JSON or HTML report.\n")
